//! How many workgroups a launch has.

use heapwise_backend::{Extent, Signature, Workgroups};

use super::Typed;
use crate::runtime::Call;
use crate::{DType, Result, Tensor};

/// The size of a launch. One with no threads does nothing.
#[derive(Clone, Copy, Debug)]
pub struct Grid<'a>(Size<'a>);

#[derive(Clone, Copy, Debug)]
enum Size<'a> {
    Threads([usize; 3]),
    Workgroups([usize; 3]),
    Capped(usize),
    Indirect { counts: &'a Tensor, is_capped: bool },
}

impl<'a> Grid<'a> {
    /// At least so many threads. Those that fill the last workgroup must do nothing.
    pub fn threads(count: usize) -> Self {
        Self::threads_3d([count, 1, 1])
    }

    /// At least so many threads along x, y and z.
    pub fn threads_3d(counts: [usize; 3]) -> Self {
        Self(Size::Threads(counts))
    }

    /// So many workgroups along x, y and z.
    pub fn workgroups(counts: [usize; 3]) -> Self {
        Self(Size::Workgroups(counts))
    }

    /// As [`threads`](Self::threads), but no more workgroups than the device allows. It is for a
    /// kernel with one-dimensional workgroups, whose threads stride by the size of the grid.
    pub fn capped(threads: usize) -> Self {
        Self(Size::Capped(threads))
    }

    /// The workgroups along x, y and z that a tensor of shape `[3]` holds when the launch runs.
    /// The host never sees them, so one past the device's limit is an error when a result is read.
    pub fn indirect(counts: &'a Typed<u32>) -> Self {
        Self(Size::Indirect { counts, is_capped: false })
    }

    /// As [`indirect`](Self::indirect), with each count capped at the limit, for a kernel that strides.
    pub fn indirect_capped(counts: &'a Typed<u32>) -> Self {
        Self(Size::Indirect { counts, is_capped: true })
    }

    pub(super) fn tensor(self) -> Option<&'a Tensor> {
        if let Size::Indirect { counts, .. } = self.0 { Some(counts) } else { None }
    }

    /// Checks the grid against the device, and gives it unless it is empty.
    pub(super) fn resolve(
        self,
        call: &mut Call<'a>,
        signature: &Signature,
    ) -> Result<Option<Workgroups>> {
        let (device, workgroup) = (call.device.info().max_workgroups, signature.workgroup);
        // The number of every thread fits in a `u32`.
        let limit = [0, 1, 2].map(|axis| device[axis].min(u32::MAX / workgroup[axis]));
        let (items, per_workgroup) = match self.0 {
            Size::Threads(counts) => (counts, workgroup),
            Size::Workgroups(counts) => (counts, [1; 3]),
            Size::Capped(count) => {
                call.require(
                    workgroup[1..] == [1, 1],
                    format_args!(
                        "a capped grid needs one-dimensional workgroups, not {workgroup:?}; use \
                         `Grid::threads_3d`"
                    ),
                )?;
                ([count, 1, 1], workgroup)
            }
            Size::Indirect { counts, is_capped } => {
                return indirect(call, counts, limit, is_capped).map(Some);
            }
        };
        let extent = Extent { items, per_workgroup, limit };
        let wanted = extent.wanted();
        if wanted.contains(&0) {
            return Ok(None);
        }
        call.require(
            matches!(self.0, Size::Capped(_)) || extent.counts().map(|n| n as usize) == wanted,
            format_args!(
                "the grid has {wanted:?} workgroups, past the limit of {limit:?}; use \
                 `Grid::capped` with a kernel that strides, or spread it over more axes"
            ),
        )?;
        Ok(Some(Workgroups::Direct(extent)))
    }
}

/// Copies the counts, each within its limit: a driver may do anything with a larger one.
fn indirect<'a>(
    call: &mut Call<'a>,
    counts: &'a Tensor,
    limit: [u32; 3],
    is_capped: bool,
) -> Result<Workgroups> {
    call.require_form("the indirect grid", counts, &[DType::U32], &[3])?;
    let counts = call.input(counts);
    if !is_capped {
        let doubt = call.graph.grid_doubt(&counts, limit);
        call.add_doubt(doubt);
    }
    Ok(Workgroups::Indirect(call.graph.compute(DType::U32, &[3], |f| {
        let ([x, y, z], axis) = (limit.map(|most| f.word(most)), f.index(0));
        f.load(&counts).minimum(x.unless(axis.equals(1), y).unless(axis.equals(2), z))
    })))
}
