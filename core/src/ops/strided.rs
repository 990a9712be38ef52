//! Reads and writes by strides of the caller's choice, as a framework with its own views needs.

use heapwise_backend::Layout;
use heapwise_graph::check;
use heapwise_graph::ops::{AsStrided, AssignStrided};

use super::specialized;
use crate::runtime::OpContext;
use crate::{Result, Tensor};

fn layout(
    context: &OpContext<'_>,
    shape: &[usize],
    strides: &[usize],
    offset: usize,
) -> Result<Layout> {
    let (rank, given) = (shape.len(), strides.len());
    context
        .require(rank == given, format_args!("{rank} axes need as many strides, not {given}"))?;
    let shape = Vec::from_iter(shape.iter().map(|&length| specialized(length)));
    context.check(check::shape(&shape))?;
    // Such an axis never takes its stride, which may be any number.
    let stride = |(&length, &stride)| if length == 1 { 0 } else { specialized(stride) };
    let strides = shape.iter().zip(strides).map(stride).collect();
    Ok(Layout { shape: shape.into_iter().collect(), strides, offset: specialized(offset) })
}

impl Tensor {
    /// A tensor of `shape` whose element at `index` is number `offset + index · strides` of this one,
    /// counted in row-major order. Its elements may overlap. It is a view if this tensor is contiguous.
    pub fn as_strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Self> {
        let operands = [self];
        let context = OpContext::new("as_strided", &operands)?;
        match layout(&context, shape, strides, offset)? {
            layout if layout.is_empty() => Self::zeros(self.device(), self.dtype(), shape),
            layout => context.apply_one(AsStrided(layout), &operands, &[]),
        }
    }

    /// Writes `values` where [`as_strided`](Self::as_strided) would read them, unless two could meet.
    /// The tensor is changed in place unless another shares its memory.
    pub fn assign_strided(
        &mut self,
        strides: &[usize],
        offset: usize,
        values: &Self,
    ) -> Result<()> {
        *self = {
            let operands = [&*self, values];
            let context = OpContext::new("assign_strided", &operands)?;
            let layout = layout(&context, values.shape(), strides, offset)?;
            if layout.is_empty() {
                return Ok(());
            }
            context.update(AssignStrided(layout), &operands, &[], |place| place == 0)?.remove(0)
        };
        Ok(())
    }
}
