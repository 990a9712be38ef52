//! The Fourier transform, as Cooley and Tukey's with radices that are large enough for a matmul.

use std::f64::consts::TAU;

use heapwise_graph::check;

use super::specialized;
use crate::runtime::OpContext;
use crate::{DType, Device, Result, Tensor};

/// A transform up to this length is one matmul.
const MAX_RADIX: usize = 32;

impl Tensor {
    /// The discrete Fourier transform along an axis, of complex numbers whose real and imaginary parts are
    /// a last axis of 2. Neither direction is scaled. It takes n log n for any length, and computes in f32.
    #[doc(alias = "fft")]
    pub fn dft(&self, axis: isize, is_inverse: bool) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("dft", &operands)?;
        context.check(check::floats(&[&self.ty()]))?;
        let axis = context.axis(self.rank(), axis)?;
        context.require(
            axis + 1 < self.rank() && self.shape()[self.rank() - 1] == 2,
            "the last axis must be a real and an imaginary part, and the transform along another",
        )?;
        let (axis, length) = (axis as isize, specialized(self.shape()[axis]));
        context.require(length <= 1 << 30, "the axis may have a length of at most 2^30")?;
        if self.is_empty() {
            return Ok(self.clone());
        }
        let moved = self.astype(DType::F32)?.transpose(axis, -2)?;
        let lines = moved.reshape(&[specialized(self.len()) / length / 2, length, 2])?;
        let plan = Transform { device: self.device(), turn: if is_inverse { TAU } else { -TAU } };
        plan.of(&lines)?.reshape(moved.shape())?.transpose(axis, -2)?.astype(self.dtype())
    }
}

#[derive(Clone, Copy)]
struct Transform<'a> {
    device: &'a Device,
    /// The angle of a whole turn, in its direction.
    turn: f64,
}

/// A complex product, in which the second side is a real and an imaginary part.
fn times(pairs: &Tensor, [real, imaginary]: &[Tensor; 2]) -> Result<Tensor> {
    let [a, b] = parts(pairs)?;
    let first = a.multiply(real)?.subtract(b.multiply(imaginary)?)?;
    Tensor::stack(&[first, a.multiply(imaginary)?.add(b.multiply(real)?)?], -1)
}

fn parts(pairs: &Tensor) -> Result<[Tensor; 2]> {
    Ok(super::pair(pairs.unstack(-1)?).into())
}

impl Transform<'_> {
    fn range(self, count: usize) -> Result<Tensor> {
        Tensor::arange(self.device, DType::I64, 0, count as i64, 1)
    }

    /// The root of unity of order `n` to some powers, which are reduced exactly to within half a turn.
    fn roots(self, powers: &Tensor, n: usize) -> Result<[Tensor; 2]> {
        let half = (n / 2) as i64;
        let reduced = powers.add(half)?.remainder(n as i64)?.subtract(half)?;
        let angles = reduced.astype(DType::F32)?.multiply(self.turn / n as f64)?;
        // An f32 misses π, so the roots on the axes would have a part that is not quite 0.
        let is_part = |parts: i64| reduced.abs()?.multiply(parts)?.equal(n as i64);
        Ok([is_part(4)?.r#where(0, angles.cos()?)?, is_part(2)?.r#where(0, angles.sin()?)?])
    }

    /// The roots for the product of each index of two axes.
    fn twiddles(self, [rows, columns]: [usize; 2], n: usize) -> Result<[Tensor; 2]> {
        self.roots(&self.range(rows)?.expand_dims(1)?.multiply(self.range(columns)?)?, n)
    }

    /// Of `[lines, n, 2]`.
    fn of(self, x: &Tensor) -> Result<Tensor> {
        let (lines, n) = (x.shape()[0], x.shape()[1]);
        if n <= MAX_RADIX {
            let [cos, sin] = self.twiddles([n, n], n)?;
            let rows =
                [Tensor::stack(&[&cos, &sin], -1)?, Tensor::stack(&[&sin.negative()?, &cos], -1)?];
            let matrix = Tensor::stack(&rows, 1)?.reshape(&[2 * n, 2 * n])?;
            return x.reshape(&[lines, 2 * n])?.matmul(&matrix)?.reshape(x.shape());
        }
        let Some(radix) = (2..=MAX_RADIX).rev().find(|&radix| n.is_multiple_of(radix)) else {
            return self.by_convolution(x);
        };
        let rest = n / radix;
        let along_outer = |x: &Tensor, [outer, inner]: [usize; 2]| {
            let swapped = x.reshape(&[lines, outer, inner, 2])?.transpose(1, 2)?;
            self.of(&swapped.reshape(&[lines * inner, outer, 2])?)?.reshape(swapped.shape())
        };
        let turned = times(&along_outer(x, [radix, rest])?, &self.twiddles([rest, radix], n)?)?;
        along_outer(&turned, [rest, radix])?.transpose(1, 2)?.reshape(x.shape())
    }

    /// Bluestein's way, for a length with no small factor: a convolution with a chirp.
    fn by_convolution(self, x: &Tensor) -> Result<Tensor> {
        let (n, back) = (x.shape()[1], Self { turn: -self.turn, ..self });
        let (size, squares) = ((2 * n).next_power_of_two(), self.range(n)?.square()?);
        let chirp = self.roots(&squares, 2 * n)?;
        let half = Tensor::stack(&back.roots(&squares, 2 * n)?, -1)?;
        let sides =
            [half.pad(&[[0, size + 1 - 2 * n], [0, 0]], 0)?, half.narrow(0, 1, n - 1)?.flip(0)?];
        let filter = self.of(&Tensor::concat(&sides, 0)?.expand_dims(0)?)?.divide(size as f64)?;
        let spectrum = self.of(&times(x, &chirp)?.pad(&[[0, size - n], [0, 0]], 0)?)?;
        times(&back.of(&times(&spectrum, &parts(&filter)?)?)?.narrow(1, 0, n)?, &chirp)
    }
}
