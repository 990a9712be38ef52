//! How many workgroups a launch has.

use heapwise_graph::ops::LaunchGrid;

use super::Typed;
use crate::runtime::OpContext;
use crate::tensor::error_flag::LARGE_GRID;
use crate::{Result, Tensor};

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

    /// Whether the launch gives an error flag, for a count that is past its limit.
    pub(super) fn is_checked(self) -> bool {
        matches!(self.0, Size::Indirect { is_capped: false, .. })
    }

    pub(super) fn resolve(
        self,
        context: &OpContext<'_>,
        workgroup: [u32; 3],
    ) -> Result<LaunchGrid> {
        let ([x, y, z], per_workgroup) = match self.0 {
            Size::Threads(counts) => (counts, workgroup),
            Size::Workgroups(counts) => (counts, [1; 3]),
            Size::Capped(count) => {
                context.require(
                    workgroup[1..] == [1, 1],
                    format_args!(
                        "a capped grid needs one-dimensional workgroups, not {workgroup:?}; use \
                         `Grid::threads_3d`"
                    ),
                )?;
                ([count, 1, 1], workgroup)
            }
            Size::Indirect { .. } => {
                return Ok(LaunchGrid::Indirect { error: self.is_checked().then_some(LARGE_GRID) });
            }
        };
        let items = [context.dim(x)?, context.dim(y)?, context.dim(z)?];
        Ok(LaunchGrid::Direct {
            items,
            per_workgroup,
            is_capped: matches!(self.0, Size::Capped(_)),
        })
    }
}
