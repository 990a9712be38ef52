//! The custom kernels that a device has loaded.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use heapwise_backend::{Backend, BackendError, Loaded, Signature, Source};
use parking_lot::Mutex;

use crate::Result;
use crate::runtime::OpContext;

/// Each loaded kernel by the address of its sources, which the weak handle keeps from being reused.
#[derive(Default)]
pub(crate) struct Library(Mutex<HashMap<usize, Entry>>);

type Entry = (Weak<Vec<Source>>, Loaded);

impl Library {
    /// Loads the first of the sources that the device takes, once.
    pub fn load(
        &self,
        context: &OpContext<'_>,
        signature: &'static Signature,
        sources: &Arc<Vec<Source>>,
    ) -> Result<Loaded> {
        let address = Arc::as_ptr(sources).addr();
        if let Some((_, loaded)) = self.0.lock().get(&address) {
            return Ok(loaded.clone());
        }
        let (bytes, most) = (signature.constant_bytes(), Signature::MAX_CONSTANT_BYTES);
        if bytes > most {
            return Err(context.failed(BackendError::Rejected(format!(
                "it has {bytes} bytes of push constants, past the limit of {most}; move some to a \
                 tensor"
            ))));
        }
        let device = context.device;
        for source in sources.iter() {
            let load = || match device.0.backend.load(signature, source) {
                Err(BackendError::Rejected(why)) => {
                    Err(BackendError::Rejected(format!("{source} is refused: {why}")))
                }
                outcome => outcome,
            };
            if let Some(loaded) =
                device.with_free_memory(load).map_err(|fault| context.failed(fault))?
            {
                let mut known = self.0.lock();
                known.retain(|_, (sources, _)| sources.strong_count() > 0);
                let entry = known.entry(address).or_insert((Arc::downgrade(sources), loaded));
                return Ok(entry.1.clone());
            }
        }
        Err(context.failed(BackendError::Rejected(format!(
            "the kernel has [{}], and this device runs none of them; add a closure for cpu, WGSL or \
             SPIR-V for vulkan and wgpu, or CUDA C++ or PTX for cuda",
            list(sources)
        ))))
    }
}

pub(super) fn list(sources: &[Source]) -> String {
    sources.iter().map(Source::to_string).collect::<Vec<_>>().join(", ")
}
