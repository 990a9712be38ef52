//! Finds ops that exporters spell out in several nodes, and that the engine's rewrites leave.
//!
//! The last of those nodes becomes the one op. The engine drops the others if nothing else uses them.

mod attention;
mod history;
mod layers;

use heapwise_core::Tensor;

use super::Call;
pub use history::History;
use history::Input;

/// The result of a node, if it ends an op that is spelled out.
pub fn find(history: &History<'_>, c: &Call<'_>) -> Option<Tensor> {
    match (c.node.op.name, c.inputs.len()) {
        ("MatMul", 2) => attention::find(history, c),
        ("Add", 2) => layers::group_norm(history, c),
        ("Mul", 2) => layers::gelu(history, c),
        _ => None,
    }
}

/// What was scaled by a positive number, and that number. It is 1 for anything else.
fn unscaled<'a>(history: &'a History<'_>, x: Input<'a>) -> (Input<'a>, f32) {
    let scaled = match (history.inputs(x, "Mul"), history.inputs(x, "Div")) {
        (Some([a, b]), _) => b.number().map(|by| (a, by)).or(a.number().map(|by| (b, by))),
        (_, Some([a, b])) => b.number().map(|by| (a, by.recip())),
        _ => None,
    };
    let shape = |own: Input<'a>| own.on_device().map(Tensor::shape);
    let is_plain =
        |&(inner, by): &(Input<'a>, f32)| by.is_normal() && by > 0.0 && shape(inner) == shape(x);
    scaled.filter(is_plain).unwrap_or((x, 1.0))
}
