//! transformers' `clean_up_tokenization_spaces`, which joins punctuation to the word before it.

/// Each loses its spaces, in this order.
const SPACED: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

pub(super) fn clean_up(text: &str) -> String {
    SPACED.iter().fold(text.into(), |text, spaced| text.replace(spaced, spaced.trim()))
}

/// How much of `text` is cleaned up in the same way whatever follows.
pub(super) fn settled_length(text: &str) -> usize {
    let may_go_on = |c: char| SPACED.iter().any(|spaced| spaced[..spaced.len() - 1].contains(c));
    text.trim_end_matches(may_go_on).len()
}
