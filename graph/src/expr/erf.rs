//! The relatives of the error function.

use std::f32::consts::{FRAC_2_PI, FRAC_2_SQRT_PI};

use super::ExprRef;

/// The constant of Winitzki's approximation, which gives `erfinv` to three digits.
const WINITZKI: f32 = 0.147;

impl ExprRef<'_> {
    pub fn erfc(self) -> Self {
        let tail = self.erfc_of_size();
        tail.unless(self.less(0.0), self.number(2.0) - tail)
    }

    pub fn erfcx(self) -> Self {
        let size = self.abs();
        let square = (size * size).reciprocal();
        let far =
            square.polynomial([6.5625, -1.875, 0.75, -0.5, 1.0]) * (FRAC_2_SQRT_PI / 2.0) / size;
        let tail = self.erfcx_of_size().unless(size.greater(8.0), far);
        tail.unless(self.less(0.0), (self * self).exp() * 2.0 - tail)
    }

    pub fn erfinv(self) -> Self {
        let (size, rest) = (self.abs(), self.number(1.0) - self.abs());
        let logarithm = (rest * (size + 1.0)).log().minimum(0.0);
        let (shift, spread) = (logarithm * 0.5 + FRAC_2_PI / WINITZKI, logarithm / -WINITZKI);
        let guess = (spread / ((shift * shift + spread).sqrt() + shift)).sqrt();
        let halley = |y: Self| {
            let miss = (y.erf() - size).unless(size.greater(0.5), rest - y.erfc_of_size());
            let step = miss * (y * y).exp() / FRAC_2_SQRT_PI;
            y - step / (y * step + 1.0)
        };
        let root = halley(halley(guess.unless(size.less(0.0625), size / FRAC_2_SQRT_PI)));
        root.unless(size.equals(1.0), f32::INFINITY).copy_sign(self)
    }
}
