//! Access tokens as people paste them.

/// The token without the invisible characters that come along from web pages and editors. `None`
/// if nothing is left.
pub(super) fn clean(token: &str) -> Option<String> {
    let token = token.replace(is_invisible, "");
    (!token.is_empty()).then_some(token)
}

fn is_invisible(letter: char) -> bool {
    // The soft hyphen, zero-width and direction marks, variation selectors and the byte order mark.
    let is_format = matches!(
        u32::from(letter),
        0xad | 0x34f | 0x61c | 0x180e | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f
            | 0xfe00..=0xfe0f | 0xfeff
    );
    is_format || letter.is_whitespace() || letter.is_control()
}
