//! A user's own kernel: what it takes, its code, and one launch of it.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{BackendError, BackendResult, Signature, View};
use crate::kernel::{Frame, Rows};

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
pub struct Loaded(Arc<dyn Any + Send + Sync>, pub(crate) Arc<[(usize, u64)]>);

impl Loaded {
    /// Wraps a backend's own type.
    pub fn new(native: impl Any + Send + Sync) -> Self {
        Self::with_least_bytes(native, Vec::new())
    }

    /// The same for code that needs some bindings, given by their numbers, to have so many bytes.
    pub fn with_least_bytes(native: impl Any + Send + Sync, least: Vec<(usize, u64)>) -> Self {
        Self(Arc::new(native), least.into())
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

/// One launch of a kernel that the backend [loaded](super::Backend::load).
#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    /// The backend's own form of it.
    pub loaded: Loaded,
    /// What it takes.
    pub signature: &'static Signature,
    /// One for each of the signature's. Each is contiguous and not empty, and starts at a multiple
    /// of 256 bytes. The kernel may read what it writes, and may touch the rest of the last word.
    pub tensors: Vec<View>,
    /// The push constants, as long as the signature says.
    pub constants: SmallVec<[u8; 32]>,
    /// How many workgroups run.
    pub grid: Workgroups,
}

/// How many workgroups run along each axis. None is past the device's limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Workgroups {
    /// At least one.
    Direct(Extent),
    /// What a u32 `[3]` at the start of its slot holds by then, which may be 0. The slot is in no
    /// other operand, and an earlier step of the plan wrote it.
    Indirect(View),
}

/// A grid that the host knows, in a form that can be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Extent {
    /// Threads, or workgroups.
    pub(crate) items: [usize; 3],
    pub(crate) per_workgroup: [u32; 3],
    pub(crate) limit: [u32; 3],
}

impl Extent {
    pub(crate) fn wanted(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.items[axis].div_ceil(self.per_workgroup[axis] as usize))
    }

    /// The workgroups along each axis.
    pub fn counts(&self) -> [u32; 3] {
        let wanted = self.wanted();
        [0, 1, 2].map(|axis| wanted[axis].min(self.limit[axis] as usize) as u32)
    }
}

impl Custom {
    /// The rows that a row-wise launch covers.
    pub fn rows(&self) -> Option<Rows> {
        let at = self.signature.rows_offset()?;
        let [first, count] = bytemuck::pod_read_unaligned(&self.constants[at..at + 8]);
        Some(Rows { first, count })
    }

    pub(crate) fn set_rows(&mut self, Rows { first, count }: Rows) {
        if let Some(at) = self.signature.rows_offset() {
            self.constants[at..at + 8].copy_from_slice(bytemuck::bytes_of(&[first, count]));
        }
    }

    /// A row-wise launch on some of its rows, whose tensors then start anywhere.
    pub fn narrow(&self, run: Range<usize>) -> Self {
        let (mut piece, rows) = (self.clone(), self.rows().unwrap_or_default());
        piece.set_rows(Rows { first: rows.first + run.start as u32, count: run.len() as u32 });
        for (view, parameter) in piece.tensors.iter_mut().zip(self.signature.tensors) {
            if !parameter.whole {
                *view = view.part(0, run.start, run.len());
            }
        }
        if let Workgroups::Direct(extent) = &mut piece.grid {
            extent.items[0] = extent.items[0] / rows.count as usize * run.len();
        }
        piece
    }
}
