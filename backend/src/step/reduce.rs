//! The kernel that reduces an expression, and what every backend needs to spread one over threads.

use crate::{BinaryOp, Constant, Layout, Map, Scalar, View};

/// Primitive: combines the values of an expression along its last axes.
///
/// `terms` is a map of under 2^31 indices whose output has stride 0 along the axes that are
/// reduced. Those come last, and hold at least two indices. The output is f32, i32, u32 or i64,
/// and the expression does not read it. A row is the indices of one result.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduce {
    /// How values combine.
    pub op: ReduceOp,
    /// The values, and where their result goes.
    pub terms: Map,
}

operands!(Reduce, |Reduce { terms, .. }, inputs, outputs| {
    let Map { inputs: read, out, .. } = terms;
    inputs.extend(read);
    outputs.push(out);
});

/// How the values of a row combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReduceOp {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The largest, or NaN if there is one.
    Max,
}

impl ReduceOp {
    /// Combines two values.
    pub fn binary(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Max => BinaryOp::Max,
        }
    }

    /// The value that changes no result.
    pub fn identity(self, scalar: Scalar) -> Constant {
        match (self, scalar) {
            (Self::Sum, _) | (Self::Max, Scalar::U32) => scalar.constant(0),
            (Self::Product, _) => scalar.constant(1),
            (Self::Max, Scalar::F32) => Constant(f32::NEG_INFINITY.to_bits().into()),
            (Self::Max, Scalar::I32) => scalar.constant(i32::MIN.into()),
            (Self::Max, Scalar::I64) => scalar.constant(i64::MIN),
        }
    }
}

impl Reduce {
    /// The results, with only the axes that are kept. There may be none.
    pub fn results(&self) -> View {
        let out = &self.terms.out;
        let kept = out.axes().enumerate().filter(|&(_, (length, stride))| length > 1 && stride > 0);
        let rank = kept.last().map_or(0, |(axis, _)| axis + 1);
        let (shape, strides) = out.axes().take(rank).unzip();
        out.with_layout(Layout { shape, strides, offset: out.offset })
    }

    /// The number of rows, and the indices in each.
    pub fn rows_and_columns(&self) -> (usize, usize) {
        let rows = self.results().len();
        (rows, self.terms.out.len() / rows)
    }

    /// Whether neighbouring rows lie closer in memory than the neighbours within one, so that
    /// neighbouring threads should take a row each.
    pub fn runs_across(&self) -> bool {
        let (results, last) = (self.results(), self.terms.out.rank() - 1);
        let main = self.terms.main_input();
        let is_closer =
            |main: &View| (1..main.strides[last]).contains(&main.strides[results.rank() - 1]);
        results.len() >= 8 && main.is_some_and(is_closer)
    }

    /// The terms in the order in which threads should take them. Where it runs across, the last
    /// axis that is kept comes last of all, so that a thread can take several rows as one vector.
    pub fn terms_in_order(&self) -> Map {
        let mut axes = Vec::from_iter(0..self.terms.out.rank());
        if self.runs_across() {
            axes[self.results().rank() - 1..].rotate_left(1);
        }
        self.terms.with_layouts(|layout| layout.permute(&axes))
    }

    /// Where a first launch leaves the results of so many chunks of each row, as the kept axes and
    /// then the chunks, in a dense `scratch`; and the reduction that finishes them.
    pub fn in_chunks(&self, chunks: usize, scratch: &View) -> (View, Self) {
        let results = self.results();
        let mut layout = Layout::dense(&[&results.shape[..], &[chunks]].concat());
        if self.runs_across() {
            layout = Layout::dense(&results.shape).insert_axis(results.rank(), chunks);
            layout.strides[results.rank()] = results.len();
        }
        let partial = scratch.with_layout(layout);
        let out = results.with_layout(results.insert_axis(results.rank(), chunks));
        let finish = Self { op: self.op, terms: Map::copy(&partial, &out) };
        (partial, finish)
    }
}
