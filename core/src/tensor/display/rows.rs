//! Brackets, line breaks and the gaps of a summary.

use super::numbers;
use crate::{Result, Tensor};

/// A tensor with more elements is summarised.
const THRESHOLD: usize = 1000;
/// The indices that a summary shows at each end of an axis.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 75;

pub(super) fn print(tensor: &Tensor, precision: usize) -> Result<String> {
    if tensor.is_empty() {
        return Ok("[]".into());
    }
    let is_cut = |length: usize| tensor.len() > THRESHOLD && length > 2 * EDGE;
    let mut shown = tensor.clone();
    for (axis, &length) in (0..).zip(tensor.shape()).filter(|&(_, &length)| is_cut(length)) {
        let ends = [shown.narrow(axis, 0, EDGE)?, shown.narrow(axis, length - EDGE, EDGE)?];
        shown = Tensor::concat(&ends, axis)?;
    }
    let axes = tensor.shape().iter().zip(shown.shape());
    let axes = Vec::from_iter(axes.map(|(&length, &shown)| (shown, is_cut(length))));
    Ok(nest(&numbers::words(&shown, precision)?, &axes, 0))
}

/// Each axis is its length, and whether it has a gap in the middle.
fn nest(words: &[String], axes: &[(usize, bool)], depth: usize) -> String {
    let Some((&(length, has_gap), inner)) = axes.split_first() else { return words.concat() };
    let parts = words.chunks(words.len() / length).map(|part| nest(part, inner, depth + 1));
    let mut parts = Vec::from_iter(parts);
    if has_gap {
        parts.insert(EDGE, "...".into());
    }
    let indent = " ".repeat(depth + 1);
    if !inner.is_empty() {
        return format!("[{}]", parts.join(&("\n".repeat(inner.len()) + &indent)));
    }
    // Each line leaves space for the brackets that may close it.
    let (space, mut lines) = (LINE_WIDTH - 2 * indent.len(), Vec::<String>::new());
    for word in parts {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= space => *line += &format!(" {word}"),
            last => {
                last.into_iter().for_each(|line| line.truncate(line.trim_end().len()));
                lines.push(word);
            }
        }
    }
    format!("[{}]", lines.join(&format!("\n{indent}")))
}
