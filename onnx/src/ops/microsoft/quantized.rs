//! Weights that are quantised in blocks. The loader [packs](super::Packed) the usual kinds for the
//! engine's own kernels. Any other kind stays as it is stored, and is expanded in each run.

use heapwise_core::{DType, Tensor, nn};

use super::layers::plus;
use crate::ops::call::{axis_among, cast, product};
use crate::ops::packing::Digits;
use crate::ops::quantized::repeat_blocks;
use crate::ops::{Call, Outcome};

pub const GATHER_BLOCKS: &str = "com.microsoft.GatherBlockQuantized";
pub const MATMUL_BLOCKS: &str = "com.microsoft.MatMulNBits";
/// The same two, with a packed weight in place of the codes.
pub(super) const GATHER_PACKED: &str = "#GatherPacked";
pub(super) const MATMUL_PACKED: &str = "#MatMulPacked";
/// An attribute that the linker adds where the first input has 4-bit elements, which become bytes.
pub const WIDENED: &str = "#widened";

ops! { c:
    GATHER_BLOCKS => gather(c),
    GATHER_PACKED => {
        let (table, ids) = (c.tensor(0)?, c.tensor(1)?);
        let ids = ids.less(0)?.r#where(ids.add(table.shape()[0] as i64)?, &ids)?;
        cast(&nn::embedding(&table, &ids)?, c.named_dtype("dtype")?.unwrap_or(DType::F32))
    },
    MATMUL_BLOCKS => plus(c, nn::linear(&c.tensor(0)?, &expanded_weight(c)?)?, 5),
    MATMUL_PACKED => plus(c, nn::linear(&c.tensor(0)?, &c.tensor(1)?)?, 5),
}

fn bits(c: &Call<'_>) -> Outcome<usize> {
    let bits = c.count("bits", 4)?;
    require!(matches!(bits, 2 | 4 | 8), "heapwise has codes of 2, 4 and 8 bits, not {bits}");
    Ok(bits)
}

/// The codes in the bytes along the last axis, in f32.
fn codes(c: &Call<'_>, bytes: &Tensor) -> Outcome {
    let bits = bits(c)?;
    let codes =
        Digits { radix: 1 << bits, count: 8 / bits }.split(c, &bytes.astype(DType::I32)?)?;
    Ok(codes.astype(DType::F32)?)
}

/// The zero point of codes that have none of their own.
fn middle(c: &Call<'_>) -> Outcome<f32> {
    Ok((1 << (bits(c)? - 1)) as f32)
}

/// The `[n, k]` weight of a MatMulNBits node.
fn expanded_weight(c: &Call<'_>) -> Outcome {
    let (rows, columns, block) = (c.count("N", 0)?, c.count("K", 0)?, c.count("block_size", 0)?);
    let blocks = columns.div_ceil(block);
    let by_row = |own: Tensor| own.reshape(&[rows, own.len() / rows]);
    let codes = codes(c, &by_row(c.tensor(1)?)?)?.reshape(&[rows, blocks, block])?;
    let centred = match c.optional(3)?.map(by_row).transpose()? {
        None => codes.subtract(middle(c)?)?,
        Some(zeros) => {
            let zeros = if zeros.dtype().is_float() {
                cast(&zeros, DType::F32)?
            } else {
                self::codes(c, &zeros)?
            };
            codes.subtract(zeros.narrow(1, 0, blocks)?.expand_dims(2)?)?
        }
    };
    let weight = centred.multiply(c.wide(2)?.reshape(&[rows, blocks, 1])?)?;
    c.like_first(&weight.reshape(&[rows, product(&[blocks, block])?])?.narrow(1, 0, columns)?)
}

fn gather(c: &Call<'_>) -> Outcome {
    let (rank, ids, block) = (c.shape(0)?.len(), c.tensor(1)?, c.count("block_size", 128)?);
    let gathered = axis_among(rank, c.int("gather_axis", 0)?)?;
    let quantised = axis_among(rank, c.int("quantize_axis", 1)?)?;
    // Only the rows that are asked for are expanded, unless the blocks lie along that same axis.
    let (flat, is_early) = (ids.reshape(&[ids.len()])?, gathered != quantised);
    let take = |x: Tensor, now: bool| if now { x.take(&flat, gathered as isize) } else { Ok(x) };
    let is_packed = !c.flag(WIDENED, false)?;
    let numbers = |place: usize| {
        let own = take(c.tensor(place)?, is_early)?;
        if is_packed { codes(c, &own) } else { cast(&own, DType::F32) }
    };
    let codes = numbers(0)?;
    let spread =
        |own: &Tensor| repeat_blocks(own, block, quantised as isize, codes.shape()[quantised]);
    let centred = match c.has(3) {
        true => codes.subtract(spread(&numbers(3)?)?)?,
        false => codes.subtract(if is_packed { middle(c)? } else { 0.0 })?,
    };
    let rows = take(centred.multiply(spread(&take(c.wide(2)?, is_early)?)?)?, !is_early)?;
    let shape = [&rows.shape()[..gathered], ids.shape(), &rows.shape()[gathered + 1..]].concat();
    cast(&rows.reshape(&shape)?, c.dtype(2)?)
}
