//! Lets a caller stop a long call, as Ctrl-C does.

use std::fmt;
use std::sync::Arc;

/// A question that a device asks a few times a second while it is busy, on the thread of the call.
/// If the answer is yes, that call gives `Error::Interrupted`.
#[derive(Clone)]
pub struct Interrupt(Arc<dyn Fn() -> bool + Send + Sync>);

impl Interrupt {
    /// `should_stop` runs with no lock of the engine held.
    pub fn new(should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(should_stop))
    }

    /// Asks the question.
    pub fn should_stop(&self) -> bool {
        self.0()
    }
}

impl PartialEq for Interrupt {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Interrupt {}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Interrupt")
    }
}
