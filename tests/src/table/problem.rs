//! A row in given dtypes: its operands, and what to compute from them.

use heapwise_core::{Error, Tensor};

use super::Operand;
use crate::oracle::{self, Array};

type Function<T, E> = Box<dyn Fn(&[T], &mut [T]) -> Result<Vec<T>, E>>;

/// One function from inputs and state to outputs, in two instances. [`formula!`] makes it.
pub struct Formula {
    pub on_oracle: Function<Array, std::convert::Infallible>,
    pub on_engine: Function<Tensor, Error>,
}

/// Compiles `|nn, inputs| outputs` or `|nn, inputs, state| outputs` for the oracle and for the
/// engine, with `nn` naming the module of each, and `Values` and `Slice` its types. What the body captures must be `Copy`.
macro_rules! formula {
    (|$nn:tt, $inputs:ident| $body:expr) => {
        $crate::table::formula!(|$nn, $inputs, _state| $body)
    };
    (|$nn:tt, $inputs:ident, $state:ident| $body:expr) => {
        $crate::table::Formula {
            on_oracle: Box::new(move |$inputs, $state| {
                #[allow(unused_imports)]
                use $crate::oracle::{Array as Values, Slice, nn as $nn};
                Ok(Vec::from($body))
            }),
            on_engine: Box::new(move |$inputs, $state| {
                #[allow(unused_imports)]
                use heapwise_core::{Slice, Tensor as Values, nn as $nn};
                Ok(Vec::from($body))
            }),
        }
    };
}
pub(crate) use formula;

pub struct Problem {
    pub inputs: Vec<Operand>,
    pub state: Vec<Operand>,
    /// How often the formula runs, with fresh inputs and the state that the last step left.
    pub steps: usize,
    /// A limit on buffers that holds in every mode.
    pub max_buffer: Option<u64>,
    pub formula: Formula,
}

impl Problem {
    pub fn new(inputs: impl Into<Vec<Operand>>, formula: Formula) -> Self {
        Self { inputs: inputs.into(), state: Vec::new(), steps: 1, max_buffer: None, formula }
    }

    pub fn with_state(self, state: impl Into<Vec<Operand>>, steps: usize) -> Self {
        Self { state: state.into(), steps, ..self }
    }

    pub fn largest_operand_bytes(&self) -> usize {
        self.inputs.iter().chain(&self.state).map(Operand::bytes).max().unwrap_or(0)
    }

    /// The right outputs of one step, which also updates `state`.
    pub fn solve(&self, inputs: &[Array], state: &mut [Array]) -> Vec<Array> {
        let Ok(outputs): oracle::Result<_> = (self.formula.on_oracle)(inputs, state);
        outputs
    }
}
