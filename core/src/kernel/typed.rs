//! Tensors whose element type the compiler knows.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::runtime::OpContext;
use crate::{Device, Element, Error, Result, Tensor};

/// A [`Tensor`] that holds `T`. It dereferences to the tensor, so every op takes it.
#[derive(Clone)]
pub struct Typed<T> {
    pub(super) tensor: Tensor,
    element: PhantomData<T>,
}

impl<T: Element> Typed<T> {
    /// Uploads elements in row-major order.
    pub fn from_slice(device: &Device, elements: &[T], shape: &[usize]) -> Result<Self> {
        Tensor::from_slice(device, elements, shape)?.typed()
    }

    /// A tensor of zeros.
    pub fn zeros(device: &Device, shape: &[usize]) -> Result<Self> {
        Tensor::zeros(device, T::DTYPE, shape)?.typed()
    }

    /// Blocks until the tensor is computed, and gives its elements in row-major order.
    #[cfg(not(target_family = "wasm"))]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.tensor.to_vec()
    }
}

impl Tensor {
    /// The same tensor as an argument of a [custom kernel](crate::kernel), if it holds `T`.
    pub fn typed<T: Element>(self) -> Result<Typed<T>> {
        let operands = [&self];
        self.require_element::<T>(&OpContext::new("typed", &operands)?)?;
        Ok(Typed { tensor: self, element: PhantomData })
    }
}

impl<T> Deref for Typed<T> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl<T> From<Typed<T>> for Tensor {
    fn from(typed: Typed<T>) -> Self {
        typed.tensor
    }
}

impl<T: Element> TryFrom<Tensor> for Typed<T> {
    type Error = Error;

    fn try_from(tensor: Tensor) -> Result<Self> {
        tensor.typed()
    }
}

impl<T> fmt::Debug for Typed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tensor.fmt(f)
    }
}
