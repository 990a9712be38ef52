//! Conversions between dtypes, all of which are exact to the bit.

use heapwise_core::DType;

use super::pick;
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Operand, Problem, Row, Slope, Table, formula, only, row};

#[derive(Clone, Copy)]
enum Cast {
    /// Numbers of every size, in this shape.
    Any(&'static [usize]),
    Reals(&'static [f64]),
    /// To the other dtype and back.
    RoundTrip,
}
use Cast::*;

/// Ties in both directions and the numbers just past them, for bf16 and for f16; then overflow.
#[rustfmt::skip]
const ROUNDING: &[f64] = &[
    1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0, 1.0 + 1.0 / 256.0 + 1.2e-7,
    1.0 + 1.0 / 2048.0, 1.0 + 3.0 / 2048.0, 1.0 + 1.0 / 2048.0 + 1.2e-7,
    65_519.0, 65_520.0, -1e5, f32::MAX as f64, f64::INFINITY, f64::NAN, -0.0,
];
const F16_SUBNORMALS: &[f64] = &[6.1e-5, 3.3e-5, -1e-6, 6e-8, 3.1e-8, 2.9e-8, -1e-9];
#[rustfmt::skip]
const SATURATION: &[f64] = &[
    -0.9, 0.9, -1.5, 2.5, 2_147_483_520.0, 2_147_483_648.0, -2_147_483_648.0, -3e9, 4_294_967_040.0,
    4_294_967_296.0, 1e15, -1e15, 1e19, -1e19, f64::INFINITY, f64::NEG_INFINITY, f64::NAN,
];

const NARROWING: &[Types] = &[F32.with(F16), F32.with(BF16)];
const TO_INTEGERS: &[Types] = &[F32.with(I32), F32.with(U32), F32.with(I64), F32.with(U8)];

#[rustfmt::skip]
const ROWS: &[Row<Cast>] = &[
    row("narrows_to_nearest",     NARROWING,        Any(&[8, 512])),
    row("widens",                 &[F16.with(F32), BF16.with(F32)], Any(&[1027])),
    row("between_16_bit_types",   &[F16.with(BF16), BF16.with(F16)], Any(&[13, 77])),
    row("integers_round",         &[I64.with(F32), U32.with(BF16), I32.with(F16)], Any(&[2001])),
    row("integers_wrap",          &[I64.with(I32), I32.with(U32)], Any(&[3, 67])),
    row("sign_extends_if_signed", &[I32.with(I64), U32.with(I64)], Any(&[201])),
    row("floats_truncate",        &[BF16.with(I64), F16.with(I32)], Any(&[601])),
    row("to_bytes",               &[F32.with(I8), I32.with(U8), F16.with(BOOL)], Any(&[601])),
    row("to_16_bits",             &[F32.with(I16), F32.with(U16), I64.with(I16), I8.with(U16)], Any(&[601])),
    row("from_16_bits",           &[I16.with(F32), U16.with(I64), I16.with(U8)], Any(&[604])),
    row("from_bytes",             &[I8.with(F16), BOOL.with(I64)], Any(&[601])),
    row("empty",                  &[F32.with(F16)], Any(&[2, 0])),
    only("ties_and_overflow",     NARROWING,        Reals(ROUNDING)),
    only("f16_subnormals",        &[F32.with(F16), F16.with(F32)], Reals(F16_SUBNORMALS)),
    only("saturates",             TO_INTEGERS,      Reals(SATURATION)),
];

const CHAINS: &[Row<Cast>] = &[only("fusion_keeps_the_rounding", NARROWING, RoundTrip)];

pub fn cases() -> Vec<Case> {
    let types = &pairs(EVERY, EVERY);
    let single = Table { name: "astype", is_fusion: false, types, rows: ROWS, random: None, pose };
    let chains = Table { name: "astype_chain", is_fusion: true, rows: CHAINS, ..single };
    [single, chains].iter().flat_map(Table::cases).collect()
}

fn pose(cast: Cast, Types { main, other }: Types) -> Problem {
    let input = match cast {
        Any(shape) => of_every_size(main, shape),
        Reals(values) => Operand::reals(main, &[values.len()], |index, _| values[index[0]])
            .with_slope(Slope::Kinked),
        RoundTrip => {
            let there_and_back = formula!(|_, x| [x[0].astype(other)?.astype(main)?]);
            return Problem::new([of_every_size(main, &[301])], there_and_back);
        }
    };
    Problem::new([input], formula!(|_, x| [x[0].astype(other)?]))
}

fn of_every_size(dtype: DType, shape: &[usize]) -> Operand {
    if !dtype.is_float() {
        return Operand::integers(dtype, shape, |_, rng| rng.i64(..) >> rng.u32(..64));
    }
    Operand::reals(dtype, shape, |_, rng| {
        let reach = pick(rng, &[12, 70]);
        Operand::bell(rng) * 2f64.powi(rng.i32(-reach..reach))
    })
    .with_slope(Slope::Kinked)
}
