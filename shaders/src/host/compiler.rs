//! Turns a plan into pipelines, compiling each shader once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use heapwise_backend::{
    BackendError, BackendResult, Constant, KernelCache, Loaded, Plan, Signature, Source, Step,
    Timing,
};

use crate::custom::{self, SpirvPath};
use crate::lower::{Modules, lower_with};
use crate::{Capabilities, Dispatch, Module, ModuleKey, ParamsPath};

/// The largest alignment that either API may ask of a uniform binding.
const UNIFORM_ALIGNMENT: usize = 256;

/// Shader compilers recurse, so their threads get the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

/// One device's capabilities, and its pipelines of type `P`.
pub struct Compiler<P> {
    capabilities: Capabilities,
    modules: Modules,
    pipelines: KernelCache<ModuleKey, P>,
}

/// A plan, ready to be encoded.
pub struct Compiled<P> {
    /// The bytes of each scratch buffer.
    pub scratch: Vec<u64>,
    /// The dispatches, in order.
    pub launches: Vec<Launch<P>>,
    /// The contents of the uniform buffer. Empty if all parameters are immediates.
    pub uniforms: Vec<u8>,
    /// What a run adds to a [`Backlog`](super::Backlog).
    pub bytes: u64,
    /// The arguments that the uniform buffer holds, if it holds any.
    arguments: Option<Mutex<Vec<Constant>>>,
}

impl<P> Compiled<P> {
    /// Calls `queue` once the uniform buffer is right for these arguments. `write` must queue new
    /// contents for it.
    pub fn with_arguments<T>(
        &self,
        arguments: &[Constant],
        write: impl FnOnce(&[u8]) -> BackendResult<()>,
        queue: impl FnOnce() -> BackendResult<T>,
    ) -> BackendResult<T> {
        // Held throughout, so that another thread's arguments cannot come between.
        let mut held = self.arguments.as_ref().map(lock);
        if let Some(held) = held.as_deref_mut().filter(|held| *held != arguments) {
            let mut uniforms = self.uniforms.clone();
            for Launch { dispatch, uniform_offset, .. } in &self.launches {
                if let Some(offset) = *uniform_offset {
                    let params = dispatch.params_for(arguments);
                    uniforms[offset as usize..][..params.len()].copy_from_slice(&params);
                }
            }
            held.clear();
            write(&uniforms)?;
            held.extend(arguments);
        }
        queue()
    }
}

/// A dispatch with its pipeline.
pub struct Launch<P> {
    /// The compiled shader.
    pub pipeline: Arc<P>,
    /// Its arguments.
    pub dispatch: Dispatch,
    /// Where its parameters are in [`Compiled::uniforms`], unless they are immediates.
    pub uniform_offset: Option<u64>,
}

impl<P> Launch<P> {
    /// What a profile says of a launch that ran between two times.
    pub fn timing((launch, times): (&Self, &[Duration])) -> Timing {
        let Dispatch { step, module, .. } = &launch.dispatch;
        Timing { step: *step, kernel: module.name, span: times[0]..times[1] }
    }
}

impl<P: Send + Sync + 'static> Compiler<P> {
    /// Starts with no pipelines.
    pub fn new(capabilities: Capabilities) -> Self {
        Self { capabilities, modules: Modules::default(), pipelines: KernelCache::default() }
    }

    /// Frees the pipelines that no plan uses.
    pub fn release_idle(&self) {
        self.modules.release_idle();
        self.pipelines.release_idle();
    }

    /// Whether there is a kernel for this step.
    pub fn supports(&self, kernel: &Step) -> bool {
        crate::supports(&self.capabilities, kernel)
    }

    /// The tilings that a plan may ask for this step.
    pub fn tilings(&self, kernel: &Step) -> Vec<u32> {
        crate::tilings(&self.capabilities, kernel)
    }

    /// Checks a custom kernel and builds it, unless the device does not run its kind of code.
    pub fn load(
        &self,
        path: SpirvPath,
        signature: &Signature,
        source: &Source,
        build: impl FnOnce(&Module) -> BackendResult<P>,
    ) -> BackendResult<Option<Loaded>> {
        let module = custom::module(&self.capabilities, path, signature, source);
        let Some(module) = module.map_err(BackendError::Rejected)? else { return Ok(None) };
        let native = Arc::new(build(&module).map_err(|error| match error {
            BackendError::Failed(reason) => BackendError::Rejected(reason),
            other => other,
        })?);
        Ok(Some(custom::loaded(custom::Pipeline { module: Arc::new(module), native })))
    }

    /// Lowers a plan, and calls `build` for each shader that is new.
    pub fn compile(
        &self,
        plan: &Plan,
        build: impl Fn(&Module) -> BackendResult<P> + Sync,
    ) -> BackendResult<Compiled<P>> {
        let schedule = lower_with(&self.capabilities, &self.modules, plan);
        let pipelines = self.pipelines_of(&schedule.dispatches, build)?;
        let mut uniforms = Vec::new();
        let launches = schedule.dispatches.into_iter().map(|dispatch| {
            let uniform_offset = (dispatch.module.params == ParamsPath::Uniform).then(|| {
                let offset = uniforms.len() as u64;
                uniforms.extend(&dispatch.params);
                uniforms.resize(uniforms.len().next_multiple_of(UNIFORM_ALIGNMENT), 0);
                offset
            });
            let pipeline = match &plan.steps[dispatch.step] {
                Step::Custom(step) => custom::pipeline(step).native.clone().downcast().ok(),
                _ => dispatch.module.key.map(|key| pipelines[&key].clone()),
            };
            Launch { pipeline: pipeline.expect("it was built here"), dispatch, uniform_offset }
        });
        let launches = Vec::from_iter(launches);
        let is_patched =
            |own: &Launch<P>| own.uniform_offset.is_some() && !own.dispatch.patches.is_empty();
        Ok(Compiled {
            arguments: launches.iter().any(is_patched).then(Mutex::default),
            scratch: schedule.scratch,
            launches,
            uniforms,
            bytes: super::weight_of(plan),
        })
    }

    /// Shares the new shaders between this thread and as many others as there are cores.
    fn pipelines_of(
        &self,
        dispatches: &[Dispatch],
        build: impl Fn(&Module) -> BackendResult<P> + Sync,
    ) -> BackendResult<HashMap<ModuleKey, Arc<P>>> {
        let modules = dispatches.iter().filter_map(|own| Some((own.module.key?, &*own.module)));
        let (mut pipelines, mut missing) = (HashMap::new(), Vec::new());
        for (key, module) in HashMap::<_, _>::from_iter(modules) {
            match self.pipelines.get(&key) {
                Some(pipeline) => _ = pipelines.insert(key, pipeline),
                None => missing.push((key, module)),
            }
        }
        let threads = match missing.len() {
            0 | 1 => 1,
            count => thread::available_parallelism().map_or(1, usize::from).min(count),
        };
        let (pipelines, missing) = (Mutex::new(pipelines), Mutex::new(missing));
        let next = || lock(&missing).pop();
        let work = || {
            while let Some((key, module)) = next() {
                let pipeline = self.pipelines.insert(key, build(module)?);
                lock(&pipelines).insert(key, pipeline);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let spawn =
                |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
            let others: Vec<_> = (1..threads).flat_map(spawn).collect();
            others.into_iter().fold(work(), |result, other| {
                result.and(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })?;
        Ok(pipelines.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
