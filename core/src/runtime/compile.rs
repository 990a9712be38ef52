//! Traces a function into a program.

use super::Site;
use super::program::{Port, Program, Source};
use super::trace::Trace;
use crate::backend::{Layout, View};
use crate::graph::{Graph, Value, maps};
use crate::{Error, Result, Tensor};

/// Traces `function` once, and plans its ops as a whole: steps are fused, temporaries share
/// memory, and the result replays without planning or allocating.
///
/// `inputs` and `state` are examples that fix the shapes and dtypes. The function is given
/// stand-ins for them, which have no values to read. It may capture other tensors, such as weights,
/// which the program keeps as they are now. It changes state by writing to a tensor of the slice
/// or by assigning one. Nothing runs until [`Program::run`].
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
    let examples = || inputs.iter().chain(state);
    let Some(device) = examples().next().map(Tensor::device) else {
        let problem = "a program needs an input or state, which tells its device";
        return Err(Error::without_operands("compile", problem));
    };
    let site = Site::on("compile", device);
    let ports = examples().map(|example| Port::like(&site, example)).collect::<Result<Vec<_>>>()?;
    let values = ports.iter().map(|port| Value::Given(port.sharding)).collect();
    let trace = Trace::new(Graph { values, steps: Vec::new() });
    let stand_in = |(value, port): (usize, &Port)| {
        port.tensor(device, trace.stand_in(value, port.sharding, value >= inputs.len()))
    };
    let mut stand_ins: Vec<Tensor> = ports.iter().enumerate().map(stand_in).collect();
    let (traced_inputs, new_state) = stand_ins.split_at_mut(inputs.len());
    let returned = function(traced_inputs, new_state);

    let mut tape = trace.end().expect("only this call ends the trace");
    let returned = returned?;
    let mut view_of = |tensor: &Tensor| {
        site.require_here(tensor)?;
        Ok(tensor.view(trace.value_of(&site, &mut tape, &tensor.data)?))
    };
    let mut doubts: Vec<Tensor> = Vec::new();
    for doubt in returned.iter().chain(&*new_state).filter_map(Tensor::doubt_tensor) {
        if !doubts.iter().any(|known| known.data.is(&doubt.data)) {
            doubts.push(doubt);
        }
    }
    let doubts = doubts.iter().map(&mut view_of).collect::<Result<Vec<_>>>()?;
    let returned = returned.iter().map(&mut view_of).collect::<Result<Vec<_>>>()?;
    for (index, (port, tensor)) in ports[inputs.len()..].iter().zip(&*new_state).enumerate() {
        port.check(&site, "the new state", index, tensor)?;
    }
    let new_state = new_state.iter().map(view_of).collect::<Result<Vec<_>>>()?;

    let graph = &mut tape.graph;
    let doubt = graph.join_doubts(doubts);
    let outputs: Vec<View> =
        returned.iter().chain(&doubt).map(|view| keep_output(graph, view)).collect();
    write_back(graph, inputs.len(), &new_state);

    let mut sources = vec![None; graph.values.len()];
    let arguments = (0..inputs.len()).map(Source::Input).chain((0..state.len()).map(Source::State));
    let arguments = arguments.enumerate();
    let constants =
        tape.constants.into_values().map(|(at, storage)| (at, Source::Constant(storage)));
    let results =
        outputs.iter().enumerate().map(|(index, view)| (view.slot, Source::Output(index)));
    for (value, source) in arguments.chain(constants).chain(results) {
        sources[value] = Some(source);
    }
    Program::new(&site, &tape.graph, ports, sources, (&outputs, returned.len()), (inputs, state))
}

/// Gives a returned tensor a dense value of its own that outlives the run.
fn keep_output(graph: &mut Graph, view: &View) -> View {
    let value = &graph.values[view.slot];
    let owned = value.is_temporary() && view.is_whole(value.len());
    let slot = if owned { view.slot } else { graph.copy(view).slot };
    graph.keep(slot);
    View { slot, dtype: view.dtype, layout: Layout::dense(&view.shape) }
}

/// Ends the graph with a copy over each state that was assigned. The states are the values from
/// `first` on. Planning removes the copies that are not needed.
fn write_back(graph: &mut Graph, first: usize, new_state: &[View]) {
    let states = first..first + new_state.len();
    let mut copies = Vec::new();
    for (slot, new) in states.clone().zip(new_state) {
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
