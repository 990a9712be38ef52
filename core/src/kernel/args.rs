//! The arguments of a kernel, and what the derived code passes them through.

use bytemuck::Pod;
use heapwise_backend::{Frame, Lent, Signature};
use smallvec::{SmallVec, smallvec};

use super::Typed;
use crate::{Element, Tensor};

/// The arguments of a [`Kernel`](super::Kernel). [Derive](macro@super::Args) it.
///
/// # Safety
/// Only the derive may implement it, which keeps the hidden items in step with each other.
pub unsafe trait Args: 'static {
    /// The struct itself, borrowing its tensors for `'a`.
    type Call<'a>;
    /// What a closure gets: the same fields, with a slice for each tensor.
    type Slices<'a>;

    #[doc(hidden)]
    const SIGNATURE: &'static Signature;

    #[doc(hidden)]
    fn lend<'a>(args: Self::Call<'a>, operands: &mut Operands<'a>);

    #[doc(hidden)]
    fn slices(frame: Frame<'_>) -> Self::Slices<'_>;
}

#[cfg(doctest)]
#[doc = include_str!("refused.md")]
struct WrongArguments;

/// Takes the fields of a struct of arguments, in order.
#[doc(hidden)]
pub struct Operands<'a> {
    pub(super) signature: &'static Signature,
    pub(super) tensors: SmallVec<[Lent<'a, Tensor>; 8]>,
    pub(super) constants: SmallVec<[u8; 32]>,
}

#[doc(hidden)]
impl<'a> Operands<'a> {
    pub(super) fn new(signature: &'static Signature) -> Self {
        let constants = smallvec![0; signature.constant_bytes()];
        Self { signature, tensors: SmallVec::new(), constants }
    }

    pub fn read<T: Element + Pod>(&mut self, tensor: &'a Typed<T>) {
        self.tensors.push(Lent::Read(tensor));
    }

    pub fn write<T: Element + Pod>(&mut self, tensor: &'a mut Typed<T>) {
        self.tensors.push(Lent::Write(&mut tensor.tensor));
    }

    pub fn constant<T: Pod>(&mut self, index: usize, value: T) {
        let place = &mut self.constants[self.signature.offset(index)..][..size_of::<T>()];
        place.copy_from_slice(bytemuck::bytes_of(&value));
    }
}
