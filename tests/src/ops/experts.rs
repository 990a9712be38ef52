//! Top-k routing, and the grouped matmul. The other dtype is that of the weights.

use heapwise_core::DType;
use heapwise_core::nn::Activation::{self, GeluTanh, Silu};

use super::inputs::Input::{Around, Listed, Ties};
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, SHARDED, Slope, Table, formula, heavy, large, row};

macro_rules! routed {
    ($logits:expr, $k:expr, $normalize:expr) => {
        on!($logits => |nn, x| <[_; 2]>::from(nn::route(&x[0], $k, $normalize)?))
    };
}

const HIDDEN: f64 = f64::NEG_INFINITY;

#[rustfmt::skip]
const ROUTES: &[Row<On>] = &[
    row("route::over_the_chosen",    &[F32],       routed!(Around(&[2, 3, 8], 0.0, 3.0), 3, true)),
    row("route::over_all",           &[F32],       routed!(Around(&[5, 7], 0.0, 3.0), 2, false)),
    row("route::ties_and_nan",       &[BF16, F32], routed!(Ties(&[40, 33]), 4, true)),
    row("route::hidden_experts",     &[F16],       routed!(Listed(&[3, 5], &[HIDDEN, 1.0, HIDDEN, -0.0, 0.0]), 4, false)),
    row("route::more_than_threads",  &[F16],       routed!(Listed(&[2, 300], &[1.0, -3.0, 2.5, 0.25, 7.0, -1.0, 0.5]), 70, false)),
    row("route::past_every_kernel",  &[F32],       routed!(Listed(&[2, 1500], &[1.0, -3.0, 2.5, 0.25, 7.0, -1.0, 0.5]), 8, true)),
    row("route::no_tokens",          &[F32],       routed!(Around(&[0, 8], 0.0, 1.0), 2, true)),
];

#[derive(Clone, Copy)]
struct Grouped {
    /// The tokens and their choices.
    ids: [usize; 2],
    /// `[experts, n, k]`.
    weight: [usize; 3],
    /// Whether a token's choices share one row of `x`.
    is_shared: bool,
    draw: Draw,
    activation: Option<Activation>,
    /// That of the gate, if it is not the weight's.
    gate_dtype: Option<DType>,
}

#[derive(Clone, Copy)]
enum Draw {
    Even,
    /// Most name one expert, and none the first.
    Skewed,
    /// Some name no expert.
    Outside,
}
use Draw::*;

const fn grouped(ids: [usize; 2], weight: [usize; 3], draw: Draw) -> Grouped {
    Grouped { ids, weight, is_shared: false, draw, activation: None, gate_dtype: None }
}

impl Grouped {
    const fn gated(self, activation: Activation) -> Self {
        Self { activation: Some(activation), is_shared: true, ..self }
    }
}

#[rustfmt::skip]
const PLAIN: &[Row<Grouped>] = &[
    row("one_token",            &[F32, F16_BF16],       grouped([1, 3], [8, 24, 64], Even)).also(&SHARDED),
    row("odd_sizes",            &[F16, F32],            grouped([2, 2], [5, 7, 37], Outside)),
    row("tiles",                &[F16, BF16, F32_BF16], grouped([30, 3], [6, 72, 160], Skewed)),
    row("tiles_of_odd_sizes",   &[F16_BF16, F32],       grouped([21, 2], [3, 13, 37], Outside)),
    row("tiles_outside",        &[F16, BF16],           grouped([19, 2], [7, 40, 32], Outside)).also(&SHARDED),
    row("no_tokens",            &[F32],                 grouped([0, 2], [3, 8, 8], Even)),
    row("no_experts",           &[F32],                 grouped([2, 2], [0, 8, 8], Outside)),

    heavy("more_experts_than_a_workgroup_sorts", &[F16], grouped([1100, 2], [1030, 2, 8], Even)),
    large("prefill", &[F16, BF16], grouped([128, 8], [40, 136, 288], Skewed)),
];

#[rustfmt::skip]
const GATED: &[Row<Grouped>] = &[
    row("one_token", &[F32, BF16],      grouped([1, 3], [8, 21, 64], Even).gated(Silu)),
    row("outside",   &[F16],            grouped([3, 2], [9, 8, 20], Outside).gated(GeluTanh)).also(&SHARDED),
    row("tiles",     &[F16_BF16, F32],  grouped([40, 2], [4, 70, 96], Skewed).gated(Silu)),
];

#[rustfmt::skip]
const QUANTIZED_ROWS: &[Row<Grouped>] = &[
    row("one_token",         &[F16.with(Q4_K), F32.with(Q8_0), BF16.with(MXFP4), F16.with(IQ2_XS)],  grouped([1, 4], [6, 10, 512], Outside)).also(&SHARDED),
    row("gate",              &[BF16.with(Q6_K)],                 grouped([2, 2], [5, 9, 256], Even).gated(Silu)),
    row("tiles",             &[F16.with(Q4_K), F32.with(Q5_0), BF16.with(MXFP4), F16.with(FP8), F16.with(IQ3_S)],  grouped([36, 2], [3, 36, 256], Skewed)),
    row("long_rows",         &[F16.with(Q4_K), BF16.with(Q5_0)], grouped([1, 3], [7, 37, 1280], Outside).gated(Silu)),
    row("a_batch",           &[F16.with(Q4_K)],                  grouped([3, 2], [5, 11, 256], Outside)),
    row("gate_of_a_batch",   &[F16.with(Q4_K)],                  grouped([3, 2], [5, 11, 256], Even).gated(Silu)),
    row("gate_of_its_own_type", &[F16.with(Q4_0)], Grouped { gate_dtype: Some(DType::Q5_K), ..grouped([9, 2], [3, 20, 256], Outside).gated(Silu) }),
];

