//! One launch of a user's own kernel.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Constant, Loaded, Rows, Signature, View};

/// One launch of a kernel that the backend [loaded](crate::Backend::load).
#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    /// The backend's own form of it.
    pub loaded: Loaded,
    /// What it takes.
    pub signature: &'static Signature,
    /// One for each of the signature's. Each is contiguous and not empty, and starts at a multiple
    /// of 256 bytes. The kernel may read what it writes, and may touch the rest of the last word.
    pub tensors: Vec<View>,
    /// The push constants, as long as the signature says.
    pub constants: SmallVec<[u8; 32]>,
    /// Whether a run's arguments replace them, but for the rows. See [`Self::push_constants`].
    pub takes_arguments: bool,
    /// How many workgroups run.
    pub grid: Workgroups,
}

operands!(Custom, |Custom { signature, tensors, grid, .. }, inputs, outputs| {
    let mut parameters = signature.tensors.iter();
    for view in tensors {
        let writes = parameters.next().is_some_and(|parameter| parameter.writes);
        if writes { &mut *outputs } else { &mut *inputs }.push(view);
    }
    if let Workgroups::Indirect(counts) = grid {
        inputs.push(counts);
    }
});

/// How many workgroups run along each axis. None is past the device's limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Workgroups {
    /// At least one.
    Direct(Extent),
    /// What a contiguous u32 `[3]` holds by then, which may be 0. Its slot is in no other operand,
    /// and an earlier step of the plan wrote it.
    Indirect(View),
}

/// A grid that the host knows, in a form that can be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    /// Threads, or workgroups.
    pub items: [usize; 3],
    /// How many items a workgroup takes along each axis.
    pub per_workgroup: [u32; 3],
    /// The most workgroups along each axis.
    pub limit: [u32; 3],
}

impl Extent {
    /// The workgroups that the items need, before the limit.
    pub fn wanted(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.items[axis].div_ceil(self.per_workgroup[axis] as usize))
    }

    /// The workgroups along each axis.
    pub fn counts(&self) -> [u32; 3] {
        let wanted = self.wanted();
        [0, 1, 2].map(|axis| wanted[axis].min(self.limit[axis] as usize) as u32)
    }
}

impl Custom {
    /// The bytes of the push constants that are the same bytes of a run's arguments.
    pub fn argument_bytes(&self) -> impl Iterator<Item = Range<usize>> {
        let end = if self.takes_arguments { self.constants.len() } else { 0 };
        let rows = self.signature.rows_offset().unwrap_or(end).min(end);
        [0..rows, rows + size_of::<Rows>()..end].into_iter().filter(|bytes| !bytes.is_empty())
    }

    /// The push constants in a run with these arguments.
    pub fn push_constants(&self, arguments: &[Constant]) -> SmallVec<[u8; 32]> {
        let (mut constants, given) = (self.constants.clone(), bytemuck::cast_slice(arguments));
        self.argument_bytes().for_each(|at| constants[at.clone()].copy_from_slice(&given[at]));
        constants
    }

    /// The rows that a row-wise launch covers.
    pub fn rows(&self) -> Option<Rows> {
        let at = self.signature.rows_offset()?;
        let [first, count] = bytemuck::pod_read_unaligned(&self.constants[at..at + 8]);
        Some(Rows { first, count })
    }

    /// Tells a row-wise launch which rows it covers.
    pub fn set_rows(&mut self, Rows { first, count }: Rows) {
        if let Some(at) = self.signature.rows_offset() {
            self.constants[at..at + 8].copy_from_slice(bytemuck::bytes_of(&[first, count]));
        }
    }

    /// A row-wise launch on some of its rows, whose tensors then start anywhere.
    pub fn narrow(&self, run: Range<usize>) -> Self {
        let (mut piece, rows) = (self.clone(), self.rows().unwrap_or_default());
        piece.set_rows(Rows { first: rows.first + run.start as u32, count: run.len() as u32 });
        for (view, parameter) in piece.tensors.iter_mut().zip(self.signature.tensors) {
            if !parameter.whole {
                *view = view.part(0, run.start, run.len());
            }
        }
        if let Workgroups::Direct(extent) = &mut piece.grid {
            extent.items[0] = extent.items[0] / rows.count as usize * run.len();
        }
        piece
    }
}
