//! Tensors that are computed from numbers alone.

use heapwise_backend::{DType, Scalar};

use crate::autodiff::Backward;
use crate::check::{self, Checked, DTypeClass};
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Shape, Type, Types, Views};

/// What a [`Create`] computes from its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pattern {
    /// One number everywhere.
    Full,
    /// Ones on the diagonal that is so far above the main one.
    Eye,
    /// From a start, by a step.
    Arange,
    /// From a start to a stop, by a step.
    Linspace,
    /// Zeros in q8_0, for a KV cache.
    PackedZeros,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Create {
    pub pattern: Pattern,
    pub dtype: DType,
    pub shape: Shape,
}

impl Op for Create {
    fn name(&self) -> &'static str {
        match self.pattern {
            Pattern::Full | Pattern::PackedZeros => "full",
            Pattern::Eye => "eye",
            Pattern::Arange => "arange",
            Pattern::Linspace => "linspace",
        }
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        self.shape.iter_mut().collect()
    }

    fn check(&self, _: &[&Type]) -> Checked<Types> {
        let (class, counted) = match self.pattern {
            Pattern::PackedZeros => {
                check::packed_rows(self.dtype, &self.shape)?;
                return check::one(self.dtype, &self.shape);
            }
            Pattern::Full => (DTypeClass::Any, None),
            Pattern::Eye => (DTypeClass::Any, Some("a length")),
            Pattern::Arange => (DTypeClass::Numbers, Some("the number of elements")),
            Pattern::Linspace => (DTypeClass::Floats, Some("`count`")),
        };
        class.check(self.dtype)?;
        check::plain(self.dtype)?;
        if let Some(name) = counted {
            self.shape.iter().try_for_each(|&length| check::countable(name, length))?;
        }
        check::one(self.dtype, &self.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (scalar, shape) = (Scalar::from(self.dtype), operands.shape());
        if self.pattern == Pattern::PackedZeros {
            return [steps.packed_zeros(&shape)].into();
        }
        let out = steps.compute(self.dtype, &shape, |f| {
            let number = |place: usize| f.constant(scalar, operands.numbers[place]);
            match self.pattern {
                Pattern::Full | Pattern::PackedZeros => number(0),
                Pattern::Eye => f.diagonal().equals(f.constant(Scalar::I64, operands.numbers[0])),
                Pattern::Arange => f.index(0).cast(scalar) * number(1) + number(0),
                Pattern::Linspace => {
                    // Each is measured from the nearer end, so both ends are exact.
                    let last = f.word(shape[0].saturating_sub(1).max(1) as u32);
                    let (before, after) = (f.index(0), last - f.index(0));
                    let rising = number(0) + before.cast(scalar) * number(2);
                    let falling = number(1) - after.cast(scalar) * number(2);
                    rising.unless(after.less(before), falling)
                }
            }
        });
        [out].into()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}
