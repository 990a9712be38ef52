//! Generation, in three layers. The `runner` holds the caches and the compiled passes. The `scheduler`
//! chooses the sequences of each pass, and gives them blocks of the KV cache. A [`Session`] and a
//! [`Generator`] are two ways to drive that.

mod generator;
mod options;
mod request;
mod runner;
mod scheduler;
#[cfg(not(target_family = "wasm"))]
mod session;
mod timings;

pub use generator::{Generation, Generator, Token};
pub(crate) use options::BLOCK_LEN;
pub use options::GeneratorOptions;
pub use request::{FinishReason, MaskHook, NewToken, RequestOptions};
pub use runner::Overflow;
pub use scheduler::Stats;
#[cfg(not(target_family = "wasm"))]
pub use session::{Completion, Request, Session};
pub use timings::Timings;

/// Outside a browser a wait blocks, so the first poll is the last. Unlike an executor, this
/// allocates nothing.
#[cfg(not(target_family = "wasm"))]
fn block_on<T>(future: impl Future<Output = T>) -> T {
    use std::task::{Context, Poll, Waker};
    let mut future = std::pin::pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}
