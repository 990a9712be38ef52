//! The arguments of a kernel, and what the derived code passes them through.

use bytemuck::Pod;
use smallvec::{SmallVec, smallvec};

use super::Typed;
use crate::backend::Signature;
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

/// A field of this type makes a kernel row-wise: it may be launched on some indices of axis 0 at a
/// time, and so takes tensors of any size.
///
/// Pass [`Rows::ALL`]. The code gets two `u32` among its push constants, which say where it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[non_exhaustive]
pub struct Rows {
    /// How many rows of the whole tensors come before those that the code sees.
    pub first: u32,
    /// How many rows it sees.
    pub count: u32,
}

impl Rows {
    /// Stands for the rows of each launch.
    pub const ALL: Self = Self { first: 0, count: 0 };
}

/// Something to read, or to read and write.
#[doc(hidden)]
pub enum Lent<'a, T: ?Sized> {
    Read(&'a T),
    Write(&'a mut T),
}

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

/// Gives a closure its fields, in order.
#[doc(hidden)]
pub struct Frame<'a> {
    signature: &'static Signature,
    tensors: smallvec::IntoIter<[Lent<'a, [u8]>; 8]>,
    constants: &'a [u8],
}

#[doc(hidden)]
impl<'a> Frame<'a> {
    /// The bytes of each tensor must be aligned for it, and lent as the signature says.
    pub fn new(
        signature: &'static Signature,
        tensors: impl Iterator<Item = Lent<'a, [u8]>>,
        constants: &'a [u8],
    ) -> Self {
        Self { signature, tensors: tensors.collect::<SmallVec<_>>().into_iter(), constants }
    }

    pub fn read<T: Pod>(&mut self) -> &'a [T] {
        let Some(Lent::Read(bytes)) = self.tensors.next() else { unreachable!("it is read") };
        bytemuck::cast_slice(bytes)
    }

    pub fn write<T: Pod>(&mut self) -> &'a mut [T] {
        let Some(Lent::Write(bytes)) = self.tensors.next() else { unreachable!("it is written") };
        bytemuck::cast_slice_mut(bytes)
    }

    pub fn constant<T: Pod>(&self, index: usize) -> T {
        let start = self.signature.offset(index);
        bytemuck::pod_read_unaligned(&self.constants[start..start + size_of::<T>()])
    }

    pub fn rows(&self, index: usize) -> Rows {
        let [first, count] = self.constant(index);
        Rows { first, count }
    }
}
