//! Linear layers of a few rows, whose time goes into reading the weights.

use heapwise_core::DType;
use heapwise_core::backend::{Linear, View};
use heapwise_core::nn::Activation;

use super::blocks::weight_type;
use super::{Params, Schedule, WARP, common_dtype, full_vector, shape, vector_width};
use crate::compiler::Variant;
use crate::driver::Geometry;

/// The most rows of `x` in one block.
const MAX_TILE: usize = 8;
const MAX_PARTS: usize = 3;
const QUANTIZED_VECTOR: usize = 8;

fn weights(linear: &Linear) -> impl Iterator<Item = &View> {
    linear.parts.iter().map(|part| &part.weight).chain(linear.gate.iter().map(|gate| &gate.weight))
}

fn addend_dtype(linear: &Linear) -> Option<DType> {
    common_dtype(linear.parts.iter().flat_map(|part| &part.addend), linear.x.dtype)
}

/// The function of `matvec.cu` that the gate passes through.
fn activation(linear: &Linear) -> Option<&'static str> {
    match linear.gate.as_ref().map(|gate| gate.activation) {
        None | Some(Activation::Silu) => Some("silu"),
        Some(Activation::GeluTanh) => Some("gelu_tanh"),
        Some(_) => None,
    }
}

pub fn supports(linear: &Linear) -> bool {
    let dtype = linear.parts[0].weight.dtype;
    // A file may quantise each of Q, K and V in its own way.
    let may_differ = linear.gate.is_none() && weights(linear).all(|own| own.dtype.is_quantized());
    // Each tile reads the weights again. Beyond one, that beats cuBLASLt only where it would need
    // them converted, and by more when they would double in size.
    let max_tiles = match linear.x.dtype {
        same if same == dtype => 1,
        DType::F32 => 4,
        _ => 2,
    };
    linear.x.shape[0] <= max_tiles * MAX_TILE
        && (may_differ || weights(linear).all(|weight| weight.dtype == dtype))
        && (!dtype.is_quantized() || vector(linear) > 1)
        && weights(linear).all(|weight| weight.has_contiguous_rows())
        && addend_dtype(linear).is_some()
        && activation(linear).is_some()
}

/// The elements of each row that a thread takes at a time.
fn vector(linear: &Linear) -> usize {
    let dtype = linear.parts[0].weight.dtype;
    let norm = linear.norm.as_ref().map(|norm| &norm.weight);
    let wanted = if dtype.is_quantized() { QUANTIZED_VECTOR } else { full_vector(dtype) };
    vector_width(wanted, weights(linear).chain(norm).chain([&linear.x]))
}

impl Schedule {
    pub(super) fn matvec(&mut self, linear: &Linear) {
        let Linear { x, norm, gate, parts } = linear;
        let [m, k] = shape(x);
        let norm_weight = norm.as_ref().map(|norm| &norm.weight);
        let constants = || weights(linear).chain(norm_weight);
        let vector = vector(linear);
        let tile = m.next_power_of_two().min(MAX_TILE);
        // Blocks of four outputs finish soonest, but several rows of `x` are worth sharing by more.
        let rows = if tile == 1 && gate.is_none() { 4 } else { 8 };
        let columns = if gate.is_some() { rows / 2 } else { rows };
        // The sums of several rows need more registers than a larger block would leave.
        let max_threads = if tile <= 2 { 512 } else { 256 };
        let passes = (k / vector).div_ceil(max_threads);
        let threads = (k / vector).div_ceil(passes).max(tile * rows).next_multiple_of(WARP);
        let mut variant = Variant::new("matvec")
            .define("X", x.dtype)
            .define("NORM", norm_weight.unwrap_or(x).dtype)
            .define("ADDEND", addend_dtype(linear).unwrap_or(x.dtype))
            .define("OUT", parts[0].out.dtype)
            .define("M", tile)
            .define("ROWS", rows)
            .define("VEC", vector)
            .define("MAX_THREADS", max_threads)
            .define("NORMED", norm.is_some())
            .define("GATED", gate.is_some())
            .define("ACTIVATION", activation(linear).unwrap_or_default());

        let mut params = Params::default()
            .view(x)
            .optional(norm_weight, 1)
            .optional(gate.as_ref().map(|gate| &gate.weight), 2)
            .numbers([m, k, self.never_written(constants()).into()])
            .word(norm.as_ref().map_or(0.0, |norm| norm.eps));
        let mut blocks = 0;
        for number in 0..MAX_PARTS {
            // An absent part starts past the last block.
            let part = parts.get(number);
            let dtype = part.unwrap_or(&parts[0]).weight.dtype;
            variant = variant.define(&format!("WEIGHT{number}"), weight_type(dtype));
            let n = part.map_or(0, |part| part.weight.shape[0]);
            params = params
                .optional(part.map(|part| &part.weight), 2)
                .optional(part.and_then(|part| part.addend.as_ref()), 2)
                .optional(part.map(|part| &part.out), 2)
                .numbers([n, blocks]);
            blocks += n.div_ceil(columns);
        }
        let geometry = Geometry { blocks: [blocks, m.div_ceil(tile)], threads: [threads, 1] };
        self.launch(variant, geometry, params);
    }
}
