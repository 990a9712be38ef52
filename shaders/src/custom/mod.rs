//! Users' own WGSL and SPIR-V: checked against their arguments and the device, and dispatched.
//!
//! Both languages have their interface read from SPIR-V, so that there is one `reflect`.

mod limits;
mod reflect;
mod translate;

use std::any::Any;
use std::sync::Arc;

use heapwise_backend::{
    self as backend, Custom, Loaded, Parameter, Signature, Source, View, Workgroups,
};
pub use translate::checked_spirv;

use crate::{Arithmetic, Binding, Capabilities, Code, Dispatch, Grid, Module, ParamsPath, Patch};

/// What a backend does with SPIR-V that is not marked for passthrough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpirvPath {
    /// Hands it to the driver.
    Native,
    /// Translates it with naga.
    Translated,
}

/// A custom kernel on one device.
pub(crate) struct Pipeline {
    pub module: Arc<Module>,
    /// The backend's own.
    pub native: Arc<dyn Any + Send + Sync>,
}

/// The shader of a source, or `None` if the device does not run its kind, or what is wrong with it.
pub(crate) fn module(
    capabilities: &Capabilities,
    path: SpirvPath,
    signature: &Signature,
    Source { code, entry }: &Source,
) -> Result<Option<Module>, String> {
    let check = |words: &[u32]| {
        let found = reflect::reflect(words, entry)?;
        signature.check(&found.interface)?;
        limits::check(capabilities, signature, &found).map(|()| found)
    };
    let mut code = match code {
        backend::Code::Wgsl(text) => {
            let module = translate::from_wgsl(text, entry, capabilities.arithmetic)?;
            check(&checked_spirv(&module, entry)?)?;
            Code::Checked(Box::new(module))
        }
        backend::Code::Spirv { bytes, passthrough }
            if *passthrough || path == SpirvPath::Native =>
        {
            let Some(latest) = capabilities.spirv_version else { return Ok(None) };
            let words = reflect::words(bytes)?;
            limits::check_version(latest, &check(&words)?)?;
            Code::Native(words)
        }
        backend::Code::Spirv { bytes, .. } => {
            let words = reflect::words(bytes)?;
            check(&words)?;
            Code::Checked(Box::new(translate::from_spirv(&words, entry)?))
        }
        _ => return Ok(None),
    };
    let mut params_bytes = signature.constant_bytes() as u32;
    let mut params = ParamsPath::Immediate;
    if let Code::Checked(module) = &mut code {
        // naga counts the padding at the end of a struct.
        params_bytes = params_bytes.next_multiple_of(16);
        if params_bytes > capabilities.immediate_bytes {
            translate::constants_to_uniform(module, signature.tensors.len() as u32)?;
            params = ParamsPath::Uniform;
        }
    }
    Ok(Some(Module {
        key: None,
        name: signature.name,
        code,
        entry: entry.clone(),
        writes: signature.tensors.iter().map(|parameter| parameter.writes).collect(),
        params,
        params_bytes,
        uses_subgroups: false,
        matrices: None,
        arithmetic: Arithmetic::Unspecified,
    }))
}

/// Hands a kernel to the engine, which keeps a checked one from tensors that are too short.
pub(crate) fn loaded(pipeline: Pipeline) -> Loaded {
    let least_bytes = match &pipeline.module.code {
        Code::Checked(module) => translate::least_bytes(module),
        _ => Vec::new(),
    };
    Loaded::with_least_bytes(pipeline, least_bytes)
}

pub(crate) fn pipeline(step: &Custom) -> &Pipeline {
    step.loaded.native().expect("a device launches only what it loaded")
}

/// The dispatch of the step at `at`, with no barrier.
pub(crate) fn dispatch(at: usize, step: &Custom) -> Dispatch {
    // Only the tensor is bound, so that the shader can ask for its length.
    let binding = |(view, parameter): (&View, &Parameter)| {
        let [start, bytes] = [view.offset, view.len()].map(|n| (n * view.dtype.size()) as u64);
        let range = Some(start..start + bytes.next_multiple_of(4));
        Binding { slot: view.slot, writes: parameter.writes, range }
    };
    let (module, mut params) = (pipeline(step).module.clone(), step.constants.to_vec());
    params.resize(module.params_bytes as usize, 0);
    Dispatch {
        step: at,
        module,
        bindings: step.tensors.iter().zip(step.signature.tensors).map(binding).collect(),
        params,
        patches: step.argument_bytes().map(|from| Patch { to: from.start, from }).collect(),
        workgroups: match &step.grid {
            Workgroups::Direct(extent) => Grid::Direct(extent.counts()),
            Workgroups::Indirect(counts) => {
                Grid::Indirect { slot: counts.slot, offset: counts.dtype.bytes(counts.offset) }
            }
        },
        barrier: false,
    }
}
