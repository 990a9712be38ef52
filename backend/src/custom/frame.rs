//! What a launch hands to a closure on the CPU.

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::Signature;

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

    #[doc(hidden)]
    pub const fn first(count: u32) -> Self {
        Self { first: 0, count }
    }
}

/// Something to read, or to read and write.
#[doc(hidden)]
pub enum Lent<'a, T: ?Sized> {
    Read(&'a T),
    Write(&'a mut T),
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
