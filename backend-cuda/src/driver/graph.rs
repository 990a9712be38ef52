//! CUDA graphs.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::result::{graph, stream};
use cudarc::driver::{DriverError, sys};
use heapwise_core::backend::BackendResult;

use super::context::CAPTURES;
use super::{Check, Context, Stream};

const CAPTURE_TRIES: usize = 4;

/// Launches that were captured once, and start again with one call.
pub struct Graph {
    context: Arc<Context>,
    raw: sys::CUgraphExec,
}

// SAFETY: a graph may move between threads, though only one may use it at a time.
unsafe impl Send for Graph {}

impl Graph {
    /// Captures what `launch` queues. The stream is a new one, so other threads keep using theirs.
    ///
    /// A capture is void if any thread waits for the whole context meanwhile, as a sanitizer
    /// may. It is then made again, and `None` means that every try was void.
    pub fn capture(
        context: &Arc<Context>,
        mut launch: impl FnMut(&Stream) -> BackendResult<()>,
    ) -> BackendResult<Option<Self>> {
        (0..CAPTURE_TRIES)
            .find_map(|_| Self::capture_once(context, &mut launch).transpose())
            .transpose()
    }

    fn capture_once(
        context: &Arc<Context>,
        launch: impl FnOnce(&Stream) -> BackendResult<()>,
    ) -> BackendResult<Option<Self>> {
        let (_capturing, _entered) = (CAPTURES.read(), context.enter()?);
        let stream = Stream::new(context)?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is alive, and nothing else uses it.
        unsafe { stream::begin_capture(stream.raw(), mode) }.check("cuStreamBeginCapture")?;
        let launched = launch(&stream);
        // SAFETY: the capture began above.
        let template = match unsafe { stream::end_capture(stream.raw()) } {
            Ok(template) => template,
            Err(DriverError(sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)) => {
                return Ok(None);
            }
            Err(error) => return launched.and(Err(error).check("cuStreamEndCapture")),
        };
        let mut raw = ptr::null_mut();
        let instantiated = launched.and_then(|()| {
            // SAFETY: the capture made the template, and `raw` is a local.
            unsafe { sys::cuGraphInstantiateWithFlags(&mut raw, template, 0) }
                .check("cuGraphInstantiate")
        });
        // SAFETY: the template is not used again, and the instance does not refer to it.
        let _ = unsafe { graph::destroy(template) };
        instantiated.map(|()| Some(Self { context: context.clone(), raw }))
    }

    /// Queues the captured launches.
    ///
    /// # Safety
    /// The memory and the modules that they use must live until they have finished.
    pub unsafe fn launch(&mut self, stream: &Stream) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        // SAFETY: both objects are alive, and the caller vouches for the rest.
        unsafe { graph::launch(self.raw, stream.raw()) }.check("cuGraphLaunch")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: `self` owns the graph, and the driver keeps it until its launches have finished.
        self.context.destroy(|| unsafe { graph::exec_destroy(self.raw) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::cards;

    #[test]
    #[ignore = "needs a GPU"]
    fn a_void_capture_is_made_again_a_few_times() {
        let context = Context::new(&cards().unwrap()[0]).unwrap();
        for void_tries in 0..=CAPTURE_TRIES {
            let mut tries = 0;
            let graph = Graph::capture(&context, |stream| {
                tries += 1;
                // Waiting for a stream voids its capture.
                if tries <= void_tries { stream.wait() } else { Ok(()) }
            });
            assert_eq!(graph.unwrap().is_some(), void_tries < CAPTURE_TRIES);
            assert_eq!(tries, CAPTURE_TRIES.min(void_tries + 1));
        }
    }
}
