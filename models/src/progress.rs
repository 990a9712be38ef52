//! Reports of slow work.

/// How far a download or a load has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being moved, such as a file's name.
    pub item: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// The bytes in all, or 0 if a server does not say.
    pub total: u64,
}