/// The shapes are those of the first matrices.
#[rustfmt::skip]
const MIXTURES: &[Row<Grouped>] = &[
    row("one_token",      &[F16.with(Q4_K), BF16.with(Q6_K), F32.with(Q8_0)], grouped([1, 3], [5, 256, 256], Even)),
    row("outside",        &[F16.with(Q4_0)],  grouped([2, 4], [7, 96, 160], Outside)).also(&SHARDED),
    row("many_choices",   &[BF16.with(Q5_0)], grouped([1, 40], [21, 256, 32], Even)),
    row("shared_experts", &[F16.with(Q4_0)],  grouped([6, 2], [3, 32, 32], Skewed)),
];

pub fn cases() -> Vec<Case> {
    let types = WITH_WEIGHTS;
    let plain =
        Table { name: "grouped_linear", is_fusion: false, types, rows: PLAIN, random: None, pose };
    let gated = Table { name: "grouped_gated", rows: GATED, ..plain };
    let types = &pairs(FLOATS, QUANTIZED);
    let packed = Table { name: "grouped_linear_quantized", types, rows: QUANTIZED_ROWS, ..plain };
    let mut cases = family("experts", &[(FLOATS, ROUTES)]);
    let mixtures =
        Table { name: "mixture", is_fusion: true, rows: MIXTURES, pose: mixture, ..packed };
    cases.extend([plain, gated, packed, mixtures].iter().flat_map(Table::cases));
    cases
}

fn choices_of(Grouped { ids, weight, draw, .. }: Grouped) -> Operand {
    let experts = weight[0] as i64;
    Operand::integers(DType::I32, &ids, move |_, rng| match draw {
        Even => rng.i64(0..experts),
        Skewed if rng.u8(..5) > 0 => experts - 1,
        Skewed => rng.i64(1..experts),
        Outside if rng.u8(..8) == 0 => i32::MIN.into(),
        Outside => rng.i64(-1..=experts),
    })
}

/// A whole block, with a router that shares its norm. Each half gives a result, since the oracle's bounds
/// widen too much through both.
fn mixture(grouped: Grouped, Types { main, other }: Types) -> Problem {
    let ([tokens, choices], [experts, units, hidden]) = (grouped.ids, grouped.weight);
    let matrices = |n, k: usize| {
        Operand::spread(other, &[experts, n, k], 0.0, (k as f64).powf(-0.5)).constant()
    };
    let [width, inner] = [hidden, units].map(|k| k.next_multiple_of(other.block_len()));
    let inputs = [
        Operand::random(main, &[tokens, 1, width]).with_slope(Slope::Kinked),
        Operand::gain(DType::F32, width),
        Operand::weight(DType::F32, experts, width),
        choices_of(grouped),
        matrices(units, width),
        matrices(units, width),
        Operand::random(main, &[tokens, choices, inner]),
        matrices(hidden - 3, inner),
        Operand::random(DType::F32, &[tokens, choices, 1]),
        Operand::random(main, &[tokens, hidden - 3]),
    ];
    let formula = formula!(|nn, x| {
        let [x, gain, router, ids, gate, up, inner, down, weights, residual] = x else {
            unreachable!()
        };
        let normed = nn::rms_norm(x, gain, 1e-6)?;
        let results = nn::grouped_linear(inner, down, ids)?.astype(DType::F32)?;
        [
            nn::linear_to_f32(&normed, router)?,
            nn::grouped_gated(&normed, gate, up, ids, Silu)?,
            results.multiply(weights)?.sum(1, false)?.astype(main)?.add(residual)?,
        ]
    });
    Problem::new(inputs, formula)
}

fn pose(grouped: Grouped, Types { main, other }: Types) -> Problem {
    let Grouped { ids, weight, is_shared, activation, gate_dtype, .. } = grouped;
    let ([tokens, choices], [_, _, k], ids) = (ids, weight, choices_of(grouped));
    // Quantised experts have no gradient.
    let slope = if other.is_quantized() { Slope::Kinked } else { Slope::Smooth };
    let x = Operand::random(main, &[tokens, if is_shared { 1 } else { choices }, k]);
    let matrices = |dtype| Operand::spread(dtype, &weight, 0.0, (k as f64).powf(-0.5)).constant();
    let mut inputs = vec![x.with_slope(slope), ids, matrices(other)];
    inputs.extend(activation.map(|_| matrices(gate_dtype.unwrap_or(other))));
    let formula = formula!(|nn, x| [match activation {
        Some(activation) => nn::grouped_gated(&x[0], &x[3], &x[2], &x[1], activation)?,
        None => nn::grouped_linear(&x[0], &x[2], &x[1])?,
    }]);
    Problem::new(inputs, formula)
}
