//! Your own kernels, as ops like the built-in ones.
//!
//! A struct that derives [`Args`] says what a kernel takes. A [`Kernel`] holds its code in one or
//! more languages, and launches it over a [`Grid`]. `docs/custom-kernels.md` is the manual.

mod args;
mod grid;
mod launch;
mod library;
mod typed;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use args::Args;
#[doc(hidden)]
pub use args::Operands;
pub use grid::Grid;
pub use heapwise_backend::Rows;
#[doc(hidden)]
pub use heapwise_backend::{Frame, Lent, Parameter, Signature};
pub use heapwise_derive::Args;
pub(crate) use library::Library;
pub use typed::Typed;

use crate::runtime::OpContext;
use crate::{Device, Result};
use heapwise_backend::{Code, Source};

/// A kernel that takes the arguments `A`. A device runs the first of its sources that it can.
///
/// It belongs to no device, and its clones share what each has compiled.
pub struct Kernel<A> {
    sources: Arc<Vec<Source>>,
    args: PhantomData<fn(A)>,
}

impl<A: Args> Kernel<A> {
    /// A kernel with no source yet.
    pub fn new() -> Self {
        Self { sources: Arc::default(), args: PhantomData }
    }

    fn with(mut self, code: Code, entry: &str) -> Self {
        Arc::make_mut(&mut self.sources).push(Source { code, entry: entry.into() });
        self
    }

    /// Adds WGSL, for `vulkan` and `wgpu`. Its accesses are checked, so none leaves its tensors.
    pub fn wgsl(self, text: &str, entry: &str) -> Self {
        self.with(Code::Wgsl(text.into()), entry)
    }

    /// Adds a SPIR-V module, from bytes of any alignment. `vulkan` hands it to the driver, and
    /// `wgpu` translates it with naga.
    ///
    /// # Safety
    /// The module must be valid for Vulkan, and every launch must stay inside its tensors and its
    /// own arrays.
    pub unsafe fn spirv(self, bytes: &[u8], entry: &str) -> Self {
        self.with(Code::Spirv { bytes: bytes.into(), passthrough: false }, entry)
    }

    /// As [`spirv`](Self::spirv), but `wgpu` too hands it to the driver, which must be a Vulkan
    /// one. It is for modules that naga refuses.
    ///
    /// # Safety
    /// As for [`spirv`](Self::spirv). A module in scalar block layout needs a device that lists
    /// that among its [features](crate::DeviceInfo::features).
    pub unsafe fn spirv_passthrough(self, bytes: &[u8], entry: &str) -> Self {
        self.with(Code::Spirv { bytes: bytes.into(), passthrough: true }, entry)
    }

    /// Adds CUDA C++, with any more options for NVRTC, such as `-I` and a folder of headers.
    ///
    /// # Safety
    /// Every launch must stay inside its tensors and its own arrays, and write only to the tensors
    /// that it is lent as `&mut`.
    pub unsafe fn cuda(self, text: &str, entry: &str, options: &[&str]) -> Self {
        let options = options.iter().map(|&option| option.into()).collect();
        self.with(Code::Cuda { text: text.into(), options }, entry)
    }

    /// Adds PTX, for `cuda`.
    ///
    /// # Safety
    /// As for [`cuda`](Self::cuda).
    pub unsafe fn ptx(self, text: &str, entry: &str) -> Self {
        self.with(Code::Ptx(text.into()), entry)
    }

    /// Adds a closure for the CPU, which does the work of a whole grid of so many workgroups. It
    /// gets the arguments with a slice for each tensor.
    ///
    /// A row-wise one is called for runs of rows, on all cores. A panic becomes an error.
    pub fn cpu(self, run: impl Fn(A::Slices<'_>, [u32; 3]) + Send + Sync + 'static) -> Self {
        let closure = move |frame: Frame<'_>, workgroups| run(A::slices(frame), workgroups);
        self.with(Code::Closure(Arc::new(closure)), "")
    }

    /// Compiles the kernel for a device, and compares its interface with `A`. The first launch
    /// there does it otherwise.
    pub fn load(&self, device: &Device) -> Result<()> {
        let context = OpContext::on(A::SIGNATURE.name, device);
        device.0.library.load(&context, A::SIGNATURE, &self.sources).map(drop)
    }

    /// Queues the kernel on the device of its tensors, in order with other ops.
    pub fn launch(&self, grid: Grid<'_>, args: A::Call<'_>) -> Result<()> {
        let mut operands = Operands::new(A::SIGNATURE);
        A::lend(args, &mut operands);
        launch::launch(&self.sources, grid, operands)
    }
}

impl<A: Args> Default for Kernel<A> {
    fn default() -> Self {
        Self::new()
    }
}

impl<A> Clone for Kernel<A> {
    fn clone(&self) -> Self {
        Self { sources: self.sources.clone(), args: PhantomData }
    }
}

impl<A: Args> fmt::Debug for Kernel<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel<{}>({})", A::SIGNATURE.name, library::list(&self.sources))
    }
}
