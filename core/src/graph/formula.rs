//! Writes the formula of a map as Rust arithmetic.

use std::cell::RefCell;
use std::ops::{Add, BitXor, Div, Mul, Shr, Sub};

use crate::backend::{
    BinaryOp, Constant, Expr, Kernel, Layout, Map, Node, NodeId, Op, Scalar, UnaryOp, View,
};

/// The kernel that stores a formula's result in `out`, converted to its dtype.
pub(crate) fn map(out: &View, formula: impl for<'a> FnOnce(&'a Formula) -> Term<'a>) -> Kernel {
    let builder = Formula(RefCell::new(Map {
        expr: Expr::default(),
        inputs: Vec::new(),
        counters: Vec::new(),
        constants: Vec::new(),
        out: out.clone(),
    }));
    formula(&builder).cast(out.dtype.into());
    Kernel::Map(builder.0.into_inner())
}

/// A map that is being written.
pub(crate) struct Formula(RefCell<Map>);

impl Formula {
    fn node(&self, op: Op, scalar: Scalar) -> Term<'_> {
        let nodes = &mut self.0.borrow_mut().expr.nodes;
        nodes.push(Node { op, scalar });
        Term { formula: self, id: nodes.len() - 1, scalar }
    }

    /// The element of a view, which is broadcast to the output's shape.
    pub fn load(&self, view: &View) -> Term<'_> {
        let index = {
            let map = &mut *self.0.borrow_mut();
            map.inputs.push(view.with_layout(view.repeat(&map.out.shape)));
            map.inputs.len() - 1
        };
        self.node(Op::Input(index), view.dtype.into())
    }

    /// The element that the output holds now.
    pub fn output(&self) -> Term<'_> {
        let scalar = self.0.borrow().out.dtype.into();
        self.node(Op::Output, scalar)
    }

    /// The index along one axis of the output, as a `U32`.
    pub fn index(&self, axis: usize) -> Term<'_> {
        let index = {
            let map = &mut *self.0.borrow_mut();
            let strides = (0..map.out.rank()).map(|other| usize::from(other == axis)).collect();
            map.counters.push(Layout { shape: map.out.shape.clone(), strides, offset: 0 });
            map.counters.len() - 1
        };
        self.node(Op::Counter(index), Scalar::U32)
    }

    pub fn constant(&self, scalar: Scalar, constant: Constant) -> Term<'_> {
        let index = {
            let constants = &mut self.0.borrow_mut().constants;
            constants.iter().position(|&known| known == constant).unwrap_or_else(|| {
                constants.push(constant);
                constants.len() - 1
            })
        };
        self.node(Op::Constant(index), scalar)
    }

    pub fn float(&self, value: f32) -> Term<'_> {
        self.constant(Scalar::F32, Constant(value.to_bits().into()))
    }

    pub fn word(&self, value: u32) -> Term<'_> {
        self.constant(Scalar::U32, Constant(value.into()))
    }

    pub fn long(&self, value: i64) -> Term<'_> {
        self.constant(Scalar::I64, Constant(value as u64))
    }
}

/// One value of a formula.
#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    formula: &'a Formula,
    id: NodeId,
    scalar: Scalar,
}

impl Term<'_> {
    pub fn cast(self, scalar: Scalar) -> Self {
        if scalar == self.scalar { self } else { self.formula.node(Op::Cast(self.id), scalar) }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.formula.node(Op::Unary(op, self.id), Scalar::F32)
    }

    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        let compares = matches!(op, BinaryOp::Less | BinaryOp::Equal);
        let scalar = if compares { Scalar::U32 } else { self.scalar };
        self.formula.node(Op::Binary(op, self.id, other.id), scalar)
    }

    pub fn equals(self, other: Self) -> Self {
        self.binary(BinaryOp::Equal, other)
    }

    /// `yes` where this comparison holds, else `no`.
    pub fn select(self, yes: Self, no: Self) -> Self {
        self.formula.node(Op::Select(self.id, yes.id, no.id), yes.scalar)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl $trait for Term<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitXor bitxor Xor, Shr shr ShiftRight);
