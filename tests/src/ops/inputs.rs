//! Rows that are just some inputs and a formula.

use fastrand::Rng;
use heapwise_core::DType;

use super::pick;
use crate::case::Case;
use crate::table::types::Types;
use crate::table::{Formula, Operand, Problem, Row, Slope, Table};

type Shape = &'static [usize];

/// What an operand holds. It has the row's main dtype, unless it says otherwise.
#[derive(Clone, Copy)]
pub enum Input {
    /// Floats around 0, or integers from the whole range.
    Any(Shape),
    /// Floats with this mean and deviation.
    Around(Shape, f64, f64),
    /// A matrix that begins with every special value, along one axis, and goes on with numbers of
    /// every size. Two along different axes meet in every pair.
    Edges(usize),
    /// Angles up to 2^20, and the special values.
    Angles,
    /// A few values that recur: both zeros, the extremes, and now and then NaN.
    Ties(Shape),
    /// Whole numbers from the first to the last.
    Whole(Shape, i64, i64),
    /// Factors whose product neither overflows nor vanishes.
    Factors(Shape),
    /// Zeros, but for one in so many; or the reverse, if that is negative.
    Rare(Shape, i32),
    /// A constant of the other dtype, with this mean and deviation.
    Weight(Shape, f64, f64),
    /// Indices of the other dtype for an axis of this length. Some count from its end, and some
    /// lie outside it.
    Ids(Shape, i64),
    /// i32 targets among so many classes, of which some are negative.
    Targets(Shape, i64),
    /// Bools, of which one in so many is true.
    Truths(Shape, u32),
    /// These numbers, over and over.
    Listed(Shape, &'static [f64]),
}

/// The inputs of a row, and what to compute from them.
#[derive(Clone, Copy)]
pub struct On(pub &'static [Input], pub fn() -> Formula);

#[rustfmt::skip]
const SPECIAL_REALS: [f64; 19] = [
    0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.5, -0.5, 2.0, -2.0, 3.0,
    -3.0, 2.5, -1.5, 1e-15, -1e15, 88.5, -88.5,
];
#[rustfmt::skip]
const SPECIAL_INTEGERS: [i64; 19] = [
    0, 1, -1, 2, 3, -3, 7, -7, 8, 31, 32, 64, 127, 128, (1 << 31) - 1, 1 << 31, (1 << 32) - 1,
    i64::MAX, i64::MIN,
];
const EDGES_SHAPE: Shape = &[35, 33];

fn of_any_size(rng: &mut Rng, largest_power: i32) -> f64 {
    let reach = pick(rng, &[1, 1, 4, largest_power]);
    Operand::bell(rng) * 2f64.powi(rng.i32(-reach..=reach))
}

/// Floats or integers by `dtype`, from a function that gives whole numbers.
fn whole(dtype: DType, shape: Shape, value: impl Fn(&mut Rng) -> i64 + 'static) -> Operand {
    match dtype.is_float() {
        true => Operand::reals(dtype, shape, move |_, rng| value(rng) as f64),
        false => Operand::integers(dtype, shape, move |_, rng| value(rng)),
    }
}

impl Input {
    fn operand(self, types: Types) -> Operand {
        match self {
            Self::Any(_) | Self::Around(..) | Self::Factors(_) | Self::Weight(..) => {
                self.elements(types)
            }
            _ => self.elements(types).with_slope(Slope::Kinked),
        }
    }

    fn elements(self, Types { main, other }: Types) -> Operand {
        let is_float = main.is_float();
        match self {
            Self::Any(shape) => Operand::random(main, shape),
            Self::Around(shape, mean, deviation) => Operand::spread(main, shape, mean, deviation),
            Self::Edges(axis) if is_float => {
                Operand::reals(main, EDGES_SHAPE, move |index, rng| {
                    SPECIAL_REALS.get(index[axis]).copied().unwrap_or_else(|| of_any_size(rng, 30))
                })
            }
            Self::Edges(axis) => Operand::integers(main, EDGES_SHAPE, move |index, rng| {
                SPECIAL_INTEGERS.get(index[axis]).copied().unwrap_or(rng.i64(..) >> rng.u32(..64))
            }),
            Self::Angles => Operand::reals(main, &[1027], |index, rng| {
                SPECIAL_REALS[..15].get(index[0]).copied().unwrap_or_else(|| of_any_size(rng, 18))
            }),
            Self::Ties(shape) if is_float => {
                Operand::reals(main, shape, |_, rng| match rng.u8(..) {
                    0 => f64::NAN,
                    1..16 => pick(rng, &SPECIAL_REALS[..6]),
                    _ => f64::from(rng.i8(..) >> 2) / 4.0,
                })
            }
            Self::Ties(shape) => whole(main, shape, |rng| pick(rng, &SPECIAL_INTEGERS)),
            Self::Whole(shape, least, most) => whole(main, shape, move |rng| rng.i64(least..=most)),
            Self::Factors(shape) if is_float => Operand::reals(main, shape, |_, rng| {
                (0.05 * Operand::bell(rng)).exp() * pick(rng, &[1.0, -1.0])
            }),
            Self::Factors(shape) => whole(main, shape, |rng| rng.i64(..) | 1),
            Self::Rare(shape, odds) => whole(main, shape, move |rng| {
                i64::from((rng.i32(0..odds.abs()) == 0) == (odds > 0))
            }),
            Self::Weight(shape, mean, deviation) => {
                Operand::spread(other, shape, mean, deviation).constant()
            }
            Self::Ids(shape, length) => whole(other, shape, move |rng| match rng.u8(..16) {
                0 => pick(rng, &[length, -length - 1, i64::MIN, (1 << 32) + 1, (1 << 31) - 1]),
                1..4 => rng.i64(-length..=0),
                _ => rng.i64(0..length.max(1)),
            }),
            Self::Targets(shape, classes) => {
                whole(
                    DType::I32,
                    shape,
                    move |rng| if rng.u8(..5) == 0 { -100 } else { rng.i64(0..classes) },
                )
            }
            Self::Truths(shape, odds) => {
                whole(DType::Bool, shape, move |rng| (rng.u32(..odds) == 0).into())
            }
            Self::Listed(shape, values) => {
                let at = move |index: &[usize]| {
                    values[index.iter().zip(shape).fold(0, |flat, (i, n)| flat * n + i)
                        % values.len()]
                };
                match is_float {
                    true => Operand::reals(main, shape, move |index, _| at(index)),
                    false => Operand::integers(main, shape, move |index, _| at(index) as i64),
                }
            }
        }
    }
}

pub fn pose(On(inputs, formula): On, types: Types) -> Problem {
    Problem::new(Vec::from_iter(inputs.iter().map(|input| input.operand(types))), formula())
}

/// The cases of a table of several ops. Each part is some rows, and the dtypes that their ops take.
pub fn family(name: &'static str, parts: &[(&[Types], &[Row<On>])]) -> Vec<Case> {
    let table = |&(types, rows)| Table { name, is_fusion: false, types, rows, random: None, pose };
    Table::cases_of_all(&Vec::from_iter(parts.iter().map(table)))
}

/// A row's inputs, and a [`formula!`](crate::table::formula) of them.
macro_rules! on {
    ($($input:expr),+ => |$nn:tt, $x:ident| $body:expr) => {
        $crate::ops::inputs::On(&[$($input),+], || $crate::table::formula!(|$nn, $x| $body))
    };
    ($($input:expr),+ => |$x:ident| $body:expr) => {
        on!($($input),+ => |_, $x| $body)
    };
}
pub(super) use on;
