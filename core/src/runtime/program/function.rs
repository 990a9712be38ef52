//! A traced function, and the arguments that it takes.

use std::sync::Arc;

use foldhash::HashMap;
use heapwise_backend::Layout;
use heapwise_graph::{Graph, Lengths, Type};

use crate::memory::Storage;
use crate::runtime::OpContext;
use crate::runtime::trace::Tape;
use crate::{Result, Tensor};

/// Its results are what it returned, then an error flag if it has one, and then the new state.
pub(in crate::runtime) struct Function {
    pub graph: Graph,
    pub lengths: Lengths,
    /// One for each parameter.
    pub sources: Vec<Source>,
    pub inputs: Vec<Port>,
    pub state: Vec<Port>,
    /// The memory of what it captured, each once.
    pub constants: Vec<Arc<Storage>>,
    /// For each returned tensor and then each state, whether it comes from an op that checks indices.
    pub is_flagged: Vec<bool>,
    pub options: Options,
}

/// How a [`Tracer`](crate::Tracer) has been asked to compile.
#[derive(Clone, Copy)]
pub(in crate::runtime) struct Options {
    pub rewrites: bool,
    pub keeps_layouts: bool,
}

/// What a parameter is. A run's tensors are the inputs, then the state, and then the constants.
pub(in crate::runtime) enum Source {
    /// The input or the state at this place among them.
    Argument(usize),
    /// A view of the constant at this place.
    Constant(usize, Tensor),
}

/// The form of an argument.
pub(in crate::runtime) struct Port {
    pub ty: Type,
    /// Each dynamic axis, and its greatest length.
    pub bounds: Vec<(usize, usize)>,
    /// Whether rewrites may rely on its elements.
    pub is_steady: bool,
    /// Whether it has been given so many views that a copy costs less than a plan for each.
    pub copies_views: bool,
}

impl Function {
    /// Each port comes with whether it is state.
    pub fn new(
        tape: Tape,
        ports: Vec<(Port, bool)>,
        is_flagged: Vec<bool>,
        options: Options,
    ) -> Self {
        let first_state = ports.iter().filter(|(_, is_state)| !is_state).count();
        let (mut inputs, mut state, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        let (mut ports, mut places) = (ports.into_iter(), HashMap::default());
        let source = |captured: Option<Tensor>| {
            if let Some(tensor) = captured {
                let place = *places.entry(tensor.data.id()).or_insert_with(|| {
                    constants.extend(tensor.data.storage().cloned());
                    constants.len() - 1
                });
                return Some(Source::Constant(place, tensor));
            }
            let (port, is_state) = ports.next()?;
            let place = if is_state { first_state + state.len() } else { inputs.len() };
            if is_state { &mut state } else { &mut inputs }.push(port);
            Some(Source::Argument(place))
        };
        let sources = tape.captured.into_iter().filter_map(source).collect();
        Self {
            graph: tape.graph,
            lengths: tape.lengths,
            sources,
            inputs,
            state,
            constants,
            is_flagged,
            options,
        }
    }

    /// How many tensors it returned.
    pub fn returned(&self) -> usize {
        self.is_flagged.len() - self.state.len()
    }

    pub fn check(
        &self,
        context: &OpContext<'_>,
        inputs: &[Tensor],
        state: &[Tensor],
    ) -> Result<()> {
        for (role, ports, tensors) in
            [("input", &self.inputs, inputs), ("state", &self.state, state)]
        {
            let (wanted, given) = (ports.len(), tensors.len());
            context.require(
                wanted == given,
                format_args!("the program takes {wanted} {role} tensors, not {given}"),
            )?;
            for (index, (port, tensor)) in ports.iter().zip(tensors).enumerate() {
                context.require_here(tensor)?;
                tensor.data.stored(context)?;
                let (ty, shape) = (&port.ty, tensor.shape());
                context.require(
                    port.fits(tensor),
                    format_args!(
                        "{role} {index} is {}{shape:?}, but the program is compiled for {ty}",
                        tensor.dtype
                    ),
                )?;
                for &(axis, bound) in &port.bounds {
                    let length = shape[axis];
                    context.require(
                        length <= bound,
                        format_args!(
                            "{role} {index} has length {length} along axis {axis}, past its bound of \
                             {bound}; compile with a higher bound"
                        ),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Whether the plan reads the argument at a place through its own strides, and not as a dense tensor.
    pub fn reads_view(&self, place: usize, argument: &Tensor) -> bool {
        self.options.keeps_layouts
            && self.inputs.get(place).is_some_and(|port| !port.copies_views)
            && argument.is_view()
            && !argument.is_empty()
    }

    /// The layout of each parameter among a run's tensors, given those of the arguments.
    pub fn arguments(&self, layouts: &[Layout]) -> Vec<heapwise_backend::View> {
        let types = self.graph.types_of(&self.graph.parameters);
        let view = |(source, ty): (&Source, &Type)| {
            let (slot, layout) = match source {
                Source::Argument(place) => (*place, layouts[*place].clone()),
                Source::Constant(place, tensor) => (layouts.len() + place, tensor.layout.clone()),
            };
            heapwise_backend::View { slot, dtype: ty.dtype, layout }
        };
        self.sources.iter().zip(types).map(view).collect()
    }
}

impl Port {
    /// Whether a tensor has its dtype, and its fixed lengths.
    pub fn fits(&self, tensor: &Tensor) -> bool {
        let mut lengths = self.ty.shape.iter().zip(tensor.shape());
        tensor.dtype == self.ty.dtype
            && tensor.rank() == self.ty.rank()
            && lengths.all(|(dim, &length)| dim.is_symbolic() || dim.get() == length)
    }
}
