//! The relatives of the error function.

use std::f32::consts::FRAC_2_SQRT_PI;

use super::ExprRef;

/// `erfinv(x) / x` in `w - 2.5` for `w = -log(1 - x²)` up to 5, and in `√w - 3` from there to the last
/// f32. They interpolate at Chebyshev's points, to within 3e-8, in the variables that Giles chose.
#[rustfmt::skip]
const ERFINV: [[f32; 10]; 2] = [
    [-8.931_926e-9, 2.333_596_8e-8, 4.681_313_6e-7, -3.463_985_2e-6, -4.972_42e-6, 2.183_493_9e-4, -1.252_726_4e-3,
        -4.177_393e-3, 0.246_640_28, 1.501_409_4],
    [1.292_417_6e-4, -3.199_266_8e-4, -7.604_79e-5, 1.497_222_5e-3, -3.587_815_7e-3, 5.682_678_4e-3, -7.639_139e-3,
        9.445_744e-3, 1.001_675, 2.832_976_8],
];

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
        let w = -((self.number(1.0) - self) * (self + 1.0)).log();
        let (near, far) = ((w - 2.5).polynomial(ERFINV[0]), (w.sqrt() - 3.0).polynomial(ERFINV[1]));
        self * near.unless(w.greater(5.0), far).unless(self.abs().equals(1.0), f32::INFINITY)
    }
}
