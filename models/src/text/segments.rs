//! Encodes a long text in segments, since the library takes some hundreds of bytes for each token.
//!
//! A segment ends where a word does, and only if what follows leaves the tokens before it unchanged.
//! The next one starts a little earlier and drops the tokens of that overlap, so that what a
//! tokenizer does at the start of a text, such as adding a space, does not show.

use heapwise::Bytes;

use crate::{Error, Result};

const SEGMENT_BYTES: usize = 64 << 10;
/// How far a segment may grow for want of a place to end.
const MAX_SEGMENT_BYTES: usize = 1 << 20;
/// Longer than a token.
const OVERLAP_BYTES: usize = 256;

type Encode<'a> = dyn Fn(&str) -> Result<Vec<u32>> + 'a;

struct Cut {
    overlap_start: usize,
    overlap_tokens: usize,
    end: usize,
}

pub(super) fn encode(mut text: &str, encode_whole: &Encode) -> Result<Vec<u32>> {
    let (mut ids, mut overlap_tokens) = (Vec::new(), 0);
    while let Some(cut) = find_cut(text, encode_whole)? {
        ids.extend(encode_whole(&text[..cut.end])?.into_iter().skip(overlap_tokens));
        text = &text[cut.overlap_start..];
        overlap_tokens = cut.overlap_tokens;
    }
    if text.len() > MAX_SEGMENT_BYTES {
        let what = "a run of text with no break between words";
        return Err(Error::TextTooLong { what, limit: Bytes(MAX_SEGMENT_BYTES as u64) });
    }
    ids.extend(encode_whole(text)?.into_iter().skip(overlap_tokens));
    Ok(ids)
}

fn find_cut(text: &str, encode_whole: &Encode) -> Result<Option<Cut>> {
    let searched = &text[..floor_boundary(text, MAX_SEGMENT_BYTES)];
    let mut from = SEGMENT_BYTES;
    while let Some(end) = end_of_word(searched, floor_boundary(searched, from)) {
        let overlap_start = floor_boundary(text, end - OVERLAP_BYTES);
        let before = encode_whole(&text[overlap_start..end])?;
        let around = encode_whole(&text[overlap_start..floor_boundary(text, end + OVERLAP_BYTES)])?;
        if around.starts_with(&before) {
            return Ok(Some(Cut { overlap_start, overlap_tokens: before.len(), end }));
        }
        from = end + OVERLAP_BYTES;
    }
    Ok(None)
}

/// Where a run of letters, of digits or of signs ends. Inside one, tokens depend on where it began.
fn end_of_word(text: &str, from: usize) -> Option<usize> {
    let kind = |c: char| (c.is_alphabetic(), c.is_numeric(), c.is_whitespace());
    let mut characters = text[from..].char_indices().skip_while(|(_, c)| c.is_whitespace());
    let (_, first) = characters.next()?;
    characters.find(|&(_, c)| kind(c) != kind(first)).map(|(at, _)| from + at)
}

fn floor_boundary(text: &str, at: usize) -> usize {
    (0..=at.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0)
}
