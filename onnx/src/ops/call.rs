//! One evaluation of a node: its inputs and attributes, read with checks.

use heapwise_core::{DType, Device, Literal, Tensor};

use super::fold;
use crate::DataType;
use crate::code::{Attribute, Node};
use crate::values::{Array, Held};

/// Why an op gave no result.
pub enum Stop {
    /// It needs the elements of the input at this place, which only the device has.
    Needs(usize),
    Invalid(String),
    Engine(Box<heapwise_core::Error>),
}

pub type Outcome<T = Tensor> = Result<T, Stop>;

impl From<heapwise_core::Error> for Stop {
    fn from(error: heapwise_core::Error) -> Self {
        Self::Engine(error.into())
    }
}

pub fn invalid(problem: impl ToString) -> Stop {
    Stop::Invalid(problem.to_string())
}

/// An axis that may count from the end.
pub fn axis_among(rank: usize, axis: i64) -> Outcome<usize> {
    index_among(rank, axis).ok_or_else(|| invalid(format!("there is no axis {axis} among {rank}")))
}

/// An index that may count from the end.
pub fn index_among(length: usize, index: i64) -> Option<usize> {
    let index = if index < 0 { index + length as i64 } else { index };
    usize::try_from(index).ok().filter(|&index| index < length)
}

/// A length or a count. The limit keeps sums and products of a few from overflowing.
pub fn size(number: i64) -> Outcome<usize> {
    require!(
        (0..=i32::MAX.into()).contains(&number),
        "{number} is not a length from 0 to 2^31 - 1"
    );
    Ok(number as usize)
}

pub fn sizes(numbers: &[i64]) -> Outcome<Vec<usize>> {
    numbers.iter().map(|&number| size(number)).collect()
}

/// The product of some lengths.
pub fn product(lengths: &[usize]) -> Outcome<usize> {
    crate::limits::volume(lengths).ok_or_else(|| invalid(format!("{lengths:?} is too large")))
}

/// The lengths of a tensor that must have so many axes.
pub fn dims<const N: usize>(tensor: &Tensor) -> Outcome<[usize; N]> {
    let shape = tensor.shape();
    shape.try_into().map_err(|_| invalid(format!("a tensor of {N} axes is needed, not {shape:?}")))
}

pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: &'a [Held],
    pub device: &'a Device,
}

/// Defines the reader of one type of attribute, which is `None` if the node does not have it.
macro_rules! attribute {
    ($name:ident, $variant:ident($value:pat) => $read:expr, $ty:ty, $what:literal) => {
        pub fn $name(&self, name: &str) -> Outcome<Option<$ty>> {
            match self.node.attribute(name) {
                None => Ok(None),
                Some(&Attribute::$variant($value)) => Ok(Some($read)),
                Some(_) => Err(invalid(format!("`{name}` must be {}", $what))),
            }
        }
    };
}

impl<'a> Call<'a> {
    pub fn new(node: &'a Node, inputs: &'a [Held], device: &'a Device) -> Self {
        Self { node, inputs, device }
    }

    /// Gives a value for each output that the node has.
    pub fn evaluate(&self) -> Outcome<Vec<Held>> {
        let results = match fold::fold(self)? {
            Some(folded) => folded,
            None => (self.node.op.run)(self)?,
        };
        let extra = (results.len()..self.node.outputs.len()).find(|&place| self.node.gives(place));
        extra.map_or(Ok(results), |place| Err(invalid(format!("it has no output {place}"))))
    }

