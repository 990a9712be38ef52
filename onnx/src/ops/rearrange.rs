//! Ops that cut, join, pad and repeat.

use heapwise_core::{DType, Literal, Slice, Tensor};

use super::call::{along, axis_among, dims, invalid, product, size, sizes};
use super::shapes::distinct_axes;
use super::{Call, Outcome};

ops! { c:
    "CenterCropPad" => center_crop_pad(c),
    "Concat" => concat(c),
    "DepthToSpace" => depth_to_space(c),
    "Pad" => pad(c),
    "ReverseSequence" => reverse_sequence(c),
    "Slice" => slice(c),
    "SpaceToDepth" => space_to_depth(c),
    "Split" => c.tensor(0)?.split(&split_lengths(c)?, c.axis(0)? as isize),
    "Tile" => tile(c),
    "Trilu" => triangle(c),
}

/// What a slice keeps of one axis.
#[derive(Clone, Copy)]
pub struct Cut {
    pub start: usize,
    pub step: isize,
    pub count: usize,
}

impl Cut {
    fn new(length: usize, start: i64, end: i64, step: i64) -> Self {
        let (length, step) = (length as i128, i128::from(step));
        let from_end = |own: i64| if own < 0 { i128::from(own) + length } else { own.into() };
        let last = if step < 0 { length - 1 } else { length };
        let start = from_end(start).max(0).min(last);
        let end = from_end(end).max(step.signum().min(0)).min(last);
        match ((end - start + step - step.signum()) / step).max(0) {
            0 => Self { start: 0, step: 1, count: 0 },
            1 => Self { start: start as usize, step: 1, count: 1 },
            count => Self { start: start as usize, step: step as isize, count: count as usize },
        }
    }
}

/// The axes that a list of settings is for, which are the first ones unless they are named.
fn axes_or_first(rank: usize, named: Option<Vec<i64>>, count: usize) -> Outcome<Vec<usize>> {
    let axes = distinct_axes(rank, &named.unwrap_or_else(|| (0..count as i64).collect()))?;
    require!(axes.len() == count, "it has settings for {count} axes, but names {}", axes.len());
    Ok(axes)
}

/// One for each axis of a Slice node's input.
pub fn cuts(c: &Call<'_>) -> Outcome<Vec<Cut>> {
    let shape = c.shape(0)?;
    let (Some(starts), Some(ends)) = (c.ints_or_input("starts", 1)?, c.ints_or_input("ends", 2)?)
    else {
        return Err(invalid("it needs `starts` and `ends`"));
    };
    let axes = axes_or_first(shape.len(), c.ints_or_input("axes", 3)?, starts.len())?;
    let steps = c.read_integers(4)?.unwrap_or_else(|| vec![1; axes.len()]);
    require!(
        ends.len() == axes.len() && steps.len() == axes.len() && !steps.contains(&0),
        "each axis needs a start, an end, and a step that is not 0"
    );
    let mut cuts = Vec::from_iter(shape.iter().map(|&count| Cut { start: 0, step: 1, count }));
    for (place, axis) in axes.into_iter().enumerate() {
        cuts[axis] = Cut::new(shape[axis], starts[place], ends[place], steps[place]);
    }
    Ok(cuts)
}

fn slice(c: &Call<'_>) -> Outcome {
    let slice = |Cut { start, step, count }: Cut| {
        let (start, count) = (start as isize, count as isize);
        let end = start + (count - 1) * step + step.signum();
        Slice::new(Some(start), (end >= 0).then_some(end), step)
    };
    Ok(c.tensor(0)?.slice(&Vec::from_iter(cuts(c)?.into_iter().map(slice))[..])?)
}

pub fn split_lengths(c: &Call<'_>) -> Outcome<Vec<usize>> {
    let (length, parts) = (c.shape(0)?[c.axis(0)?], c.node.outputs.len().max(1));
    let lengths = match c.ints_or_input("split", 1)?.filter(|own| !own.is_empty()) {
        Some(lengths) => sizes(&lengths)?,
        None => {
            let most = length.div_ceil(parts);
            (0..parts).map(|part| length.saturating_sub(part * most).min(most)).collect()
        }
    };
    let total: u64 = lengths.iter().map(|&own| own as u64).sum();
    require!(
        total == length as u64 && lengths.len() == parts,
        "{lengths:?} are not {parts} parts of {length}"
    );
    Ok(lengths)
}

fn concat(c: &Call<'_>) -> Outcome {
    let mut parts = c.tensors()?;
    // PyTorch lets a tensor of the shape [0] join any other.
    if parts.iter().any(|part| part.shape() != [0]) {
        parts.retain(|part| part.shape() != [0]);
    }
    Ok(Tensor::concat(&parts, axis_among(parts[0].rank(), c.int("axis", 0)?)? as isize)?)
}

fn tile(c: &Call<'_>) -> Outcome {
    let (x, counts) = (c.tensor(0)?, sizes(&c.read(1)?.integers())?);
    require!(counts.len() == x.rank(), "it needs a count for each of {} axes", x.rank());
    Ok(x.tile(&counts)?)
}

fn triangle(c: &Call<'_>) -> Outcome {
    let diagonal = c.read_integer_or(1, 0)?.clamp(i32::MIN.into(), i32::MAX.into()) as isize;
    let x = c.tensor(0)?;
    Ok(if c.flag("upper", true)? { x.triu(diagonal)? } else { x.tril(diagonal)? })
}

