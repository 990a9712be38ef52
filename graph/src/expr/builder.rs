//! Writes the expression of a map as Rust arithmetic.

use std::cell::RefCell;

use heapwise_backend::{Constant, DType, Expr, Layout, Map, Node, Op, Scalar, Step, Uniform, View};

use super::ExprRef;

/// The step that stores an expression's result in `out`, converted to its dtype.
pub fn map(out: &View, expr: impl for<'a> FnOnce(&'a ExprBuilder) -> ExprRef<'a>) -> Step {
    Step::Map(write(out, expr))
}

pub(crate) fn write(out: &View, expr: impl for<'a> FnOnce(&'a ExprBuilder) -> ExprRef<'a>) -> Map {
    let builder = ExprBuilder(RefCell::new(Map::empty(out.clone())));
    let result = expr(&builder).convert(out.dtype);
    if result.id + 1 < builder.0.borrow().expr.nodes.len() {
        builder.node(Op::Cast(result.id), result.scalar);
    }
    let map = builder.0.into_inner();
    debug_assert!(map.inputs.len() <= Map::MAX_INPUTS, "no backend takes so many inputs");
    map
}

/// An `F32` function of input 0, for a step to apply to values that it holds.
pub(crate) fn function(expr: impl for<'a> FnOnce(ExprRef<'a>) -> ExprRef<'a>) -> Expr {
    let value = View { slot: 0, dtype: DType::F32, layout: Layout::dense(&[1]) };
    write(&value, |f| expr(f.load(&value))).expr
}

/// The place of an item in a list, to which it is added if it is new.
pub fn intern<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// A map that is being written.
pub struct ExprBuilder(RefCell<Map>);

impl ExprBuilder {
    pub(super) fn node(&self, op: Op, scalar: Scalar) -> ExprRef<'_> {
        let id = intern(&mut self.0.borrow_mut().expr.nodes, Node { op, scalar });
        ExprRef { builder: self, id, scalar, fits: scalar.dtype() }
    }

    /// The element of a view, which is broadcast to the output's shape.
    pub fn load(&self, view: &View) -> ExprRef<'_> {
        let index = {
            let map = &mut *self.0.borrow_mut();
            intern(&mut map.inputs, view.with_layout(view.repeat(&map.out.shape)))
        };
        self.node(Op::Input(index), view.dtype.into()).fitting(view.dtype)
    }

    /// The element that the output holds now.
    pub fn output(&self) -> ExprRef<'_> {
        let dtype = self.0.borrow().out.dtype;
        self.node(Op::Output(0), dtype.into()).fitting(dtype)
    }

    /// The element number that a layout gives this index, as a `U32`. It is broadcast too.
    pub fn count(&self, layout: &Layout) -> ExprRef<'_> {
        let index = {
            let map = &mut *self.0.borrow_mut();
            intern(&mut map.counters, layout.repeat(&map.out.shape))
        };
        self.node(Op::Counter(index), Scalar::U32)
    }

    /// The index along one axis of the output, as a `U32`.
    pub fn index(&self, axis: usize) -> ExprRef<'_> {
        let shape = self.0.borrow().out.shape.clone();
        let strides = (0..shape.len()).map(|other| usize::from(other == axis)).collect();
        self.count(&Layout { shape, strides, offset: 0 })
    }

    /// How far above the main diagonal of the last two axes this index is, as an `I64`.
    pub fn diagonal(&self) -> ExprRef<'_> {
        let rank = self.0.borrow().out.rank();
        self.index(rank - 1).cast(Scalar::I64) - self.index(rank - 2).cast(Scalar::I64)
    }

    /// `past[b] + offset`, where the first axis is the batch. It is an `I64`, since a past may be any `i32`.
    pub fn first_position(&self, past: &View, offset: i32) -> ExprRef<'_> {
        let rank = self.0.borrow().out.rank();
        self.load(&past.leading(rank)).cast(Scalar::I64) + self.long(offset.into())
    }

    /// The same plus the index along the second axis, which counts tokens.
    pub fn position(&self, past: &View, offset: i32) -> ExprRef<'_> {
        self.first_position(past, offset) + self.index(1).cast(Scalar::I64)
    }

    /// A number that may differ between runs of one compiled kernel.
    pub fn constant(&self, scalar: Scalar, constant: impl Into<Uniform>) -> ExprRef<'_> {
        let index = intern(&mut self.0.borrow_mut().constants, constant.into());
        self.node(Op::Constant(index), scalar)
    }

    pub fn float(&self, value: f32) -> ExprRef<'_> {
        self.constant(Scalar::F32, Constant(value.to_bits().into()))
    }

    pub fn word(&self, value: u32) -> ExprRef<'_> {
        self.constant(Scalar::U32, Constant(value.into()))
    }

    pub fn long(&self, value: i64) -> ExprRef<'_> {
        self.constant(Scalar::I64, Constant(value as u64))
    }
}
