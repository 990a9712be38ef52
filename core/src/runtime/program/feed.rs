//! Lets a program replay although its small arguments are new tensors on each call.

use heapwise_graph::ops::Assign;

use crate::memory::Placement;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

/// A tensor up to this size is copied in about the time that its kernel takes to launch.
const SMALL_BYTES: u64 = 1 << 20;
/// A replay saves the launch of each step, and so pays for a small copy for so many of them.
const STEPS_PER_COPY: usize = 8;

/// How many copies one call may still make.
pub(super) struct Copies(usize);

impl Copies {
    /// There are none if so many small tensors want one that some would still keep it from a replay.
    pub fn for_steps<'a>(count: usize, wanted: impl Iterator<Item = &'a Tensor>) -> Self {
        let most = count / STEPS_PER_COPY;
        Self(if wanted.filter(|own| is_small(own)).count() <= most { most } else { 0 })
    }

    pub fn spend_on(&mut self, tensor: &Tensor) -> bool {
        let may = self.0 > 0 && is_small(tensor);
        self.0 -= usize::from(may);
        may
    }
}

fn is_small(tensor: &Tensor) -> bool {
    (1..=SMALL_BYTES).contains(&tensor.bytes())
}

/// How an input gets to the plan.
#[derive(Clone, Default)]
pub(super) enum Feed {
    #[default]
    Unknown,
    /// Where it lies, which was the buffer with this id.
    InPlace(usize),
    /// Through the program's own memory, since it is small and its buffer changes.
    Copied(Tensor),
}

impl Feed {
    /// Whether `input` lies elsewhere than the last one did.
    pub fn moves(&self, input: &Tensor) -> bool {
        match *self {
            Self::Unknown => buffer_of(input).is_none(),
            Self::InPlace(last) => buffer_of(input) != Some(last),
            Self::Copied(_) => true,
        }
    }

    /// The tensor that the plan is to read for `input`.
    pub fn take(
        &mut self,
        context: &OpContext<'_>,
        input: &Tensor,
        copies: &mut Copies,
    ) -> Result<Tensor> {
        if !(copies.0 > 0 && self.moves(input) && copies.spend_on(input)) {
            *self = buffer_of(input).map_or(Self::Unknown, Self::InPlace);
            return dense(context, input);
        }
        let copy = match std::mem::take(self) {
            Self::Copied(own) if own.shape() == input.shape() => context
                .update(Assign(Vec::new()), &[&own, input], &[], |place| place == 0)?
                .swap_remove(0),
            _ => context.copy(input, Placement::Result)?,
        };
        *self = Self::Copied(copy.clone().ignoring_bad_indices());
        Ok(copy)
    }
}

/// The id of its buffer, if it is all of that.
fn buffer_of(tensor: &Tensor) -> Option<usize> {
    let storage = tensor.data.storage().filter(|_| !tensor.is_view() && !tensor.is_empty());
    storage.map(|storage| storage.pin().buffer(0).id())
}

/// The tensor itself if it is all of its memory, in order, and else a copy that is.
pub(super) fn dense(context: &OpContext<'_>, tensor: &Tensor) -> Result<Tensor> {
    if tensor.is_view() { context.copy(tensor, Placement::Result) } else { Ok(tensor.clone()) }
}
