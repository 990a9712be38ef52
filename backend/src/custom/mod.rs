//! A user's own kernel: what it takes, and its code.

mod frame;
mod signature;

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use frame::{Frame, Lent, Rows};
pub use signature::{Declared, Interface, Parameter, Signature};

use crate::{BackendError, BackendResult};

/// One way to run a kernel.
#[derive(Clone)]
pub struct Source {
    /// The code.
    pub code: Code,
    /// The function to start in. Empty for a closure.
    pub entry: String,
}

/// The code of a [`Source`]. For all but WGSL and a closure, the user has promised that it is valid,
/// and stays inside its tensors.
#[derive(Clone)]
#[allow(missing_docs)]
pub enum Code {
    Wgsl(String),
    /// With `passthrough`, no translator may stand between it and the driver.
    Spirv {
        bytes: Vec<u8>,
        passthrough: bool,
    },
    /// With more options for NVRTC.
    Cuda {
        text: String,
        options: Vec<String>,
    },
    Ptx(String),
    Closure(Closure),
}

/// Runs a whole grid of so many workgroups on the CPU.
pub type Closure = Arc<dyn Fn(Frame<'_>, [u32; 3]) + Send + Sync>;

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let language = match self.code {
            Code::Wgsl(_) => "WGSL",
            Code::Spirv { passthrough: false, .. } => "SPIR-V",
            Code::Spirv { passthrough: true, .. } => "passthrough SPIR-V",
            Code::Cuda { .. } => "CUDA C++",
            Code::Ptx(_) => "PTX",
            Code::Closure(_) => return f.write_str("a closure"),
        };
        write!(f, "{language} `{}`", self.entry)
    }
}

/// What a backend made of a [`Source`]. Equality is identity.
#[derive(Clone)]
pub struct Loaded(Arc<dyn Any + Send + Sync>, Arc<[(usize, u64)]>);

impl Loaded {
    /// Wraps a backend's own type.
    pub fn new(native: impl Any + Send + Sync) -> Self {
        Self::with_least_bytes(native, Vec::new())
    }

    /// The same for code that needs some bindings, given by their numbers, to have so many bytes.
    pub fn with_least_bytes(native: impl Any + Send + Sync, least: Vec<(usize, u64)>) -> Self {
        Self(Arc::new(native), least.into())
    }

    /// The bindings and sizes given to [`with_least_bytes`](Self::with_least_bytes).
    pub fn least_bytes(&self) -> &[(usize, u64)] {
        &self.1
    }

    /// The value given to [`new`](Self::new).
    pub fn native<T: Any>(&self) -> BackendResult<&T> {
        let foreign = || BackendError::Failed("the kernel belongs to another backend".into());
        self.0.downcast_ref().ok_or_else(foreign)
    }
}

impl PartialEq for Loaded {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Loaded {}

impl Hash for Loaded {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).addr().hash(hasher);
    }
}

impl fmt::Debug for Loaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loaded({:p})", Arc::as_ptr(&self.0).cast::<()>())
    }
}
