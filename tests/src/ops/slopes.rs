//! Rows for the gradient mode alone, for the ops whose other rows sit on kinks and edges.

use super::inputs::Input::*;
use super::inputs::{Input, On, family, on};
use crate::case::{Case, Check};
use crate::table::types::*;
use crate::table::{Row, brief};

const ANY: Input = Any(&[7, 33]);
const ROW: Input = Any(&[33]);
const POSITIVE: Input = Around(&[7, 33], 3.0, 0.75);
const UNDER_ONE: Input = Around(&[7, 33], 0.0, 0.35);

/// A row for each function of some inputs.
macro_rules! rows {
    ([$($first:ident => $($name:ident)*;)*] [$($left:ident, $right:ident => $($binary:ident)*;)*]) => {&[
        $($(brief(concat!(stringify!($name), "::smooth"), &[F32], on!($first => |x| [x[0].$name()?])),)*)*
        $($(brief(concat!(stringify!($binary), "::smooth"), &[F32], on!($left, $right => |x| [x[0].$binary(&x[1])?])),)*)*
    ]};
}

const FUNCTIONS: &[Row<On>] = rows! {
    [ANY => negative abs sign square floor ceil trunc round exp expm1 sin cos atan sinh cosh tanh asinh
        erf erfc erfcx i0e i1e j0 j1 sigmoid relu softplus silu gelu gelu_tanh;
    POSITIVE => reciprocal sqrt rsqrt log log1p log2 log10 acosh lgamma digamma k0e k1e y0 y1;
    UNDER_ONE => tan asin acos atanh erfinv;]
    [ANY, ROW => add subtract multiply maximum minimum copysign nextafter hypot logaddexp atan2;
    ROW, POSITIVE => divide floor_divide remainder trunc_divide fmod;
    POSITIVE, ROW => pow;]
};

#[rustfmt::skip]
const OTHERS: &[Row<On>] = &[
    brief("pow::by_numbers",        &[F16],  on!(POSITIVE => |x| [x[0].pow(3i64)?, x[0].pow(-1.5)?])),
    brief("digamma::reflected",     &[F32],  on!(Around(&[7, 33], -2.5, 0.1) => |x| [x[0].digamma()?])),
    brief("polygamma::smooth",      &[F32],  on!(POSITIVE => |x| [x[0].polygamma(2i64)?])),
    brief("zeta::smooth",           &[F32],  on!(POSITIVE => |x| [x[0].isfinite()?.astype(x[0].dtype())?.multiply(2.5)?.zeta(&x[0])?])),
    brief("igamma::smooth",         &[F32],  on!(POSITIVE => |x| [x[0].isfinite()?.astype(x[0].dtype())?.multiply(2.5)?.igamma(&x[0])?])),
    brief("igammac::smooth",        &[F32],  on!(POSITIVE => |x| [x[0].isfinite()?.astype(x[0].dtype())?.multiply(0.25)?.igammac(&x[0])?])),
    brief("clip::smooth",           &[F32],  on!(ANY, ROW, Any(&[7, 1]) => |x| [x[0].clip(&x[1], &x[2])?])),
    brief("leaky_relu::smooth",     &[BF16], on!(ANY => |x| [x[0].leaky_relu(0.125)?])),
    brief("elu::smooth",            &[F32],  on!(ANY => |x| [x[0].elu(1.5)?])),
    brief("where::smooth",          &[F16],  on!(Truths(&[7, 1], 2), ANY, ROW => |x| [x[0].r#where(&x[1], &x[2])?, x[0].r#where(&x[1], 1i64)?])),
    brief("max::smooth",            &[F32],  on!(Any(&[5, 7, 9]) => |x| [x[0].max([0, 2], false)?])),
    brief("min::smooth",            &[F32],  on!(ANY => |x| [x[0].min(0, true)?])),
    brief("prod::axes_apart",       &[F32],  on!(Factors(&[5, 3, 4]) => |x| [x[0].prod([0, 2], true)?])),
    brief("sort::smooth",           &[F32],  on!(ANY => |x| [x[0].sort(0, true)?])),
    brief("top_k::smooth",          &[F32],  on!(ANY => |x| [x[0].top_k(4, 1)?.0])),
    brief("tril::smooth",           &[F16],  on!(ANY => |x| [x[0].tril(2)?])),
    brief("astype::smooth",         &[F16],  on!(ANY => |x| [x[0].astype(heapwise_core::DType::F32)?.exp()?])),
    brief("attention::two_blocks",  &[F32],  on!(Any(&[1, 300, 2, 4]), Any(&[1, 290, 1, 4]), Any(&[1, 290, 1, 3]), Any(&[300, 290]) =>
        |nn, x| {
            let mut options = nn::AttentionOptions::new(0.5);
            (options.causal, options.window, options.mask) = (true, Some(70), Some(&x[3]));
            [nn::attention_with(&x[0], &x[1], &x[2], options)?]
        })),
    brief("adaptive_max_pool::smooth", &[F32], on!(Any(&[2, 3, 12, 19]) => |nn, x| [nn::adaptive_max_pool(&x[0], &[5, 7])?])),
    brief("sample::greedy",         &[F32],  on!(ANY, Targets(&[7], 1) => |nn, x| [nn::sample(&x[0], &x[1], &Default::default())?.1])),
    brief("matmul::both_broadcast", &[F16],  on!(Any(&[2, 1, 9, 33]), Any(&[3, 33, 7]), Any(&[1, 33, 5]) =>
        |x| [x[0].matmul(&x[1])?, x[0].matmul(&x[2])?])),
];

#[rustfmt::skip]
const INDEXED: &[Row<On>] = &[
    brief("index_add::smooth", &[F32.with(I64)], on!(Any(&[3, 9, 5]), Ids(&[20], 9), Any(&[20, 1]) =>
        |x| [x[0].index_add(&x[1], &x[2], 1)?])),
];

pub fn cases() -> Vec<Case> {
    let mut cases = family(
        "slopes",
        &[(FLOATS, FUNCTIONS), (FLOATS, OTHERS), (&pairs(FLOATS, &[I64]), INDEXED)],
    );
    cases.retain(|case| matches!(case.check, Check::Gradient(_)));
    cases
}
