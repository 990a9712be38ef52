//! Symbolic lengths, and the placeholders that stand for them in a shape.

use std::collections::BTreeMap;
use std::ops::{Add, Mul, Sub};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use heapwise_graph::check::Checked;
use heapwise_graph::{Arithmetic, Comparison, Dim};
use parking_lot::Mutex;

use super::trace::Trace;

/// No real length has the top bit. The other keeps the low word of a placeholder from being small.
const TOP: usize = 1 << (usize::BITS - 1);
const MARK: usize = TOP | 1 << 30;
/// What arithmetic gives in place of a negative or undefined length.
const UNDEFINED: usize = usize::MAX - 1;

/// What each placeholder stands for, until its trace ends. The rest of one's bits are random, so
/// that plain arithmetic on it gives no other.
static PLACEHOLDERS: Mutex<BTreeMap<usize, (Dim, Weak<Trace>)>> = Mutex::new(BTreeMap::new());
static HAS_PLACEHOLDERS: AtomicBool = AtomicBool::new(false);

/// The length of an axis, which is symbolic if it follows from a [dynamic](crate::Dynamic) one.
///
/// It can be computed with, and used as a [`Number`](crate::Number). [`get`](Self::get) gives the
/// form that shapes take.
#[derive(Clone, Copy, Debug)]
pub struct Length(usize);

/// The number or the placeholder of a length, and whether that placeholder is new.
pub(super) fn register(dim: Dim, trace: &Arc<Trace>) -> (usize, bool) {
    let Some(fingerprint) = dim.fingerprint() else { return (dim.get(), false) };
    let (placeholder, mut known) = (fingerprint as usize | MARK, PLACEHOLDERS.lock());
    let is_new = !known.contains_key(&placeholder);
    known.entry(placeholder).or_insert_with(|| (dim, Arc::downgrade(trace)));
    HAS_PLACEHOLDERS.store(true, Relaxed);
    (placeholder, is_new)
}

/// Forgets the placeholders of a trace.
pub(super) fn release(trace: &Trace) {
    if HAS_PLACEHOLDERS.load(Relaxed) {
        let mut known = PLACEHOLDERS.lock();
        known.retain(|_, (_, own)| !std::ptr::eq(own.as_ptr(), trace));
        HAS_PLACEHOLDERS.store(!known.is_empty(), Relaxed);
    }
}

/// A length, with its trace if it is symbolic.
pub(super) fn resolve(length: usize) -> Checked<(Dim, Option<Arc<Trace>>)> {
    if length == UNDEFINED {
        return Err("a `Length` is negative, too large, or a quotient by 0".into());
    }
    if length & TOP == 0 || length == usize::MAX || !HAS_PLACEHOLDERS.load(Relaxed) {
        return Ok((Dim::fixed(length), None));
    }
    let found = PLACEHOLDERS.lock().get(&length).cloned();
    found.and_then(|(dim, trace)| Some((dim, Some(trace.upgrade()?)))).ok_or_else(|| {
        format!("{length} is no length; compute with a dynamic axis by `Tensor::length`, inside its trace")
    })
}

/// Refuses what a cast with `as` makes of a placeholder.
pub(super) fn check_number(value: f64) -> Checked {
    if value.abs() < (1 << 29) as f64 || !HAS_PLACEHOLDERS.load(Relaxed) {
        return Ok(());
    }
    let casts = |&own: &usize| {
        [
            own as f64,
            (own as f32).into(),
            own as i64 as f64,
            (own as i32).into(),
            (own as u32).into(),
        ]
    };
    match PLACEHOLDERS.lock().keys().flat_map(casts).any(|cast| cast == value) {
        true => {
            Err("the number is the placeholder of a dynamic axis; pass `Tensor::length` itself"
                .into())
        }
        false => Ok(()),
    }
}

impl Length {
    /// The number itself, or a placeholder that every op takes in place of a length.
    pub fn get(self) -> usize {
        self.0
    }

    /// Whether it may differ between runs.
    pub fn is_symbolic(self) -> bool {
        Self::is_placeholder(self.0)
    }

    /// Whether an element of a shape stands for a symbolic length.
    pub fn is_placeholder(length: usize) -> bool {
        resolve(length).is_ok_and(|(dim, _)| dim.is_symbolic())
    }

    /// Its number in the example that is being traced. A result must not depend on it.
    pub fn example(self) -> usize {
        resolve(self.0).map_or(self.0, |(dim, _)| dim.get())
    }

    /// The quotient, rounded down.
    pub fn div_floor(self, other: impl Into<Self>) -> Self {
        self.apply(Arithmetic::Divide, other.into())
    }

    /// The quotient, where nothing is left over at any length.
    pub fn div_exact(self, other: impl Into<Self>) -> Self {
        self.apply(Arithmetic::DivideExactly, other.into())
    }

    /// The smaller.
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.apply(Arithmetic::Min, other.into())
    }

    /// Whether the two are equal. The program then takes only lengths that give the same answer.
    pub fn equals(self, other: impl Into<Self>) -> bool {
        self.guard(Comparison::Equal, other.into())
    }

    /// Whether it is the smaller. The program then takes only lengths that give the same answer.
    pub fn less(self, other: impl Into<Self>) -> bool {
        self.guard(Comparison::Less, other.into())
    }

    /// Its number in the example. The program then takes no other.
    pub fn specialize(self) -> usize {
        let example = self.example();
        self.equals(example);
        example
    }

    fn beside(self, other: Self) -> Option<([Dim; 2], Option<Arc<Trace>>)> {
        let ((first, trace), (second, others)) = (resolve(self.0).ok()?, resolve(other.0).ok()?);
        Some(([first, second], trace.or(others)))
    }

    fn apply(self, op: Arithmetic, other: Self) -> Self {
        let Some((operands @ [a, b], trace)) = self.beside(other) else { return Self(UNDEFINED) };
        let (Some(number), Some(trace)) = (op.of(a.get(), b.get()), &trace) else {
            return Self(op.of(a.get(), b.get()).unwrap_or(UNDEFINED));
        };
        let result = a.apply(op, b);
        debug_assert_eq!(result.get(), number);
        let (length, is_new) = register(result, trace);
        if is_new {
            trace.with_lengths(|lengths| lengths.define(result, op, operands));
        }
        Self(length)
    }

    fn guard(self, comparison: Comparison, other: Self) -> bool {
        let Some((operands @ [a, b], Some(trace))) = self.beside(other) else {
            return comparison.of(self.0, other.0);
        };
        trace.with_lengths(|lengths| _ = lengths.guard(comparison, operands));
        comparison.of(a.get(), b.get())
    }
}

impl From<usize> for Length {
    fn from(length: usize) -> Self {
        Self(length)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<Other: Into<Self>> $trait<Other> for Length {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.apply(Arithmetic::$op, other.into())
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply);
