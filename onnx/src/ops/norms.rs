//! Softmax and the norms.

use heapwise_core::{DType, Tensor, nn};

use super::call::{as_matrix, cast, signed};
use super::reductions::by_lines;
use super::shapes::distinct_axes;
use super::{Call, Outcome};

/// The most channels that LRN adds for each.
const MAX_NEIGHBOURS: usize = 1024;

ops! { c:
    "BatchNormalization" => batch_norm(c),
    "GroupNormalization" => group_norm(c, c.count("num_groups", 0)?),
    "InstanceNormalization" => group_norm(c, channels(c)?),
    "LayerNormalization" => layer_norm(c),
    "LogSoftmax" => by_lines(c, |x, axis| Ok(nn::log_softmax(x, axis as isize)?)),
    "LpNormalization" => {
        let x = c.wide(0)?;
        let norms = x.vector_norm(c.axis(-1)? as isize, c.count("p", 2)? as f32, true)?;
        c.like_first(&norms.equal(0)?.r#where(0, x.divide(&norms)?)?)
    },
    "LRN" => local_response(c),
    "MeanVarianceNormalization" => standardize(c),
    "RMSNormalization" => rms_norm(c),
    // onnxruntime puts this one of its own in the standard domain.
    "SimplifiedLayerNormalization" => rms_norm(c),
    "Softmax" => by_lines(c, |x, axis| Ok(nn::softmax(x, axis as isize)?)),
}

fn epsilon(c: &Call<'_>) -> Outcome<f32> {
    c.float("epsilon", 1e-5)
}

fn channels(c: &Call<'_>) -> Outcome<usize> {
    let shape = c.shape(0)?;
    require!(shape.len() >= 2, "it needs the shape [batch, channels, ..], not {shape:?}");
    Ok(shape[1])
}

/// The input with its normalised axes as one last axis.
fn rows(c: &Call<'_>) -> Outcome {
    let (x, axis) = (c.tensor(0)?, c.axis(-1)?);
    if axis + 1 == x.rank() { Ok(x) } else { as_matrix(&x, axis) }
}

/// A weight or a bias as one number for each column of [`rows`], if it is the same for all rows.
fn by_column(c: &Call<'_>, place: usize) -> Outcome<Option<Tensor>> {
    let normalised = &c.shape(0)?[c.axis(-1)?..];
    let Some(own) = c.optional(place)?.filter(|own| own.rank() <= normalised.len()) else {
        return Ok(None);
    };
    let whole = own.broadcast_to(normalised)?;
    Ok(Some(whole.reshape(&[whole.len()])?))
}

/// The axes that a layer norm takes its statistics over.
fn normalised_axes(c: &Call<'_>) -> Outcome<Vec<isize>> {
    Ok(signed(c.axis(-1)?..c.shape(0)?.len()))
}

fn layer_norm(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (weight, bias) = (by_column(c, 1)?, by_column(c, 2)?);
    let fused_bias = bias.as_ref().filter(|_| weight.is_some());
    let mut y = nn::layer_norm(&rows(c)?, weight.as_ref(), fused_bias, epsilon(c)?)?
        .reshape(c.shape(0)?)?;
    if weight.is_none() {
        y = y.multiply(c.tensor(1)?)?;
    }
    if let (None, Some(bias)) = (fused_bias, c.optional(2)?) {
        y = y.add(bias)?;
    }
    if c.node.outputs.len() < 2 {
        return Ok(vec![y]);
    }
    let (x, axes) = (c.wide(0)?, normalised_axes(c)?);
    let inverse_deviation = x.var(&axes[..], 0.0, true)?.add(epsilon(c)?)?.rsqrt()?;
    Ok(vec![y, x.mean(&axes[..], true)?, inverse_deviation])
}

fn rms_norm(c: &Call<'_>) -> Outcome {
    let (x, dtype) = (rows(c)?, c.dtype(1)?);
    // The result has the type of the weight.
    let x = if dtype == DType::F32 { cast(&x, dtype)? } else { x };
    let weight = by_column(c, 1)?;
    let columns =
        weight.clone().map_or_else(|| c.full(DType::F32, &x.shape()[x.rank() - 1..], 1), Ok)?;
    let y = cast(&nn::rms_norm(&x, &columns, epsilon(c)?)?.reshape(c.shape(0)?)?, dtype)?;
    Ok(if weight.is_some() { y } else { y.multiply(c.tensor(1)?)? })
}

fn group_norm(c: &Call<'_>, groups: usize) -> Outcome {
    let (x, channels) = (c.tensor(0)?, channels(c)?);
    // Opset 18 has a weight and a bias for each group.
    let by_channel = |place: usize| -> Outcome {
        let own = c.tensor(place)?;
        Ok(if own.len() == groups && groups < channels {
            own.repeat(channels / groups.max(1), 0)?
        } else {
            own
        })
    };
    Ok(nn::group_norm(&x, groups, Some(&by_channel(1)?), Some(&by_channel(2)?), epsilon(c)?)?)
}

fn batch_norm(c: &Call<'_>) -> Outcome<Vec<Tensor>> {
    let (mut x, weight, bias) = (c.tensor(0)?, c.tensor(1)?, c.tensor(2)?);
    if x.rank() == 1 {
        x = x.expand_dims(1)?;
    }
    let normalise = |mean: &Tensor, variance: &Tensor| -> Outcome {
        Ok(nn::batch_norm(&x, mean, variance, Some(&weight), Some(&bias), epsilon(c)?)?
            .reshape(c.shape(0)?)?)
    };
    if !c.flag("training_mode", false)? {
        return Ok(vec![normalise(&c.tensor(3)?, &c.tensor(4)?)?]);
    }
    let (wide, axes) = (cast(&x, DType::F32)?, signed((0..x.rank()).filter(|&axis| axis != 1)));
    let (mean, variance) = (wide.mean(&axes[..], false)?, wide.var(&axes[..], 0.0, false)?);
    let momentum = c.float("momentum", 0.9)?;
    let running = |place: usize, new: &Tensor| -> Outcome {
        cast(
            &c.wide(place)?.multiply(momentum)?.add(new.multiply(1.0 - momentum)?)?,
            c.dtype(place)?,
        )
    };
    Ok(vec![normalise(&mean, &variance)?, running(3, &mean)?, running(4, &variance)?])
}

fn standardize(c: &Call<'_>) -> Outcome {
    let x = c.wide(0)?;
    let axes = signed(distinct_axes(x.rank(), c.ints("axes")?.unwrap_or(&[0, 2, 3]))?);
    let deviation = x.std(&axes[..], 0.0, true)?.add(c.float("epsilon", 1e-9)?)?;
    c.like_first(&x.subtract(x.mean(&axes[..], true)?)?.divide(deviation)?)
}

fn local_response(c: &Call<'_>) -> Outcome {
    let (x, size, channels) = (c.wide(0)?, c.count("size", 0)?, channels(c)?);
    require!(size <= MAX_NEIGHBOURS, "`size` must be at most {MAX_NEIGHBOURS}");
    let mut margins = vec![[0; 2]; x.rank()];
    margins[1] = [(size - 1) / 2, size / 2];
    let squares = x.square()?.pad(&margins, 0)?;
    let mut neighbours = (1..size).map(|start| squares.narrow(1, start, channels));
    let sums = neighbours.try_fold(squares.narrow(1, 0, channels)?, |sum, own| sum.add(own?))?;
    let bases = sums.multiply(c.float("alpha", 1e-4)? / size as f32)?.add(c.float("bias", 1.0)?)?;
    c.like_first(&x.divide(bases.pow(c.float("beta", 0.75)?)?)?)
}
