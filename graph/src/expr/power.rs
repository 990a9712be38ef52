//! `x^y` for floats, as `2^(y log2 x)` in 64-bit fixed point.
//!
//! The exponent needs some ten bits more than an f32 has. Sums of floats cannot give them, since a
//! shader compiler may reorder those. With integers the result is within 2^-26 before it is rounded,
//! so one that an f32 can hold is exact. "Qn" is an integer that counts units of 2^-n.

use std::f32::consts::FRAC_1_SQRT_2;

use heapwise_backend::Function;
use heapwise_backend::Scalar::{F32, I32, I64, U32};

use super::ExprRef;

/// `log2(1 + f) / f` within 2^-38 for 1 + f from √½ to √2, by Chebyshev interpolation, the highest
/// power first. The terms that are small enough are floats, and the others Q38.
const LOG_TAIL: [f32; 6] =
    [-0.068_063_97, 0.131_139_37, -0.134_79, 0.130_628_62, -0.142_523_21, 0.160_182_27];
#[rustfmt::skip]
const LOG_HEAD: [i64; 8] = [
    -49_596_963_132, 56_654_726_939, -66_093_465_349, 79_312_931_052,
    -99_141_256_424, 132_188_331_646, -198_282_496_571, 396_564_993_197,
];

/// `2^r` within 2^-32 for r from -½ to ½, likewise, with Q31.
const EXP_TAIL: [f32; 5] =
    [1.529_779_7e-5, 1.546_145_6e-4, 1.333_350_1e-3, 9.618_057e-3, 5.550_411e-2];
const EXP_HEAD: [i64; 3] = [515_882_500, 1_488_522_236, 1 << 31];

const INFINITY_BITS: i64 = 0x7f80_0000;

fn two_to(power: i32) -> f32 {
    2f32.powi(power)
}

impl ExprRef<'_> {
    /// The base 2 logarithm of a positive, finite float, in Q55.
    fn fixed_log2(self) -> Self {
        // A subnormal's bits are a whole number, which converts to a normal float.
        let is_subnormal = self.bits(I32).less(1 << 23);
        let bits = self.unless(is_subnormal, self.bits(I32).cast(F32)).bits(I32);
        let power = (bits - i64::from(FRAC_1_SQRT_2.to_bits())) >> 23;
        let fraction = (bits - (power << 23)).bits(F32) - 1.0;
        let fixed = (fraction * two_to(24)).cast(I32).cast(I64);
        let tail = (fraction.polynomial(LOG_TAIL) * two_to(32)).cast(I32).cast(I64) << 6;
        let ratio = LOG_HEAD.into_iter().fold(tail, |sum, next| ((sum * fixed) >> 24) + next);
        (power.unless(is_subnormal, power - 149).cast(I64) << 55) + ((ratio * fixed) >> 7)
    }

    /// The float nearest to 2 to the power of this Q55, which is from -152 to 130.
    fn fixed_exp2(self) -> Self {
        let whole = (self + (1 << 54)) >> 55;
        let rest = (self - (whole << 55)) >> 24;
        let tail = (rest.cast(I32).cast(F32) * two_to(-31)).polynomial(EXP_TAIL) * two_to(31);
        let tail = tail.cast(I32).cast(I64);
        let grown =
            EXP_HEAD.into_iter().fold(tail, |sum, next| ((sum * rest) >> 31) + next).cast(U32);
        // From here on it is Q30, from 1 to 2, and rounded by hand, since a GPU may truncate.
        let is_small = grown.less(1 << 31);
        let mantissa = (grown >> 1).unless(is_small, grown);
        let field = whole.cast(I32) + 126 - is_small.cast(I32);
        let dropped = ((-field).maximum(0).minimum(25) + 6).cast(U32);
        let rounded = ((mantissa >> dropped) + 1) >> 1;
        let bits = (field.maximum(0).cast(U32) << 23) + rounded;
        bits.unless(bits.greater(INFINITY_BITS), INFINITY_BITS).bits(F32)
    }

    /// A positive, finite float to any power but NaN.
    fn positive_power(self, exponent: Self) -> Self {
        let log = self.fixed_log2();
        let rough = log.cast(F32);
        // The exponent as a whole number, 16 bits of fraction, and a rest, each of which is exact.
        let truncated = |x: Self| x.abs().floor().copy_sign(x);
        let whole = truncated(exponent);
        let scaled = (exponent - whole) * two_to(16);
        let (fraction, rest) = (truncated(scaled), scaled - truncated(scaled));
        let product = whole.cast(I64) * log
            + fraction.cast(I32).cast(I64) * (log >> 16)
            + (rest * two_to(-16) * rough).cast(I64);
        let estimate = exponent.maximum(-two_to(40)).minimum(two_to(40)) * (rough * two_to(-55));
        product
            .fixed_exp2()
            .unless(estimate.greater(129.0), f32::INFINITY)
            .unless(estimate.less(-151.0), 0.0)
    }

    pub fn float_power(self, exponent: Self) -> Self {
        let base = self.abs();
        let is_whole = exponent.floor().equals(exponent) | exponent.is_infinite();
        let is_odd =
            is_whole & exponent.abs().less(two_to(24)) & !(exponent.cast(I32) & 1).equals(0);
        let (is_zero, is_inverse) = (base.bits(U32).equals(0), exponent.less(0.0));
        let extreme = self.number(0.0).unless(is_zero.equals(is_inverse), f32::INFINITY);
        let size = base.positive_power(exponent).unless(is_zero | base.is_infinite(), extreme);
        let has_no_root = self.sign_bit() & !is_zero & self.is_finite() & !is_whole;
        let is_nan = has_no_root | self.is_nan() | exponent.is_nan();
        let is_one = self.bits(U32).equals(0x3f80_0000) | exponent.abs().bits(U32).equals(0);
        let signed = size.unless(self.sign_bit() & is_odd, -size);
        signed.unless(is_nan, f32::NAN).unless(is_one, 1.0).named(Function::Pow, [self, exponent])
    }
}
