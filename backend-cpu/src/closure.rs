//! Runs a custom kernel's closure.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::OnceLock;

use heapwise_backend::{
    BackendError, BackendResult, Closure, Custom, Frame, Lent, Parameter, View, Workgroups,
};

use crate::kernels::Split;
use crate::operand::Slots;
use crate::thread_pool::{self, Schedule, Threads};

/// One launch, as calls that may run at the same time.
pub struct Calls {
    closure: Closure,
    pieces: Vec<Custom>,
    schedule: Schedule,
}

impl Calls {
    pub fn new(step: &Custom, threads: usize) -> BackendResult<Self> {
        let pieces = match step.rows().map(|rows| rows.count as usize) {
            None => vec![step.clone()],
            Some(rows) => {
                let elements: usize = step.tensors.iter().map(|view| view.len()).sum();
                let split = Split::among(threads, rows, elements / rows);
                (0..split.pieces()).map(|piece| step.narrow(split.piece(piece))).collect()
            }
        };
        let (closure, schedule) = (step.loaded.native::<Closure>()?, Schedule::new([pieces.len()]));
        Ok(Self { closure: closure.clone(), pieces, schedule })
    }

    pub fn run(&self, threads: Threads, slots: Slots<'_>) -> BackendResult<()> {
        let failure = OnceLock::new();
        threads.run(&self.schedule, &|_, piece, _| {
            let call = AssertUnwindSafe(|| self.call(&self.pieces[piece], slots));
            if let Err(panic) = thread_pool::as_closure(|| catch_unwind(call)) {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                let name = self.pieces[piece].signature.name;
                _ = failure.set(format!("the closure of `{name}` panicked: {text}"));
            }
        })?;
        failure.into_inner().map_or(Ok(()), |problem| Err(BackendError::Rejected(problem)))
    }

    fn call(&self, step: &Custom, slots: Slots<'_>) {
        let workgroups = match &step.grid {
            Workgroups::Direct(extent) => extent.counts(),
            Workgroups::Indirect(counts) => {
                let counts = slots.row(counts, &[]).as_slice();
                [counts[0], counts[1], counts[2]]
            }
        };
        let lend = |(view, parameter): (&View, &Parameter)| {
            let (start, bytes) = slots.whole(view).strided(view.offset, view.len(), 1).raw_bytes();
            // SAFETY: the bytes are inside their buffer. A slot that is written is in no other
            // operand, the pieces have different rows of it, and nothing else runs meanwhile.
            unsafe {
                match parameter.writes {
                    true => Lent::Write(slice::from_raw_parts_mut(start, bytes)),
                    false => Lent::Read(slice::from_raw_parts(start, bytes)),
                }
            }
        };
        if !workgroups.contains(&0) {
            let tensors = step.tensors.iter().zip(step.signature.tensors).map(lend);
            let constants = step.push_constants(slots.arguments);
            (self.closure)(Frame::new(step.signature, tensors, &constants), workgroups);
        }
    }
}
