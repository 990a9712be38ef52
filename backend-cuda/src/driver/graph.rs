//! CUDA graphs, built node by node. A stream capture would be at the mercy of other threads.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys;
use heapwise_backend::BackendResult;

use super::{Context, Event, KernelLaunch, Stream};
use crate::libraries::cu;

/// The edge that lets a kernel start once the one before it allows.
const PROGRAMMATIC: sys::CUgraphEdgeData = sys::CUgraphEdgeData {
    from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
    to_port: 0,
    type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
    reserved: [0; 5],
};

/// A chain of nodes, each of which follows the one that was added before it.
pub struct GraphBuilder {
    context: Arc<Context>,
    raw: sys::CUgraph,
    last: Option<sys::CUgraphNode>,
    last_is_kernel: bool,
}

impl GraphBuilder {
    pub fn new(context: &Arc<Context>) -> BackendResult<Self> {
        let (_entered, mut raw) = (context.enter()?, ptr::null_mut());
        // SAFETY: the call writes one handle.
        unsafe { cu::cuGraphCreate(&mut raw, 0) }?;
        Ok(Self { context: context.clone(), raw, last: None, last_is_kernel: false })
    }

    /// # Safety
    /// The context must be current, and the launch must have its kernel's arguments.
    pub unsafe fn add_kernel(&mut self, launch: KernelLaunch<'_>) -> BackendResult<()> {
        let KernelLaunch { module, blocks, threads, arguments, overlap } = launch;
        let params = sys::CUDA_KERNEL_NODE_PARAMS {
            func: module.function,
            gridDimX: blocks[0],
            gridDimY: blocks[1],
            gridDimZ: blocks[2],
            blockDimX: threads[0],
            blockDimY: threads[1],
            blockDimZ: threads[2],
            sharedMemBytes: module.shared_bytes,
            kernelParams: arguments.as_mut_ptr(),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        };
        let overlapped = self.last.take_if(|_| overlap && self.last_is_kernel);
        let (mut node, after) = (ptr::null_mut(), self.last.as_slice());
        // SAFETY: the nodes are this graph's, and the driver copies the arguments.
        unsafe {
            cu::cuGraphAddKernelNode_v2(&mut node, self.raw, pointer(after), after.len(), &params)?;
            if let Some(earlier) = overlapped {
                cu::cuGraphAddDependencies_v2(self.raw, &earlier, &node, &PROGRAMMATIC, 1)?;
            }
        }
        (self.last, self.last_is_kernel) = (Some(node), true);
        Ok(())
    }

    /// Adds a node that places a mark.
    pub fn add_mark(&mut self, mark: &Event) -> BackendResult<()> {
        let _entered = self.context.enter()?;
        let (mut node, after) = (ptr::null_mut(), self.last.as_slice());
        // SAFETY: the nodes are this graph's, and the event is alive.
        unsafe {
            cu::cuGraphAddEventRecordNode(
                &mut node,
                self.raw,
                pointer(after),
                after.len(),
                mark.raw,
            )
        }?;
        (self.last, self.last_is_kernel) = (Some(node), false);
        Ok(())
    }

    pub fn finish(self) -> BackendResult<Graph> {
        let (_entered, mut raw) = (self.context.enter()?, ptr::null_mut());
        // SAFETY: `self` owns the graph, and the call writes one handle.
        unsafe { cu::cuGraphInstantiateWithFlags(&mut raw, self.raw, 0) }?;
        Ok(Graph { context: self.context.clone(), raw })
    }
}

/// The driver takes null for a list of no nodes.
fn pointer(nodes: &[sys::CUgraphNode]) -> *const sys::CUgraphNode {
    nodes.first().map_or(ptr::null(), ptr::from_ref)
}

impl Drop for GraphBuilder {
    fn drop(&mut self) {
        // SAFETY: `self` owns the graph, and an instance of it does not refer to it.
        self.context.destroy(|| unsafe { cu::cuGraphDestroy(self.raw) });
    }
}

/// Launches that start with one call.
pub struct Graph {
    context: Arc<Context>,
    raw: sys::CUgraphExec,
}

// SAFETY: a graph may move between threads, though only one may use it at a time.
unsafe impl Send for Graph {}

impl Graph {
    /// # Safety
    /// The context must be current. The memory, modules and events that the nodes use must live
    /// until they have finished.
    pub unsafe fn launch(&mut self, stream: &Stream) -> BackendResult<()> {
        // SAFETY: both objects are alive, and the caller vouches for the rest.
        unsafe { cu::cuGraphLaunch(self.raw, stream.raw()) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: `self` owns the graph, and the driver keeps it until its launches have finished.
        self.context.destroy(|| unsafe { cu::cuGraphExecDestroy(self.raw) });
    }
}
