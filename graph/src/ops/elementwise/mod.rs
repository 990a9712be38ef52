//! Ops that compute each element from those at the same index. Their operands broadcast.

mod functions;

pub use functions::Function;
use heapwise_backend::{DType, View};

use crate::autodiff::Backward;
use crate::check::{self, Checked, DTypeClass};
use crate::expr::{ExprBuilder, ExprRef};
use crate::steps::Steps;
use crate::{Op, Operands, Shape, Type, Types, Views};

/// Which operands of an op are numbers. Those and the tensors each keep their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NumberPlaces(u8);

impl NumberPlaces {
    pub fn with(self, place: usize) -> Self {
        Self(self.0 | 1 << place)
    }

    /// The place of an operand among the numbers, or else among the tensors.
    pub fn find(self, place: usize) -> Result<usize, usize> {
        let numbers_before = (self.0 & ((1 << place) - 1)).count_ones() as usize;
        if self.0 >> place & 1 == 1 { Ok(numbers_before) } else { Err(place - numbers_before) }
    }

    fn load<'a>(
        self,
        f: &'a ExprBuilder,
        operands: &Operands<'_>,
        dtype: DType,
        place: usize,
    ) -> ExprRef<'a> {
        match self.find(place) {
            Ok(number) => f.constant(dtype.into(), operands.numbers[number]),
            Err(tensor) => f.load(&operands.inputs[tensor]),
        }
    }
}

fn common_shape(inputs: &[&Type]) -> Checked<Shape> {
    inputs.iter().try_fold(Shape::new(), |shape, input| check::broadcast(&shape, &input.shape))
}

/// A [`Function`] of operands that have one dtype. At least one is a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Elementwise {
    pub function: Function,
    pub numbers: NumberPlaces,
}

impl Op for Elementwise {
    fn name(&self) -> &'static str {
        self.function.name()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let dtype = inputs[0].dtype;
        self.function.takes().check(dtype)?;
        inputs.iter().try_for_each(|input| check::same_dtype(dtype, input.dtype))?;
        check::one(
            if self.function.is_test() { DType::Bool } else { dtype },
            &common_shape(inputs)?,
        )
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let dtype = operands.inputs[0].dtype;
        operands.compute(steps, |f| {
            self.function.expression(&|place| self.numbers.load(f, operands, dtype, place))
        })
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let operand = |place| match self.numbers.find(place) {
            Ok(number) => b.builder().full(DType::F32, &[], b.numbers[number]),
            Err(tensor) => b.inputs[tensor].f32(),
        };
        let operands = Vec::from_iter((0..self.function.arity()).map(operand));
        let shares = self.function.gradient(&operands, b.results[0].f32(), b.cotangent().f32());
        for (place, share) in shares.into_iter().enumerate() {
            let Err(tensor) = self.numbers.find(place) else { continue };
            require!(
                share.is_some() || !b.wants(tensor),
                "it has no gradient for operand {}; pass that through `stop_gradient`",
                place + 1
            );
            share.into_iter().for_each(|share| b.give(tensor, || share));
        }
        Ok(())
    }
}

/// The second operand where the first, a bool tensor, is true, and else the third.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Where {
    pub dtype: DType,
    pub numbers: NumberPlaces,
}

impl Op for Where {
    fn name(&self) -> &'static str {
        "where"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        DTypeClass::Bool.check(inputs[0].dtype)?;
        inputs[1..].iter().try_for_each(|input| check::same_dtype(self.dtype, input.dtype))?;
        check::one(self.dtype, &common_shape(inputs)?)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        operands.compute(steps, |f| {
            let [condition, yes, no] =
                [0, 1, 2].map(|at| self.numbers.load(f, operands, self.dtype, at));
            condition.select(yes, no)
        })
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (condition, g) = (b.inputs[0], b.cotangent());
        for (place, share) in [(1, g.only(condition)), (2, g.unless(condition, 0.0))] {
            self.numbers.find(place).err().into_iter().for_each(|tensor| b.give(tensor, || share));
        }
        Ok(())
    }
}

/// A copy in a dtype, which may be the operand's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cast(pub DType);

impl Op for Cast {
    fn name(&self) -> &'static str {
        "astype"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (Self(dtype), x) = (*self, inputs[0]);
        if dtype != x.dtype {
            check::plain(dtype)?;
            require!(
                !x.dtype.is_quantized() || dtype.is_float(),
                "quantised elements convert to f32, f16 or bf16"
            );
        }
        check::one(dtype, &x.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (Self(dtype), [x]) = (*self, operands.first());
        match x.dtype {
            packed if packed != dtype && packed.is_quantized() => [steps.decode(x, dtype)].into(),
            _ => operands.compute(steps, |f| f.load(x)),
        }
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent());
        Ok(())
    }
}

/// The function that a gate passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `x * sigmoid(x)`, as in SwiGLU.
    Silu,
    /// `x * sigmoid(1.5957691216 * (x + 0.044715 x³))`: GELU's tanh form, as in GeGLU.
    GeluTanh,
}

impl Activation {
    pub(super) fn function(self) -> Function {
        match self {
            Self::Silu => Function::Silu,
            Self::GeluTanh => Function::GeluTanh,
        }
    }
}

/// `activation(gate) * up`, rounded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gated(pub Activation);

impl Op for Gated {
    fn name(&self) -> &'static str {
        "gated"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::floats(inputs)?;
        check::same_dtype(inputs[0].dtype, inputs[1].dtype)?;
        check::one(inputs[0].dtype, &common_shape(inputs)?)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [gate, up]: [&View; 2] = operands.first();
        let function = self.0.function();
        operands.compute(steps, |f| function.expression(&|_| f.load(gate)) * f.load(up))
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.like(0, || b.inputs[0].f32().call(self.0.function(), &[]) * b.inputs[1].f32())
    }
}
