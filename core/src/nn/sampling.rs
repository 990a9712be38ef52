//! Chooses tokens on the device.

use crate::backend::{Kernel, Sample};
use crate::runtime::Call;
use crate::{DType, Result, Tensor};

/// The most columns, each of which has an exact f32 number.
const MAX_COLUMNS: usize = 1 << 24;

/// How to choose a token. The default is greedy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits. At 0, the first of the highest is chosen.
    pub temperature: f32,
    /// Picks the random sequence, which is the same on every backend.
    pub seed: u32,
}

/// Draws a token from each row of `[rows, columns]` logits. Gives the tokens as i32 `[rows]`, and
/// the log-softmax of the logits at each, with no temperature, as f32 `[rows]`.
///
/// `counter` is an i32 `[rows]`, such as the past length, that tells one draw from the next: the
/// same seed, row and counter give the same noise.
pub fn sample(logits: &Tensor, counter: &Tensor, sampling: &Sampling) -> Result<(Tensor, Tensor)> {
    let operands = [logits, counter];
    let mut call = Call::new("sample", &operands)?;
    call.require_floats(&[logits])?;
    let [rows, columns] = call.axes("logits", logits, ["rows", "columns"])?;
    call.require(
        (1..=MAX_COLUMNS).contains(&columns),
        format_args!("`logits` must have 1 to {MAX_COLUMNS} columns, not {columns}"),
    )?;
    call.require_form("counter", counter, &[DType::I32], &[rows])?;
    let Sampling { temperature, seed } = *sampling;
    call.require(
        temperature.is_finite() && temperature >= 0.0,
        format_args!("the temperature must be finite and at least 0, not {temperature}"),
    )?;
    let outs = [call.output(DType::I32, &[rows])?, call.output(DType::F32, &[rows])?];
    let [tokens, logprobs] = outs.clone();
    let (logits, counter) = (call.input(logits), call.input(counter));
    let step = Sample { logits, counter, temperature, seed, first_row: 0, tokens, logprobs };
    call.graph.push(Kernel::Sample(step));
    call.finish(outs).map(Into::into)
}
