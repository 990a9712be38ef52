//! Reductions and running totals.

use std::cmp::Ordering::{self, Greater, Less};
use std::ops::RangeFull;

use heapwise_core::DType::{self, Bool, I64};

use super::{Array, Estimate, Number, Result, noise};

pub trait Axes {
    fn names(&self, axis: usize, rank: usize) -> bool;
}

impl Axes for isize {
    fn names(&self, axis: usize, rank: usize) -> bool {
        self.rem_euclid(rank as isize) == axis as isize
    }
}

impl<const N: usize> Axes for [isize; N] {
    fn names(&self, axis: usize, rank: usize) -> bool {
        self.iter().any(|listed| listed.names(axis, rank))
    }
}

impl Axes for RangeFull {
    fn names(&self, _: usize, _: usize) -> bool {
        true
    }
}

pub(super) fn reals(numbers: &[Number]) -> Vec<Estimate> {
    numbers.iter().map(|number| number.real()).collect()
}

pub(super) fn extreme(numbers: &[Number], end: Ordering) -> Number {
    numbers[1..].iter().fold(numbers[0], |best, &number| best.extreme(number, end))
}

/// The first NaN, or the first that lies furthest towards `end`.
fn first_extreme(numbers: &[Number], end: Ordering) -> Number {
    let best = extreme(numbers, end);
    let wins = |number: &Number| number.is_nan() || number.compare(best) == Some(Ordering::Equal);
    Number::Integer(numbers.iter().position(wins).expect("one is the best") as i64)
}

/// The total of no numbers, of the first, of the first two, and so on.
fn running_sums(numbers: &[Number], dtype: DType) -> Vec<Number> {
    let (mut total, mut squares, mut whole) = (Estimate::exact(0.0), 0.0, 0i64);
    let sums = numbers.iter().enumerate().map(|(count, &number)| {
        let Number::Real(term) = number else {
            whole = whole.wrapping_add(number.integer());
            return Number::Integer(whole);
        };
        (total, squares) = (total + term, squares + term.value * term.value);
        let size = (squares + total.value * total.value).sqrt();
        Number::Real(total.blur_by(noise::sum(count + 1, DType::F32) * size + noise::FLUSH))
    });
    [Number::zero(dtype)].into_iter().chain(sums).collect()
}

fn running_products(numbers: &[Number], dtype: DType) -> Vec<Number> {
    let one =
        if dtype.is_float() { Number::Real(Estimate::exact(1.0)) } else { Number::Integer(1) };
    let products = numbers.iter().scan(one, |product, &number| {
        *product = match number {
            Number::Real(factor) => Number::Real((product.real() * factor).blur(noise::ARITHMETIC)),
            _ => Number::Integer(product.integer().wrapping_mul(number.integer())),
        };
        Some(*product)
    });
    [one].into_iter().chain(products).collect()
}

impl Array {
    fn reduce(
        &self,
        (axes, keepdims): (impl Axes, bool),
        dtype: DType,
        combine: impl Fn(&[Number]) -> Number,
    ) -> Result<Self> {
        let (rank, length) = (self.shape().len(), |&axis: &usize| self.shape()[axis]);
        let (reduced, kept): (Vec<_>, Vec<_>) = (0..rank).partition(|&axis| axes.names(axis, rank));
        let order = Vec::from_iter(kept.iter().chain(&reduced).map(|&axis| axis as isize));
        let matrix = [&kept, &reduced].map(|axes| axes.iter().map(length).product());
        let rows = self.each(self.dtype(), |x| x)?.permute_dims(&order)?.reshape(&matrix)?;
        let shape = (0..rank).filter_map(|axis| match kept.contains(&axis) {
            true => Some(length(&axis)),
            false => keepdims.then_some(1),
        });
        rows.map_lines(1, (dtype, 1), |row| vec![combine(row)])?.reshape(&Vec::from_iter(shape))
    }

    fn reduce_reals(
        &self,
        over: (impl Axes, bool),
        combine: impl Fn(&[Estimate]) -> Estimate,
    ) -> Result<Self> {
        self.reduce(over, self.dtype(), |row| Number::Real(combine(&reals(row))))
    }

    fn total_dtype(&self) -> DType {
        if self.dtype().is_float() { self.dtype() } else { I64 }
    }

    pub fn sum(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        let dtype = self.total_dtype();
        self.reduce((axes, keepdims), dtype, |row| running_sums(row, dtype)[row.len()])
    }

    pub fn prod(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        let dtype = self.total_dtype();
        self.reduce((axes, keepdims), dtype, |row| running_products(row, dtype)[row.len()])
    }

    fn running(&self, axis: isize, totals: fn(&[Number], DType) -> Vec<Number>) -> Result<Self> {
        let (dtype, length) = (self.total_dtype(), self.shape()[self.axis(axis)]);
        self.each(self.dtype(), |x| x)?
            .map_lines(axis, (dtype, length), |line| totals(line, dtype).split_off(1))
    }

    pub fn cumulative_sum(&self, axis: isize) -> Result<Self> {
        self.running(axis, running_sums)
    }

    pub fn cumulative_prod(&self, axis: isize) -> Result<Self> {
        self.running(axis, running_products)
    }

    pub fn mean(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduce_reals((axes, keepdims), Estimate::mean)
    }

    pub fn var(&self, axes: impl Axes, correction: f64, keepdims: bool) -> Result<Self> {
        self.reduce_reals((axes, keepdims), |row| {
            Estimate::spread(row, row.len() as f64 - correction)
        })
    }

    pub fn std(&self, axes: impl Axes, correction: f64, keepdims: bool) -> Result<Self> {
        self.reduce_reals((axes, keepdims), |row| {
            Estimate::spread(row, row.len() as f64 - correction).sqrt()
        })
    }

    pub fn vector_norm(&self, axes: impl Axes, ord: f32, keepdims: bool) -> Result<Self> {
        if ord.is_infinite() {
            return self.abs()?.max(axes, keepdims);
        }
        let power =
            |x: Estimate, exponent: f64| x.apply(|x| x.abs().powf(exponent), 2.0 * noise::FUNCTION);
        self.reduce_reals((axes, keepdims), |row| {
            let powers = Vec::from_iter(row.iter().map(|&x| power(x, ord.into())));
            power(Estimate::sum(&powers), f64::from(ord).recip())
        })
    }

    pub fn max(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduce((axes, keepdims), self.dtype(), |row| extreme(row, Greater))
    }

    pub fn min(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduce((axes, keepdims), self.dtype(), |row| extreme(row, Less))
    }

    pub fn argmax(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduce((axes, keepdims), I64, |row| first_extreme(row, Greater))
    }

    pub fn argmin(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduce((axes, keepdims), I64, |row| first_extreme(row, Less))
    }

    pub fn any(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduce((axes, keepdims), Bool, |row| Number::truth(row.iter().any(|x| !x.is_zero())))
    }

    pub fn all(&self, axes: impl Axes, keepdims: bool) -> Result<Self> {
        self.reduce((axes, keepdims), Bool, |row| Number::truth(row.iter().all(|x| !x.is_zero())))
    }
}
