//! The layers of `heapwise::nn`.

use heapwise::nn::{
    self, Activation, AttentionOptions, GridMode, GridPadding, GridSampling, Interpolation,
    Positions, RopeLayout, Window,
};
use pyo3::prelude::*;

use crate::cell::Cell;
use crate::error::{Result, unknown};
use crate::gil::Unlock;
use crate::tensor::{Given, Handle, Tensor, make};

pub fn optional(given: &Option<Given>) -> Option<&heapwise::Tensor> {
    given.as_ref().map(|given| &given.0)
}

#[pyfunction]
pub fn softmax(py: Python<'_>, x: Given, axis: isize, is_log: bool) -> Result<Tensor> {
    make(py, || if is_log { nn::log_softmax(&x.0, axis) } else { nn::softmax(&x.0, axis) })
}

#[derive(FromPyObject)]
#[expect(clippy::large_enum_variant, reason = "it is only ever an argument")]
pub enum Norm {
    Groups(usize),
    Batch(Given, Given),
    Named(String),
}

#[pyfunction]
pub fn normalize(
    py: Python<'_>,
    norm: Norm,
    x: Given,
    weight: Option<Given>,
    bias: Option<Given>,
    eps: f32,
) -> Result<Tensor> {
    let (x, weight, bias) = (&x.0, optional(&weight), optional(&bias));
    match (&norm, weight) {
        (Norm::Groups(groups), _) => make(py, || nn::group_norm(x, *groups, weight, bias, eps)),
        (Norm::Batch(mean, variance), _) => {
            make(py, || nn::batch_norm(x, &mean.0, &variance.0, weight, bias, eps))
        }
        (Norm::Named(name), _) if name == "layer" => {
            make(py, || nn::layer_norm(x, weight, bias, eps))
        }
        (Norm::Named(name), Some(weight)) if name == "rms" => {
            make(py, || nn::rms_norm(x, weight, eps))
        }
        (Norm::Named(name), _) => Err(unknown("norm", name)),
    }
}

#[pyfunction]
pub fn dropout(py: Python<'_>, x: Given, probability: f32, key: Given) -> Result<Tensor> {
    make(py, || nn::dropout(&x.0, probability, &key.0))
}

#[pyfunction]
pub fn embedding(py: Python<'_>, table: Given, ids: Given) -> Result<Tensor> {
    make(py, || nn::embedding(&table.0, &ids.0))
}

#[pyfunction]
pub fn linear(
    py: Python<'_>,
    x: Given,
    weight: Given,
    bias: Option<Given>,
    to_f32: bool,
) -> Result<Tensor> {
    make(py, || match &bias {
        Some(bias) => nn::linear_with_bias(&x.0, &weight.0, &bias.0),
        None if to_f32 => nn::linear_to_f32(&x.0, &weight.0),
        None => nn::linear(&x.0, &weight.0),
    })
}

#[pyfunction]
pub fn cross_entropy(
    py: Python<'_>,
    x: Given,
    weight: Option<Given>,
    targets: Given,
) -> Result<Tensor> {
    make(py, || match &weight {
        Some(weight) => nn::linear_cross_entropy(&x.0, &weight.0, &targets.0),
        None => nn::cross_entropy(&x.0, &targets.0),
    })
}

fn activation_named(name: &str) -> Result<Activation> {
    match name {
        "silu" => Ok(Activation::Silu),
        "gelu_tanh" => Ok(Activation::GeluTanh),
        _ => Err(unknown("activation", name)),
    }
}

#[pyfunction]
pub fn gated(py: Python<'_>, gate: Given, up: Given, activation: &str) -> Result<Tensor> {
    let activation = activation_named(activation)?;
    make(py, || nn::gated(&gate.0, &up.0, activation))
}

#[pyfunction]
pub fn route(py: Python<'_>, logits: Given, k: usize, normalize: bool) -> Result<(Tensor, Tensor)> {
    let (weights, experts) = py.unlocked(|| nn::route(&logits.0, k, normalize))?;
    Ok((weights.into(), experts.into()))
}

/// `gate` is its weight and its activation.
#[pyfunction]
pub fn grouped_linear(
    py: Python<'_>,
    x: Given,
    weight: Given,
    experts: Given,
    gate: Option<(Given, String)>,
) -> Result<Tensor> {
    let Some((gate, activation)) = gate else {
        return make(py, || nn::grouped_linear(&x.0, &weight.0, &experts.0));
    };
    let activation = activation_named(&activation)?;
    make(py, || nn::grouped_gated(&x.0, &gate.0, &weight.0, &experts.0, activation))
}

/// The places and the moves.
#[pyfunction]
pub fn route_through_cache(
    py: Python<'_>,
    directory: Handle,
    slots: usize,
    experts: Given,
) -> Result<(Tensor, Tensor)> {
    let routes = directory.0.write(py, |own| nn::route_through_cache(own, slots, &experts.0))?;
    Ok((routes.places.into(), routes.moves.into()))
}

