//! Stable sorts along an axis.

use crate::runtime::{Call, Site};
use crate::{DType, Result, Tensor};

/// The longest line that can be padded to a power of two and still be counted with an `i32`.
const MAX_LENGTH: usize = 1 << 30;

pub(super) fn require_sortable(site: &Site<'_>, shape: &[usize], axis: usize) -> Result<()> {
    site.require_indexable(shape, axis)?;
    site.require(
        shape[axis] <= MAX_LENGTH,
        format_args!("it orders at most {MAX_LENGTH} elements along an axis, not {}", shape[axis]),
    )
}

/// What an op gives of a sort.
#[derive(Clone, Copy)]
enum Part {
    Values,
    Indices,
}

impl Tensor {
    fn ordered<const N: usize>(
        &self,
        name: &'static str,
        (axis, descending): (isize, bool),
        count: Option<usize>,
        parts: [Part; N],
    ) -> Result<[Self; N]> {
        let operands = [self];
        let mut call = Call::new(name, &operands)?;
        let (x, axis) = (call.input(self), call.axis(self.rank(), axis)?);
        require_sortable(&call, &x.shape, axis)?;
        let (length, count) = (x.shape[axis], count.unwrap_or(x.shape[axis]));
        call.require(count <= length, format_args!("`k` is {count}, and the axis has {length}"))?;
        let results = call.graph.along([&x], axis, |graph, [lines]| {
            let order = graph.rank(&lines, count, descending);
            parts.map(|part| match part {
                Part::Values => graph.lookup(&lines, &order),
                Part::Indices => graph.convert(&order, DType::I64),
            })
        });
        call.finish(results)
    }

    /// Sorts along an axis. NaN is greater than any number, and equal elements keep their order.
    pub fn sort(&self, axis: isize, descending: bool) -> Result<Self> {
        self.ordered("sort", (axis, descending), None, [Part::Values]).map(|[values]| values)
    }

    /// The i64 index that each element of [`sort`](Self::sort) comes from.
    pub fn argsort(&self, axis: isize, descending: bool) -> Result<Self> {
        self.ordered("argsort", (axis, descending), None, [Part::Indices]).map(|[indices]| indices)
    }

    /// The `k` greatest elements along an axis, the greatest first, and their i64 indices.
    pub fn top_k(&self, k: usize, axis: isize) -> Result<(Self, Self)> {
        self.ordered("top_k", (axis, true), Some(k), [Part::Values, Part::Indices]).map(Into::into)
    }
}
