//! Masked attention.
//!
//! The engine finds attention that has no mask, or a constant causal one. Exporters also write padding
//! masks, and a guard against queries that see no key:
//!
//! ```text
//! MatMul(guard(Softmax(mask(scale(MatMul(scale(q), scale(kᵀ)))))), v)
//! ```

use heapwise_core::{Tensor, nn};

use super::history::{History, Input};
use super::unscaled;
use crate::ops::call::broadcast;
use crate::ops::{Call, Outcome};

/// A score this far below the others has no weight. It is about the lowest f16.
const HIDDEN: f32 = -6e4;
/// Any score that is added to this is rounded away.
const SWAMPING: f32 = -1e30;
/// How many casts in a row are looked through.
const MAX_CASTS: usize = 2;

/// What the softmax is taken of. The operands have the batch and any heads first.
struct Logits<'a> {
    q: Input<'a>,
    transposed_keys: Input<'a>,
    scale: f32,
    mask: Option<Mask<'a>>,
}

#[derive(Clone, Copy)]
struct Mask<'a> {
    tensor: Input<'a>,
    kind: MaskKind,
}

#[derive(Clone, Copy)]
enum MaskKind {
    Added,
    /// A score is replaced by `filler` unless the mask is `shows`.
    Chooses {
        shows: bool,
        filler: f32,
    },
}

/// The result of a MatMul node, if it ends such attention.
pub fn find(history: &History<'_>, c: &Call<'_>) -> Option<Tensor> {
    let left = uncast(history, Input::of(c, 0));
    let guarded = unguarded(history, left);
    let weights = uncast(history, guarded.unwrap_or(left));
    let ([operand], softmax) = (history.inputs(weights, "Softmax")?, history.maker(weights)?);
    let axis = softmax.int("axis").unwrap_or(if softmax.opset < 13 { 1 } else { -1 });
    let is_along_keys = axis == -1 || axis == weights.on_device()?.rank() as i64 - 1;
    let logits = masked(history, uncast(history, operand))?;
    let is_for_engine =
        guarded.is_none() && logits.mask.is_none_or(|own| !history.varies(own.tensor));
    // Operands that do not fit are left to the plain MatMul.
    if is_along_keys && !is_for_engine { logits.attend(c).ok() } else { None }
}

/// The `weights` of `Where(IsNaN(weights), 0, weights)`.
fn unguarded<'a>(history: &'a History<'_>, x: Input<'a>) -> Option<Input<'a>> {
    let [is_nan, zero, weights] = history.inputs(x, "Where")?;
    let [tested] = history.inputs(is_nan, "IsNaN")?;
    (tested.slot == weights.slot && zero.number()? == 0.0).then_some(weights)
}

/// The float that was cast to make a float, or else that value itself.
fn uncast<'a>(history: &'a History<'_>, mut x: Input<'a>) -> Input<'a> {
    let is_float = |own: Input<'_>| own.on_device().is_some_and(|own| own.dtype().is_float());
    for _ in 0..MAX_CASTS {
        match history.inputs(x, "Cast") {
            Some([inner]) if is_float(x) && is_float(inner) => x = inner,
            _ => break,
        }
    }
    x
}

fn scores<'a>(
    history: &'a History<'_>,
    x: Input<'a>,
    mask: Option<Mask<'a>>,
) -> Option<Logits<'a>> {
    let (product, scale) = unscaled(history, uncast(history, x));
    let sides = history.inputs(product, "MatMul")?;
    let [(q, by_query), (transposed_keys, by_key)] = sides.map(|own| unscaled(history, own));
    Some(Logits { q, transposed_keys, scale: scale * by_query * by_key, mask })
}

fn masked<'a>(history: &'a History<'_>, x: Input<'a>) -> Option<Logits<'a>> {
    let with_mask = |x, tensor, kind| scores(history, x, Some(Mask { tensor, kind }));
    if let Some([a, b]) = history.inputs(x, "Add") {
        return with_mask(a, b, MaskKind::Added).or_else(|| with_mask(b, a, MaskKind::Added));
    }
    let Some([condition, yes, no]) = history.inputs(x, "Where") else {
        return scores(history, x, None);
    };
    let (shown, shows, filler) = match no.number() {
        Some(filler) => (yes, true, filler),
        None => (no, false, yes.number()?),
    };
    with_mask(shown, condition, MaskKind::Chooses { shows, filler }).filter(|_| filler <= HIDDEN)
}

impl Logits<'_> {
    fn attend(&self, c: &Call<'_>) -> Outcome {
        let (shape, q) = (c.shape(0)?, self.q.tensor(c)?);
        require!(matches!(shape.len(), 3 | 4) && q.rank() == shape.len(), "it has no batch");
        let (outer, [tokens, keys]) =
            (&shape[..shape.len() - 2], [2, 1].map(|own| shape[shape.len() - own]));
        let (heads, width) = (outer[1..].iter().product(), q.shape()[q.rank() - 1]);
        let sequence = |x: &Tensor, rows: usize| {
            require!(x.shape() == [outer, &[rows, width]].concat(), "an operand is broadcast");
            require!(x.dtype() == c.dtype(0)?, "the operands differ in dtype");
            Ok(x.reshape(&[outer[0], heads, rows, width])?.transpose(1, 2)?)
        };
        let k = sequence(&self.transposed_keys.tensor(c)?.transpose(-2, -1)?, keys)?;
        let v = sequence(&c.tensor(1)?, keys)?;
        let mask = self.mask.map(|own| own.for_engine(c, shape)).transpose()?;
        let mut options = nn::AttentionOptions::new(self.scale);
        options.mask = mask.as_ref();
        let y = nn::attention_with(&sequence(&q, tokens)?, &k, &v, options)?;
        Ok(y.transpose(1, 2)?.reshape(q.shape())?)
    }
}

impl Mask<'_> {
    /// As the engine's attention takes it, for scores of some shape.
    fn for_engine(self, c: &Call<'_>, shape: &[usize]) -> Outcome {
        let mut mask = self.tensor.tensor(c)?;
        require!(broadcast(&[mask.shape(), shape])? == shape, "the mask repeats the scores");
        if mask.rank() == 3 && shape.len() == 3 {
            mask = mask.expand_dims(1)?;
        }
        let MaskKind::Chooses { shows, filler } = self.kind else { return Ok(mask) };
        let seen = if shows { mask } else { mask.logical_not()? };
        if filler.is_infinite() {
            return Ok(seen);
        }
        // With a finite filler, a query that sees no key weighs them all alike.
        let hidden = seen.any(-1, true)?.r#where(f32::NEG_INFINITY, SWAMPING)?;
        Ok(seen.r#where(0, hidden)?)
    }
}
