//! Traces a function into a program.

use std::collections::HashSet;
use std::sync::Arc;

use heapwise_backend::{Layout, View};

use super::Site;
use super::port::Port;
use super::program::{Ports, Program, Source};
use super::trace::Trace;
use crate::graph::{Graph, maps};
use crate::{Device, Error, Result, Tensor};

/// Traces `function` once, and plans its ops as a whole: steps are fused, temporaries share
/// memory, and the result replays without planning or allocating.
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
    compile_boxed(inputs, state, Box::new(function))
}

type Function<'a> = Box<dyn FnOnce(&[Tensor], &mut [Tensor]) -> Result<Vec<Tensor>> + 'a>;

/// Not generic, so that each caller does not build a copy of it.
fn compile_boxed(inputs: &[Tensor], state: &[Tensor], function: Function) -> Result<Program> {
    let Some(device) = inputs.iter().chain(state).next().map(Tensor::device) else {
        let problem = "a program needs an input or state, which tells its device";
        return Err(Error::without_operands("compile", problem));
    };
    let mut tracer = Tracer::new(device);
    let mut stand_ins = |examples: &[Tensor], writable| -> Result<Vec<Tensor>> {
        examples.iter().map(|example| tracer.add(example, writable)).collect()
    };
    let (traced_inputs, mut new_state) = (stand_ins(inputs, false)?, stand_ins(state, true)?);
    let returned = function(&traced_inputs, &mut new_state)?;
    let written = inputs.iter().map(|_| None).chain(new_state.into_iter().map(Some));
    tracer.build(&returned, &Vec::from_iter(written), Some((inputs, state)))
}

/// [`compile`] in parts, for a framework that learns a function's arguments, and which of them it
/// writes, only by running it.
pub struct Tracer {
    device: Device,
    trace: Arc<Trace>,
    /// The form of each stand-in, and its value in the graph.
    arguments: Vec<(Port, usize)>,
}

impl Tracer {
    /// Starts a trace with no arguments.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), trace: Trace::new(), arguments: Vec::new() }
    }

    /// The device of the program.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Adds an argument like `example`, and gives its stand-in. Ops on that join the trace.
    pub fn stand_in(&mut self, example: &Tensor) -> Result<Tensor> {
        self.add(example, true)
    }

    /// A stand-in that is no argument: the program keeps this tensor, and reads it where it lies on
    /// each run. Ops on a captured tensor itself would run only once, while it is traced.
    pub fn constant(&self, tensor: &Tensor) -> Result<Tensor> {
        let operands = [tensor];
        let site = Site::packed("compile", &operands)?;
        Site::on("compile", &self.device).require_here(tensor)?;
        let stand_in = Tensor { data: self.trace.constant(&site, &tensor.data)?, ..tensor.clone() };
        if tensor.has_loose_bools() { stand_in.not_equal(false) } else { Ok(stand_in) }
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
        self.build(returned, written, None)
    }

    fn add(&mut self, example: &Tensor, writable: bool) -> Result<Tensor> {
        let site = Site::on("compile", &self.device);
        let port = Port::like(&site, example)?;
        let (value, data) = self.trace.argument(&site, port.sharding, writable)?;
        let stand_in = port.tensor(&self.device, data);
        self.arguments.push((port, value));
        Ok(stand_in)
    }

    fn build(
        &self,
        returned: &[Tensor],
        written: &[Option<Tensor>],
        examples: Option<(&[Tensor], &[Tensor])>,
    ) -> Result<Program> {
        let site = Site::on("compile", &self.device);
        let (wanted, given) = (self.arguments.len(), written.len());
        site.require(wanted == given, format_args!("there are {wanted} stand-ins, not {given}"))?;
        let mut tape = self.trace.end(&site)?;
        let mut view_of = |tensor: &Tensor| -> Result<View> {
            site.require_here(tensor)?;
            Ok(tensor.view(self.trace.value_of(&site, &mut tape, &tensor.data)?))
        };
        let (mut ports, mut sources, mut new_state) = (Ports::default(), Vec::new(), Vec::new());
        for ((port, value), new) in self.arguments.iter().zip(written) {
            if let Some(new) = new {
                port.check(&site, "the new state", ports.state.len(), new)?;
                new_state.push((*value, view_of(new)?));
                sources.push((*value, Source::State(ports.state.len())));
                ports.state.push(port.clone());
            } else {
                sources.push((*value, Source::Input(ports.inputs.len())));
                ports.inputs.push(port.clone());
            }
        }
        let mut seen = HashSet::new();
        let doubts = returned.iter().chain(written.iter().flatten());
        ports.is_doubted = doubts.clone().map(|tensor| tensor.open_doubt().is_some()).collect();
        let doubts = doubts.filter_map(Tensor::doubt_tensor).filter(|d| seen.insert(d.data.id()));
        let doubts = doubts.map(|doubt| view_of(&doubt)).collect::<Result<Vec<_>>>()?;
        let results = returned.iter().map(view_of).collect::<Result<Vec<_>>>()?;

        let graph = &mut tape.graph;
        let doubt = graph.join_doubts(doubts);
        let outputs = Vec::from_iter(results.iter().chain(&doubt).map(|v| keep_output(graph, v)));
        write_back(graph, &new_state);

        let constants = tape.constants.into_values().map(|(at, own)| (at, Source::Constant(own)));
        let results = outputs.iter().enumerate().map(|(at, view)| (view.slot, Source::Output(at)));
        let mut by_value = vec![None; graph.values.len()];
        for (value, source) in sources.into_iter().chain(constants).chain(results) {
            by_value[value] = Some(source);
        }
        let mut targets = graph.steps.iter().flat_map(|step| step.outputs());
        site.require(
            !targets.any(|out| matches!(by_value[out.slot], Some(Source::Input(_)))),
            "an input was written in place; make it state",
        )?;
        Program::new(&site, graph, ports, by_value, (&outputs, returned.len()), examples)
    }
}

/// Gives a returned tensor a dense value of its own that outlives the run.
fn keep_output(graph: &mut Graph, view: &View) -> View {
    let value = &graph.values[view.slot];
    let owned = value.is_temporary() && view.is_whole(value.len());
    let slot = if owned { view.slot } else { graph.copy(view).slot };
    graph.keep(slot);
    View { slot, dtype: view.dtype, layout: Layout::dense(&view.shape) }
}

/// Ends the graph with a copy over each state that was assigned, given as its value and its new
/// contents. Planning removes the copies that are not needed.
fn write_back(graph: &mut Graph, new_state: &[(usize, View)]) {
    let states: HashSet<usize> = new_state.iter().map(|&(slot, _)| slot).collect();
    let mut copies = Vec::new();
    for &(slot, ref new) in new_state {
        if new.slot == slot && new.is_contiguous() {
            continue;
        }
        // Every state is read before any is written, so that two can change places.
        let source = if states.contains(&new.slot) { graph.copy(new) } else { new.clone() };
        let out = View { slot, dtype: new.dtype, layout: Layout::dense(&new.shape) };
        copies.push(maps::convert(&source, &out));
    }
    copies.into_iter().for_each(|copy| graph.push(copy));
}