#[pyfunction]
pub fn cached_linear(py: Python<'_>, cache: Handle, operands: [Given; 4]) -> Result<Tensor> {
    let [x, weight, places, moves] = operands.map(|given| given.0);
    let routes = nn::CachedRoutes { places, moves };
    cache.0.write(py, |cache| nn::cached_linear(&x, &weight, cache, &routes)).map(Into::into)
}

#[pyfunction]
pub fn cached_gated(
    py: Python<'_>,
    caches: [Handle; 2],
    operands: [Given; 5],
    activation: &str,
) -> Result<Tensor> {
    let [x, gate, up, places, moves] = operands.map(|given| given.0);
    let (routes, activation) = (nn::CachedRoutes { places, moves }, activation_named(activation)?);
    Cell::write_both(py, caches.each_ref().map(|own| &own.0), |caches| {
        nn::cached_gated(&x, [&gate, &up], caches, &routes, activation)
    })
    .map(Into::into)
}

#[pyfunction]
pub fn gated_delta_rule(
    py: Python<'_>,
    state: Handle,
    operands: [Given; 6],
    scale: f32,
    tiles_heads: bool,
) -> Result<Tensor> {
    let [q, k, v, decay, beta, past] = operands.each_ref().map(|given| &given.0);
    let mut options = nn::DeltaRuleOptions::new(scale);
    options.tiles_heads = tiles_heads;
    let step = |state: &mut _| nn::gated_delta_rule(state, [q, k, v], decay, beta, past, options);
    state.0.write(py, step).map(Into::into)
}

#[pyfunction]
pub fn causal_conv1d(py: Python<'_>, state: Handle, operands: [Given; 3]) -> Result<Tensor> {
    let [x, weight, past] = operands.each_ref().map(|given| &given.0);
    state.0.write(py, |state| nn::causal_conv1d(state, x, weight, past)).map(Into::into)
}

#[pyfunction]
pub fn write_cache(
    py: Python<'_>,
    cache: Handle,
    rows: Given,
    places: Given,
    is_paged: bool,
) -> Result<()> {
    let write = if is_paged { nn::write_paged_cache } else { nn::write_cache };
    cache.0.write(py, |cache| write(cache, &rows.0, &places.0))
}

/// `tensors` are the past, the key lengths, the mask, the sinks and the block table.
#[pyfunction]
pub fn attention(
    py: Python<'_>,
    operands: [Given; 3],
    tensors: [Option<Given>; 5],
    causal: bool,
    window: Option<usize>,
    scale: f32,
    soft_cap: Option<f32>,
) -> Result<Tensor> {
    let mut options = AttentionOptions::new(scale);
    [options.past, options.key_lengths, options.mask, options.sinks, options.block_table] =
        tensors.each_ref().map(optional);
    (options.causal, options.window, options.soft_cap) = (causal, window, soft_cap);
    let [q, k, v] = &operands;
    make(py, || nn::attention_with(&q.0, &k.0, &v.0, options))
}

/// The mask, whether it is causal, the window and the scale.
type LseOptions = (Option<Given>, bool, Option<usize>, f32);

fn lse_options((mask, causal, window, scale): &LseOptions) -> AttentionOptions<'_> {
    let mut options = AttentionOptions::new(*scale);
    (options.mask, options.causal, options.window) = (optional(mask), *causal, *window);
    options
}

#[pyfunction]
pub fn attention_with_lse(
    py: Python<'_>,
    operands: [Given; 3],
    options: LseOptions,
) -> Result<[Tensor; 2]> {
    let [q, k, v] = operands.map(|given| given.0);
    let (result, lse) =
        py.unlocked(|| nn::attention_with_lse(&q, &k, &v, lse_options(&options)))?;
    Ok([result.into(), lse.into()])
}

#[pyfunction]
pub fn attention_backward(
    py: Python<'_>,
    operands: [Given; 6],
    options: LseOptions,
) -> Result<[Tensor; 3]> {
    let [cotangent, result, lse, qkv @ ..] = operands.each_ref().map(|given| &given.0);
    let gradients = py.unlocked(|| {
        nn::attention_backward(cotangent, (result, lse), qkv, lse_options(&options))
    })?;
    Ok(gradients.map(Into::into))
}

#[pyfunction]
pub fn rope(
    py: Python<'_>,
    q: Given,
    k: Given,
    frequencies: Given,
    positions: Given,
    interleaved: bool,
    is_partial: bool,
) -> Result<(Tensor, Tensor)> {
    let rotate = if is_partial { nn::partial_rope } else { nn::rope };
    let layout = if interleaved { RopeLayout::Interleaved } else { RopeLayout::HalfSplit };
    let positions =
        if positions.0.rank() == 1 { Positions::After } else { Positions::Ids }(&positions.0);
    let (q, k) = py.unlocked(|| rotate(&q.0, &k.0, &frequencies.0, positions, layout))?;
    Ok((q.into(), k.into()))
}

