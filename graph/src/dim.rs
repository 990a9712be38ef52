//! Lengths that may be symbolic, and the types that are made of them.
//!
//! A symbolic length has the number that it has in the example that is traced, and ops are checked
//! against that. It also has a fingerprint: its value modulo a large prime, with a random number for
//! each symbol. So two polynomials in the symbols are equal if their fingerprints are, and
//! `6 * n / (2 * n)` is known to be the fixed length 3, with no algebra.

use std::fmt;
use std::hash::BuildHasher;
use std::ops::{Add, Mul, Sub};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use heapwise_backend::{DType, Dims};
use smallvec::SmallVec;

const PRIME: u64 = (1 << 61) - 1;

/// The length of an axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim {
    value: usize,
    /// 0 for a fixed length.
    fingerprint: u64,
}

pub type Shape = SmallVec<[Dim; 4]>;

/// A function of two lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// Rounds down.
    Divide,
    /// A division that is meant to leave nothing over, as that which finds the free axis of a reshape.
    DivideExactly,
    Min,
}

impl Arithmetic {
    /// `None` if the result is negative, too large or undefined.
    pub fn of(self, a: usize, b: usize) -> Option<usize> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide | Self::DivideExactly => a.checked_div(b),
            Self::Min => Some(a.min(b)),
        }
    }
}

fn product(a: u64, b: u64) -> u64 {
    (u128::from(a) * u128::from(b) % u128::from(PRIME)) as u64
}

/// By Fermat's little theorem.
fn inverse(a: u64) -> u64 {
    let square_and_multiply = |power, bit: u32| {
        product(product(power, power), if (PRIME - 2) >> bit & 1 == 1 { a } else { 1 })
    };
    (0..61).rev().fold(1, square_and_multiply)
}

/// A fingerprint that follows from nothing but `seed`.
fn opaque(seed: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(seed) % (PRIME - 1) + 1
}

impl Dim {
    pub const ONE: Self = Self::fixed(1);

    pub const fn fixed(value: usize) -> Self {
        Self { value, fingerprint: 0 }
    }

    /// A new symbol, which is `example` while it is traced.
    pub fn symbol(example: usize) -> Self {
        static SYMBOLS: AtomicU64 = AtomicU64::new(0);
        Self { value: example, fingerprint: opaque(SYMBOLS.fetch_add(1, Relaxed)) }
    }

    /// The length, or that of the example.
    pub fn get(self) -> usize {
        self.value
    }

    /// What tells a symbolic length from the others.
    pub fn fingerprint(self) -> Option<u64> {
        (self.fingerprint != 0).then_some(self.fingerprint)
    }

    pub fn is_symbolic(self) -> bool {
        self.fingerprint != 0
    }

    fn residue(self) -> u64 {
        self.fingerprint().unwrap_or(self.value as u64 % PRIME)
    }

    /// A result that is too large saturates, and any other that is undefined is 0.
    pub fn apply(self, op: Arithmetic, other: Self) -> Self {
        let grows = matches!(op, Arithmetic::Add | Arithmetic::Multiply);
        let value = op.of(self.value, other.value).unwrap_or(if grows { usize::MAX } else { 0 });
        if !self.is_symbolic() && !other.is_symbolic() {
            return Self::fixed(value);
        }
        let (a, b, plain) = (self.residue(), other.residue(), Self::fixed(value).residue());
        let residue = match op {
            Arithmetic::Add => (a + b) % PRIME,
            Arithmetic::Subtract => (a + PRIME - b) % PRIME,
            Arithmetic::Multiply => product(a, b),
            Arithmetic::DivideExactly => product(a, inverse(b)),
            Arithmetic::Divide if b == 1 => a,
            Arithmetic::Divide if product(plain, b) == a => plain,
            Arithmetic::Min if a == b => a,
            Arithmetic::Min if a == 0 || b == 0 => 0,
            Arithmetic::Divide | Arithmetic::Min => opaque((op, a, b)),
        };
        Self { value, fingerprint: if residue == plain { 0 } else { residue } }
    }

    pub fn min(self, other: Self) -> Self {
        self.apply(Arithmetic::Min, other)
    }

    /// `self - other`, or 0 where that would be negative.
    pub fn saturating_sub(self, other: Self) -> Self {
        self - self.min(other)
    }

    pub fn div_floor(self, divisor: usize) -> Self {
        self.apply(Arithmetic::Divide, divisor.into())
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Self {
        Self::fixed(value)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<Other: Into<Self>> $trait<Other> for Dim {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.apply(Arithmetic::$op, other.into())
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply);

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

/// What is known of a value before it is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

pub type Types = SmallVec<[Type; 1]>;

impl Type {
    pub fn new(dtype: DType, shape: &[Dim]) -> Self {
        Self { dtype, shape: Shape::from_slice(shape) }
    }

    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.iter().copied().map(Dim::fixed).collect() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The shape, or that of the example.
    pub fn lengths(&self) -> Dims {
        lengths(&self.shape)
    }

    /// The number of elements, or that of the example.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, dim| count.saturating_mul(dim.get()))
    }
}

pub(crate) fn lengths(shape: &[Dim]) -> Dims {
    shape.iter().map(|dim| dim.get()).collect()
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_polynomials_are_equal_lengths() {
        let (n, m) = (Dim::symbol(5), Dim::symbol(5));
        assert_eq!((n + 1) * (m + 2), n * m + n * 2 + m + 2);
        assert_eq!((n + 3) - n, Dim::fixed(3));
        assert_eq!((n * 384).apply(Arithmetic::Divide, n * 12), Dim::fixed(32));
        assert_eq!((n * m * 4).apply(Arithmetic::DivideExactly, m * 4), n);
        assert_ne!(n, m);
    }

    #[test]
    fn what_only_the_example_makes_constant_stays_symbolic() {
        let n = Dim::symbol(5);
        for dim in [n.div_floor(64), n.min(Dim::ONE), n - 5, n.saturating_sub(9.into())] {
            assert!(dim.is_symbolic(), "{dim:?}");
        }
    }
}
