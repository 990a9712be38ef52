//! Matrix multiplication, and the determinant.

use heapwise_core::{DType, Tensor, nn};

use super::call::{cast, dims, invalid};
use super::{Call, Outcome};

/// The most rows of a matrix whose determinant is computed. Each costs some steps.
const MAX_ELIMINATED: usize = 512;

ops! { c:
    "Det" => determinant(c),
    "Einsum" => Tensor::einsum(c.maybe_text("equation")?.unwrap_or_default(), &c.tensors()?),
    "Gemm" => gemm(c),
    "GroupedMatMul" => grouped(c),
    "MatMul" => c.tensor(0)?.matmul(&c.tensor(1)?),
}

/// `x` times an attribute, unless that is 1. Integers are scaled in f32.
fn scaled(x: Tensor, factor: f32) -> Outcome {
    if factor == 1.0 { Ok(x) } else { cast(&cast(&x, DType::F32)?.multiply(factor)?, x.dtype()) }
}

fn gemm(c: &Call<'_>) -> Outcome {
    let (mut a, mut b) = (c.tensor(0)?, c.tensor(1)?);
    if c.flag("transA", false)? && a.rank() > 1 {
        a = a.transpose(-2, -1)?;
    }
    if c.flag("transB", false)? {
        b = b.transpose(-2, -1)?;
    }
    let [_, columns] = dims(&b)?;
    let (alpha, beta) = (c.float("alpha", 1.0)?, c.float("beta", 1.0)?);
    let bias = c.optional(2)?.filter(|_| beta != 0.0).map(|own| scaled(own, beta)).transpose()?;
    match bias {
        Some(bias) if alpha == 1.0 && bias.shape() == [columns] && a.dtype().is_float() => {
            Ok(nn::linear_with_bias(&a, &b.transpose(0, 1)?, &bias)?)
        }
        Some(bias) => Ok(scaled(a.matmul(&b)?, alpha)?.add(bias)?),
        None => scaled(a.matmul(&b)?, alpha),
    }
}

fn grouped(c: &Call<'_>) -> Outcome {
    let (x, mut weights, chosen) = (c.tensor(0)?, c.tensor(1)?, c.tensor(2)?);
    if c.flag("transB", false)? {
        weights = weights.transpose(-2, -1)?;
    }
    let ([rows, inner], [_, choices], [groups, _, columns]) =
        (dims(&x)?, dims(&chosen)?, dims(&weights)?);
    // Whichever holds less: a copy of each chosen matrix, or each row's product with every group.
    let products = match choices.saturating_mul(inner) <= groups {
        true => x.reshape(&[rows, 1, 1, inner])?.matmul(&weights.take(&chosen, 0)?)?.squeeze(2)?,
        false => {
            x.matmul(&weights)?.transpose(0, 1)?.take_along_axis(&chosen.expand_dims(2)?, 1)?
        }
    };
    let products = products.reshape(&[rows, choices, columns])?;
    Ok(match c.optional(3)? {
        Some(bias) => products.add(bias.take(&chosen, 0)?)?,
        None => products,
    })
}

/// By Gaussian elimination with partial pivoting. Each turn leaves a matrix that is one smaller.
fn determinant(c: &Call<'_>) -> Outcome {
    let mut x = c.wide(0)?;
    let (batch, side) = match *x.shape() {
        [ref batch @ .., rows, columns] if rows == columns && rows <= MAX_ELIMINATED => {
            (batch.to_vec(), rows)
        }
        _ => {
            return Err(invalid(format!(
                "it needs square matrices of up to {MAX_ELIMINATED} rows"
            )));
        }
    };
    let mut product = c.full(DType::F32, &[&batch[..], &[1, 1]].concat(), 1)?;
    for rest in (0..side).rev() {
        let best = x.narrow(-1, 0, 1)?.abs()?.argmax(-2, true)?;
        let row = x.take_along_axis(&best, -2)?;
        let pivot = row.narrow(-1, 0, 1)?;
        product = product.multiply(best.equal(0)?.r#where(&pivot, pivot.negative()?)?)?;
        // The first row takes the place of the pivot's.
        let is_best = c.indices(rest + 1)?.expand_dims(1)?.equal(&best)?;
        let others = is_best.r#where(x.narrow(-2, 0, 1)?, &x)?.narrow(-2, 1, rest)?;
        let factors = others.narrow(-1, 0, 1)?.divide(pivot.equal(0)?.r#where(1, &pivot)?)?;
        x = others.subtract(factors.multiply(&row)?)?.narrow(-1, 1, rest)?;
    }
    c.like_first(&product.reshape(&batch)?)
}