/// The stride, padding and dilation of each axis.
#[derive(FromPyObject)]
pub enum Sliding {
    One([[usize; 1]; 3]),
    Two([[usize; 2]; 3]),
    Three([[usize; 3]; 3]),
}

fn window<const N: usize>(numbers: [[usize; N]; 3]) -> Window<N> {
    let mut window = Window::default();
    [window.stride, window.padding, window.dilation] = numbers;
    window
}

#[pyfunction]
pub fn convolve(
    py: Python<'_>,
    x: Given,
    weight: Given,
    bias: Option<Given>,
    sliding: Sliding,
    groups: usize,
) -> Result<Tensor> {
    make(py, || match sliding {
        Sliding::One(own) => nn::conv1d(&x.0, &weight.0, optional(&bias), window(own), groups),
        Sliding::Two(own) => nn::conv2d(&x.0, &weight.0, optional(&bias), window(own), groups),
        Sliding::Three(own) => nn::conv3d(&x.0, &weight.0, optional(&bias), window(own), groups),
    })
}

/// With fewer than three axes, it takes the first of `extra`, the output padding.
#[pyfunction]
pub fn convolve_transposed(
    py: Python<'_>,
    x: Given,
    weight: Given,
    bias: Option<Given>,
    sliding: Sliding,
    extra: [usize; 3],
    groups: usize,
) -> Result<Tensor> {
    let (x, weight, bias) = (&x.0, &weight.0, optional(&bias));
    make(py, || match sliding {
        Sliding::One(own) => nn::conv_transpose1d(x, weight, bias, window(own), extra[0], groups),
        Sliding::Two(own) => {
            nn::conv_transpose2d(x, weight, bias, window(own), [extra[0], extra[1]], groups)
        }
        Sliding::Three(own) => nn::conv_transpose3d(x, weight, bias, window(own), extra, groups),
    })
}

/// With fewer than three axes, it takes the first of `size`.
#[pyfunction]
pub fn pool(
    py: Python<'_>,
    x: Given,
    size: [usize; 3],
    sliding: Sliding,
    is_max: bool,
) -> Result<Tensor> {
    make(py, || match (sliding, is_max) {
        (Sliding::One(own), true) => nn::max_pool1d(&x.0, size[0], window(own)),
        (Sliding::One(own), false) => nn::avg_pool1d(&x.0, size[0], window(own)),
        (Sliding::Two(own), true) => nn::max_pool2d(&x.0, [size[0], size[1]], window(own)),
        (Sliding::Two(own), false) => nn::avg_pool2d(&x.0, [size[0], size[1]], window(own)),
        (Sliding::Three(own), true) => nn::max_pool3d(&x.0, size, window(own)),
        (Sliding::Three(own), false) => nn::avg_pool3d(&x.0, size, window(own)),
    })
}

#[pyfunction]
pub fn adaptive_pool(py: Python<'_>, x: Given, size: Vec<usize>, is_max: bool) -> Result<Tensor> {
    make(py, || if is_max { nn::adaptive_max_pool } else { nn::adaptive_avg_pool }(&x.0, &size))
}

#[pyfunction]
pub fn grid_sample(
    py: Python<'_>,
    x: Given,
    grid: Given,
    mode: &str,
    padding: &str,
    align_corners: bool,
) -> Result<Tensor> {
    let mode = match mode {
        "nearest" => GridMode::Nearest,
        "bilinear" => GridMode::Bilinear,
        "bicubic" => GridMode::Bicubic,
        _ => return Err(unknown("mode", mode)),
    };
    let padding = match padding {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        "reflection" => GridPadding::Reflection,
        _ => return Err(unknown("padding", padding)),
    };
    let mut sampling = GridSampling::new(mode, padding);
    sampling.align_corners = align_corners;
    make(py, || nn::grid_sample(&x.0, &grid.0, sampling))
}

#[pyfunction]
pub fn resize(py: Python<'_>, x: Given, size: [usize; 2], mode: &str) -> Result<Tensor> {
    let interpolation = match mode {
        "nearest" => Interpolation::Nearest,
        "bilinear" => Interpolation::Bilinear,
        "bilinear_align_corners" => Interpolation::BilinearAlignCorners,
        "bicubic" => Interpolation::Bicubic,
        "bicubic_align_corners" => Interpolation::BicubicAlignCorners,
        _ => return Err(unknown("mode", mode)),
    };
    make(py, || nn::resize(&x.0, size, interpolation))
}