/// Cuts off what the negative ones of some margins ask for. Each is with its axis.
fn crop(mut x: Tensor, margins: &[(usize, [i64; 2])]) -> Outcome {
    for &(axis, [before, after]) in margins.iter().filter(|(_, own)| own[0].min(own[1]) < 0) {
        let cut = |own: i64| size(own.saturating_neg().max(0));
        let (first, last) = (cut(before)?, cut(after)?);
        let kept = x.shape()[axis].checked_sub(first + last);
        let kept = kept.ok_or_else(|| invalid(format!("it cuts more than axis {axis} has")))?;
        x = x.narrow(axis as isize, first, kept)?;
    }
    Ok(x)
}

/// What the positive ones add to each of so many axes.
fn added(rank: usize, margins: &[(usize, [i64; 2])]) -> Outcome<Vec<[usize; 2]>> {
    let mut added = vec![[0; 2]; rank];
    for &(axis, [before, after]) in margins {
        added[axis] = [size(before.max(0))?, size(after.max(0))?];
    }
    Ok(added)
}

/// Pads with margins that may be negative.
pub fn pad_or_crop(x: Tensor, margins: &[(usize, [i64; 2])], value: Literal) -> Outcome {
    let added = added(x.rank(), margins)?;
    crop(if added.iter().all(|own| *own == [0; 2]) { x } else { x.pad(&added, value)? }, margins)
}

fn pad(c: &Call<'_>) -> Outcome {
    let (x, pads) = (c.tensor(0)?, c.ints_or_input("pads", 1)?.unwrap_or_default());
    let named = c.read_integers(3)?;
    let count = named.as_ref().map_or(x.rank(), Vec::len);
    require!(pads.len() == 2 * count, "it needs two pads for each of {count} axes");
    let axes = axes_or_first(x.rank(), named, count)?.into_iter().enumerate();
    let margins =
        Vec::from_iter(axes.map(|(place, axis)| (axis, [pads[place], pads[count + place]])));

    let mode = c.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    if mode == "constant" {
        let value = match c.has(2) && c.shape(2)? != [0] {
            true => c.read_number(2)?,
            false => Literal::Float(c.float("value", 0.0)?.into()),
        };
        return pad_or_crop(x, &margins, value);
    }
    let (added, mut x) = (added(x.rank(), &margins)?, crop(x, &margins)?);
    for (axis, [before, after]) in added.into_iter().enumerate().filter(|(_, own)| *own != [0; 2]) {
        let length = x.shape()[axis] as i64;
        require!(length > 0, "an empty axis has nothing to repeat");
        let places = c.indices(x.shape()[axis] + before + after)?.subtract(before as i64)?;
        let sources = match mode {
            "wrap" => places.remainder(length)?,
            "reflect" if length > 1 => {
                let last = length - 1;
                (last - places.remainder(2 * last)?.subtract(last)?.abs()?)?
            }
            _ => places.clip(0, length - 1)?,
        };
        x = x.take(&sources, axis as isize)?;
    }
    Ok(x)
}

fn center_crop_pad(c: &Call<'_>) -> Outcome {
    let (x, wanted) = (c.tensor(0)?, sizes(&c.read(1)?.integers())?);
    let axes = axes_or_first(x.rank(), c.ints("axes")?.map(Vec::from), wanted.len())?;
    let margins = axes.into_iter().zip(wanted).map(|(axis, length)| {
        let more = length as i64 - x.shape()[axis] as i64;
        (axis, [more / 2, more - more / 2])
    });
    pad_or_crop(x.clone(), &Vec::from_iter(margins), Literal::Integer(0))
}

fn depth_to_space(c: &Call<'_>) -> Outcome {
    let (x, block) = (c.tensor(0)?, c.count("blocksize", 0)?);
    let [batch, depth, height, width] = dims(&x)?;
    let channels = depth / product(&[block, block])?;
    let blocks = match c.choice("mode", &["DCR", "CRD"])? {
        "DCR" => x
            .reshape(&[batch, block, block, channels, height, width])?
            .permute_dims(&[0, 3, 4, 1, 5, 2])?,
        _ => x
            .reshape(&[batch, channels, block, block, height, width])?
            .permute_dims(&[0, 1, 4, 2, 5, 3])?,
    };
    Ok(blocks.reshape(&[batch, channels, height * block, width * block])?)
}

fn space_to_depth(c: &Call<'_>) -> Outcome {
    let (x, block) = (c.tensor(0)?, c.count("blocksize", 0)?);
    let [batch, channels, height, width] = dims(&x)?;
    let (rows, columns) = (height / block, width / block);
    let order = match c.choice("mode", &["DCR", "CRD"])? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        _ => [0, 1, 3, 5, 2, 4],
    };
    let blocks =
        x.reshape(&[batch, channels, rows, block, columns, block])?.permute_dims(&order)?;
    Ok(blocks.reshape(&[batch, channels * block * block, rows, columns])?)
}

fn reverse_sequence(c: &Call<'_>) -> Outcome {
    let x = c.tensor(0)?;
    let axes = distinct_axes(x.rank(), &[c.int("time_axis", 0)?, c.int("batch_axis", 1)?])?;
    let times = along(&c.indices(x.shape()[axes[0]])?, axes[0], x.rank())?;
    let lengths = along(&c.tensor(1)?.astype(DType::I64)?, axes[1], x.rank())?;
    let sources = times.less(&lengths)?.r#where(lengths.subtract(1)?.subtract(&times)?, &times)?;
    Ok(x.take_along_axis(&sources, axes[0] as isize)?)
}
