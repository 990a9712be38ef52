//! Traces a function into a program.

use std::sync::Arc;

use heapwise_graph::Dim;
use parking_lot::Mutex;

use super::OpContext;
use super::program::{Function, Options, Port, Program};
use super::trace::Trace;
use crate::tensor::error_flag;
use crate::{Device, Error, Result, Tensor};

/// Traces `function` once, and plans its ops as a whole: fast forms are found, steps are fused,
/// temporaries share memory, and the result replays without planning or allocating.
///
/// `inputs` and `state` are examples that fix the shapes and dtypes. The function is given
/// stand-ins for them, which have no values to read. It may capture other tensors, such as weights,
/// which the program keeps as they are now. It changes state by writing to a tensor of the slice
/// or by assigning one. Ops on stand-ins wait for [`Program::run`], and others run at once.
pub fn compile(
    inputs: &[Tensor],
    state: &[Tensor],
    function: impl FnOnce(&[Tensor], &mut [Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Program> {
    compile_dynamic(inputs, state, &[], function)
}

/// An axis of an input or a state that may have any length up to a bound.
#[derive(Clone, Copy, Debug)]
pub struct Dynamic {
    is_state: bool,
    place: usize,
    axis: usize,
    bound: usize,
}

impl Dynamic {
    /// `input` is a place among the inputs.
    pub const fn new(input: usize, axis: usize, bound: usize) -> Self {
        Self { is_state: false, place: input, axis, bound }
    }

    /// `state` is a place in the state. A run keeps its length.
    pub const fn of_state(state: usize, axis: usize, bound: usize) -> Self {
        Self { is_state: true, place: state, axis, bound }
    }
}

/// As [`compile`], where one trace serves every length of some axes.
///
/// In the function, the shape of a stand-in has a placeholder for such a length. Every op takes
/// that, and [`Length`](crate::Length) computes with it.
pub fn compile_dynamic(
    inputs: &[Tensor],
    state: &[Tensor],
    dynamic: &[Dynamic],
    function: impl FnOnce(&[Tensor], &mut [Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Program> {
    compile_boxed(inputs, state, dynamic, Box::new(function))
}

type Boxed<'a> = Box<dyn FnOnce(&[Tensor], &mut [Tensor]) -> Result<Vec<Tensor>> + 'a>;

/// Not generic, so that each caller does not build a copy of it.
fn compile_boxed(
    inputs: &[Tensor],
    state: &[Tensor],
    dynamic: &[Dynamic],
    function: Boxed,
) -> Result<Program> {
    let Some(device) = inputs.iter().chain(state).next().map(Tensor::device) else {
        let problem = "a program needs an input or state, which tells its device";
        return Err(Error::without_operands("compile", problem));
    };
    for &Dynamic { is_state, place, .. } in dynamic {
        let (role, tensors) = if is_state { ("state", state) } else { ("input", inputs) };
        OpContext::on("compile", device).require(
            place < tensors.len(),
            format_args!("there is no {role} {place} to make dynamic"),
        )?;
    }
    let (mut tracer, mut stand_ins) = (Tracer::new(device), Vec::new());
    for (place, example) in inputs.iter().chain(state).enumerate() {
        let is_own = |own: &&Dynamic| own.place + usize::from(own.is_state) * inputs.len() == place;
        let bounds = dynamic.iter().filter(is_own).map(|own| (own.axis, own.bound));
        stand_ins.push(tracer.dynamic(example, &Vec::from_iter(bounds))?);
    }
    let mut new_state = stand_ins.split_off(inputs.len());
    let returned = function(&stand_ins, &mut new_state)?;
    let written = inputs.iter().map(|_| None).chain(new_state.into_iter().map(Some));
    tracer.build(&returned, &Vec::from_iter(written), false)
}

/// [`compile`] in parts, for a framework that learns a function's arguments, and which of them it
/// writes, only by running it.
pub struct Tracer {
    device: Device,
    trace: Arc<Trace>,
    /// The form of each stand-in and its example, until the trace ends.
    arguments: Mutex<Vec<(Port, Tensor)>>,
    options: Options,
}

impl Tracer {
    /// Starts a trace with no arguments.
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.plain(),
            trace: Trace::new(false),
            arguments: Mutex::default(),
            options: Options { rewrites: true, keeps_layouts: false },
        }
    }

    /// Has the program compute its ops as they are written, to find a fault in a rewrite.
    pub fn without_rewrites(mut self) -> Self {
        self.options.rewrites = false;
        self
    }

    /// Has the program read an input that is a [view](Tensor::is_view) where it lies, and give each result in
    /// the layout in which it is computed, such as channels-last. That saves the copies between one program
    /// and the next, and costs a plan for each set of layouts.
    pub fn keeping_layouts(mut self) -> Self {
        self.options.keeps_layouts = true;
        self
    }

    /// The device of the program.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Adds an argument like `example`, and gives its stand-in. Ops on that join the trace.
    pub fn stand_in(&mut self, example: &Tensor) -> Result<Tensor> {
        self.add(example, &[], false)
    }

    /// As [`stand_in`](Self::stand_in), where each `(axis, bound)` is [dynamic](Dynamic).
    pub fn dynamic(&mut self, example: &Tensor, bounds: &[(usize, usize)]) -> Result<Tensor> {
        self.add(example, bounds, false)
    }

    /// As [`stand_in`](Self::stand_in), for an input that seldom changes, such as a module's mask.
    /// Rewrites may read it, and the program is planned again if it then changes.
    pub fn captured(&mut self, example: &Tensor) -> Result<Tensor> {
        self.add(example, &[], true)
    }

    /// A stand-in that is no argument: the program keeps this tensor, and reads it where it lies on
    /// each run. Ops on a captured tensor itself would run only once, while it is traced.
    pub fn constant(&self, tensor: &Tensor) -> Result<Tensor> {
        self.trace.constant(&OpContext::on("compile", &self.device), tensor)
    }

    /// Whether some tensor is still a stand-in of this trace, or was computed from one.
    pub fn has_live_tensors(&self) -> bool {
        Arc::strong_count(&self.trace) > 1
    }

    /// Ends the trace and plans it. `written` has an entry for each stand-in: its last value if it is
    /// state, or `None` if it is an input. Each kind keeps its order.
    ///
    /// The program is made for a cache of them: it gives up its temporaries whenever the device is
    /// short of memory, and takes them again when it runs.
    pub fn finish(&self, returned: &[Tensor], written: &[Option<Tensor>]) -> Result<Program> {
        self.build(returned, written, true)
    }

    fn add(
        &mut self,
        example: &Tensor,
        bounds: &[(usize, usize)],
        is_steady: bool,
    ) -> Result<Tensor> {
        let context = OpContext::on("compile", &self.device);
        context.require_here(example)?;
        example.data.stored(&context)?;
        let mut ty = example.ty();
        for &(axis, _) in bounds {
            let rank = ty.rank();
            context.require(
                axis < rank,
                format_args!("there is no axis {axis} to make dynamic in a tensor of {rank} axes"),
            )?;
            ty.shape[axis] = Dim::symbol(example.shape()[axis]);
        }
        let stand_in = self.trace.argument(&context, ty.clone())?;
        self.arguments.get_mut().push((
            Port { ty, bounds: bounds.into(), is_steady, copies_views: false },
            example.clone(),
        ));
        Ok(stand_in)
    }

    fn build(
        &self,
        returned: &[Tensor],
        written: &[Option<Tensor>],
        is_cached: bool,
    ) -> Result<Program> {
        let context = OpContext::on("compile", &self.device);
        let (wanted, given) = (self.arguments.lock().len(), written.len());
        let results = || returned.iter().chain(written.iter().flatten());
        let flag = error_flag::join(&context, results().filter_map(Tensor::open_error_flag))?;
        let flag = flag.map(|flag| Tensor::dense(&self.device, &[1], flag));
        let tape = self
            .trace
            .end(&context, returned.iter().chain(&flag).chain(written.iter().flatten()))?;
        context
            .require(wanted == given, format_args!("there are {wanted} stand-ins, not {given}"))?;

        let (mut ports, mut inputs, mut state) = (Vec::new(), Vec::new(), Vec::new());
        for ((port, example), new) in
            std::mem::take(&mut *self.arguments.lock()).into_iter().zip(written)
        {
            ports.push((port, new.is_some()));
            if new.is_some() { &mut state } else { &mut inputs }.push(example);
        }
        let is_flagged = results().map(|tensor| tensor.open_error_flag().is_some()).collect();
        let function = Function::new(tape, ports, is_flagged, self.options);
        Program::new(&context, function, &inputs, &state, is_cached)
    }
}