    pub fn held(&self, place: usize) -> &'a Held {
        self.inputs.get(place).unwrap_or(&Held::Absent)
    }

    pub fn has(&self, place: usize) -> bool {
        !self.held(place).is_absent()
    }

    pub fn tensor(&self, place: usize) -> Outcome {
        match self.held(place) {
            Held::Tensor(tensor) => Ok(Tensor::clone(tensor)),
            Held::Known(array) => Ok(array.tensor(self.device)?),
            _ => Err(no_tensor(place)),
        }
    }

    pub fn optional(&self, place: usize) -> Outcome<Option<Tensor>> {
        self.has(place).then(|| self.tensor(place)).transpose()
    }

    pub fn tensors(&self) -> Outcome<Vec<Tensor>> {
        (0..self.inputs.len().max(1)).map(|place| self.tensor(place)).collect()
    }

    /// An input in f32, for an op whose steps would each round in 16 bits.
    pub fn wide(&self, place: usize) -> Outcome {
        cast(&self.tensor(place)?, DType::F32)
    }

    pub fn optional_wide(&self, place: usize) -> Outcome<Option<Tensor>> {
        self.has(place).then(|| self.wide(place)).transpose()
    }

    /// A result in the dtype of the first input.
    pub fn like_first(&self, result: &Tensor) -> Outcome {
        cast(result, self.dtype(0)?)
    }

    pub fn shape(&self, place: usize) -> Outcome<&'a [usize]> {
        match self.held(place) {
            Held::Tensor(tensor) => Ok(tensor.shape()),
            Held::Known(array) => Ok(array.shape()),
            _ => Err(no_tensor(place)),
        }
    }

    pub fn dtype(&self, place: usize) -> Outcome<DType> {
        match self.held(place) {
            Held::Tensor(tensor) => Ok(tensor.dtype()),
            Held::Known(array) => Ok(array.dtype()),
            _ => Err(no_tensor(place)),
        }
    }

    /// The elements of an input, if the host has them already.
    pub fn known(&self, place: usize) -> Option<&'a Array> {
        if let Held::Known(array) = self.held(place) { Some(array) } else { None }
    }

    /// The elements of an input. If only the device has them, the node is evaluated again once they
    /// have been read.
    pub fn read(&self, place: usize) -> Outcome<&'a Array> {
        match self.held(place) {
            Held::Known(array) => Ok(array),
            Held::Tensor(_) => Err(Stop::Needs(place)),
            _ => Err(no_tensor(place)),
        }
    }

    pub fn read_integers(&self, place: usize) -> Outcome<Option<Vec<i64>>> {
        self.has(place).then(|| Ok(self.read(place)?.integers())).transpose()
    }

    pub fn read_number(&self, place: usize) -> Outcome<Literal> {
        let number = self.read(place)?.number();
        number.ok_or_else(|| invalid(format!("input {place} must be one element")))
    }

    pub fn read_integer(&self, place: usize) -> Outcome<i64> {
        self.read_number(place)?;
        Ok(self.read(place)?.integers()[0])
    }

    pub fn read_integer_or(&self, place: usize, default: i64) -> Outcome<i64> {
        if self.has(place) { self.read_integer(place) } else { Ok(default) }
    }

    /// A list that is an attribute in early opsets, and an input in later ones.
    pub fn ints_or_input(&self, name: &str, place: usize) -> Outcome<Option<Vec<i64>>> {
        self.ints(name)?.map_or_else(|| self.read_integers(place), |own| Ok(Some(own.into())))
    }

    attribute!(maybe_int, Int(value) => value, i64, "an integer");
    attribute!(maybe_float, Float(value) => value, f32, "a float");
    attribute!(maybe_text, Text(ref value) => value, &'a str, "a string");
    attribute!(ints, Ints(ref value) => value, &'a [i64], "a list of integers");
    attribute!(floats, Floats(ref value) => value, &'a [f32], "a list of floats");
    attribute!(texts, Texts(ref value) => value, &'a [String], "a list of strings");

    pub fn int(&self, name: &str, default: i64) -> Outcome<i64> {
        Ok(self.maybe_int(name)?.unwrap_or(default))
    }

    pub fn float(&self, name: &str, default: f32) -> Outcome<f32> {
        Ok(self.maybe_float(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str, default: bool) -> Outcome<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// A string that must be one of some choices, of which the first is the default.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Outcome<&'static str> {
        let given = self.maybe_text(name)?.unwrap_or(choices[0]);
        let found = choices.iter().copied().find(|&choice| choice == given);
        found.ok_or_else(|| invalid(format!("`{name}` must be one of {choices:?}, not {given:?}")))
    }

    /// An integer that must be at least 1. With a default of 0, it must be given.
    pub fn count(&self, name: &str, default: i64) -> Outcome<usize> {
        let count = self.int(name, default)?;
        require!(count > 0, "`{name}` must be at least 1");
        size(count)
    }

    /// The attribute `axis`, among those of the first input.
    pub fn axis(&self, default: i64) -> Outcome<usize> {
        axis_among(self.shape(0)?.len(), self.int("axis", default)?)
    }

    /// The dtype that an attribute names, if it names one.
    pub fn named_dtype(&self, name: &str) -> Outcome<Option<DType>> {
        let named = self.maybe_int(name)?.filter(|&number| number != 0).map(DataType::of_attribute);
        named
            .map(|own| own.dtype().ok_or_else(|| invalid(format!("there is no type {own}"))))
            .transpose()
    }

    /// The i64 numbers below `count`.
    pub fn indices(&self, count: usize) -> Outcome {
        Ok(Tensor::arange(self.device, DType::I64, 0, count as i64, 1)?)
    }

    /// One number in some shape, with no memory for the repeats.
    pub fn full(
        &self,
        dtype: DType,
        shape: &[usize],
        value: impl heapwise_core::Number,
    ) -> Outcome {
        Ok(Tensor::full(self.device, dtype, &[], value)?.broadcast_to(shape)?)
    }
}

fn no_tensor(place: usize) -> Stop {
    invalid(format!("input {place} must be a tensor"))
}

/// As `astype`, with no copy where the dtype is that already.
pub fn cast(x: &Tensor, dtype: DType) -> Outcome {
    Ok(if x.dtype() == dtype { x.clone() } else { x.astype(dtype)? })
}

/// A vector as a tensor of some rank, in which it lies along `axis`.
pub fn along(vector: &Tensor, axis: usize, rank: usize) -> Outcome {
    let length = |own| if own == axis { vector.len() } else { 1 };
    Ok(vector.reshape(&Vec::from_iter((0..rank).map(length)))?)
}

/// A view in which one axis has moved, and the others keep their order.
pub fn move_axis(x: &Tensor, from: usize, to: usize) -> Outcome {
    require!(from.max(to) < x.rank(), "there is no axis {} among {}", from.max(to), x.rank());
    let mut order = Vec::from_iter((0..x.rank() as isize).filter(|&axis| axis != from as isize));
    order.insert(to, from as isize);
    Ok(x.permute_dims(&order)?)
}

/// The matrix whose rows are the indices of the axes before `axis`.
pub fn as_matrix(x: &Tensor, axis: usize) -> Outcome {
    let (outer, inner) = x.shape().split_at(axis);
    Ok(x.reshape(&[product(outer)?, product(inner)?])?)
}

pub fn signed(axes: impl IntoIterator<Item = usize>) -> Vec<isize> {
    axes.into_iter().map(|axis| axis as isize).collect()
}

/// The shape that some others broadcast to.
pub fn broadcast(shapes: &[&[usize]]) -> Outcome<Vec<usize>> {
    let mut all = vec![1; shapes.iter().map(|own| own.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (length, &own) in all.iter_mut().rev().zip(shape.iter().rev()) {
            require!(own == 1 || *length == 1 || own == *length, "{shapes:?} do not broadcast");
            *length = if own == 1 { *length } else { own };
        }
    }
    Ok(all)
}
