//! A function at one set of lengths: its rewritten graph, and a plan for each placement of its tensors.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use heapwise_backend::{Layout, View};
use heapwise_compiler::{Destination, Given, Limits, Request};
use heapwise_graph::{Constants, Graph, Knowledge, Mismatch, Type};

use super::function::{Function, Source};
use crate::autotune::Trials;
use crate::error::Fault;
use crate::memory::{Bindings, Storage};
use crate::runtime::submission::{self, Prepared};
use crate::runtime::{OpContext, eager};
use crate::{Device, Residency, Result, Tensor};

/// How many placements a variant keeps a plan for.
const MAX_PLANS: usize = 4;

pub(super) struct Variant {
    /// Those of the inputs and the state, as the plans read them.
    layouts: Vec<Layout>,
    /// The places of the inputs that are read as views.
    views: Vec<usize>,
    pub graph: Graph,
    arguments: Vec<View>,
    destinations: Vec<Destination>,
    /// The values that were computed from constants alone. They are a run's last tensors.
    pub folded: Vec<Arc<Storage>>,
    /// The memory whose contents the graph depends on, with its place if it is an input.
    pub relied_on: Vec<(Option<usize>, Arc<Storage>)>,
    /// The most recently used comes first.
    pub plans: Vec<Plan>,
}

pub(super) struct Plan {
    pub given: Vec<Given>,
    residency: Residency,
    limits: Limits,
    pub prepared: Prepared,
    /// The sizes of its workspace, the largest first, and the place among those of each buffer.
    pub sizes: Vec<u64>,
    pub ranks: Vec<usize>,
    pub bindings: Arc<Bindings>,
}

/// The tensors of a graph's parameters, as rewrites see them.
struct Known<'a> {
    function: &'a Function,
    tensors: Vec<&'a Tensor>,
    read: RefCell<Vec<usize>>,
}

impl Constants for Known<'_> {
    fn knowledge(&self, parameter: usize) -> Knowledge {
        let is_steady =
            |place: usize| self.function.inputs.get(place).is_some_and(|port| port.is_steady);
        match self.function.sources[parameter] {
            _ if !self.tensors[parameter].data.storage().is_some_and(|own| own.is_private()) => {
                Knowledge::None
            }
            Source::Constant(..) => Knowledge::Constant,
            Source::Argument(place) if is_steady(place) && !self.tensors[parameter].is_view() => {
                Knowledge::Assumed
            }
            Source::Argument(_) => Knowledge::None,
        }
    }

    fn read(&self, parameter: usize, layout: &Layout) -> Option<Vec<f32>> {
        // A browser cannot wait for them.
        let tensor = Some(self.tensors[parameter]).filter(|_| !cfg!(target_family = "wasm"))?;
        let part = tensor.with_layout(tensor.layout.compose(layout)?).ignoring_bad_indices();
        self.read.borrow_mut().push(parameter);
        pollster::block_on(part.astype(crate::DType::F32).ok()?.to_vec_async()).ok()
    }
}

impl Variant {
    /// `examples` are the inputs and the state, whose shapes may be other than these.
    fn unfolded<'a>(
        function: &'a Function,
        layouts: Vec<Layout>,
        examples: &[&'a Tensor],
    ) -> Result<(Self, Known<'a>), Mismatch> {
        let arguments = function.arguments(&layouts);
        let types =
            Vec::from_iter(arguments.iter().map(|view| Type::fixed(view.dtype, &view.shape)));
        let graph = function.graph.specialize(&function.lengths, &types)?;

        let (first_state, outputs) =
            (function.inputs.len(), graph.results.len() - function.state.len());
        for (index, (&new, port)) in
            graph.results[outputs..].iter().zip(&function.state).enumerate()
        {
            let (new, old) = (
                graph.type_of(new),
                Type::fixed(port.ty.dtype, &layouts[first_state + index].shape),
            );
            if *new != old {
                return Err(Mismatch(format!(
                    "the new state {index} is {new}, but the program is compiled for {old}"
                )));
            }
        }
        let mut destinations = vec![Destination::Dense; outputs];
        if function.options.keeps_layouts {
            destinations[..function.returned()].fill(Destination::AsComputed);
        }
        destinations.extend((first_state..layouts.len()).map(Destination::Over));

        let tensor = |source: &'a Source| match source {
            Source::Argument(place) => examples[*place],
            Source::Constant(_, tensor) => tensor,
        };
        let known = Known {
            function,
            tensors: function.sources.iter().map(tensor).collect(),
            read: RefCell::default(),
        };
        let graph =
            graph.optimize(function.options.rewrites.then_some(&known)).map_err(Mismatch)?;
        let (views, folded, relied_on, plans) = Default::default();
        Ok((
            Self { layouts, views, graph, arguments, destinations, folded, relied_on, plans },
            known,
        ))
    }

    pub fn new(
        context: &OpContext<'_>,
        function: &Function,
        arguments: &[&Tensor],
    ) -> Result<Result<Self, Mismatch>> {
        let mut layouts = Vec::from_iter(arguments.iter().map(|own| Layout::dense(own.shape())));
        let views =
            Vec::from_iter((0..layouts.len()).filter(|&at| function.reads_view(at, arguments[at])));
        views.iter().for_each(|&at| layouts[at] = arguments[at].layout.clone());
        let (mut variant, known) = match Self::unfolded(function, layouts, arguments) {
            Ok(unfolded) => unfolded,
            Err(mismatch) => return Ok(Err(mismatch)),
        };
        variant.views = views;
        let mut relied_on = known.read.take();
        let is_constant = |parameter| {
            function.options.rewrites && known.knowledge(parameter) == Knowledge::Constant
        };
        if let Some(folding) = variant.graph.split_constants(is_constant) {
            let read = foldhash::HashSet::from_iter(
                folding.live_nodes().into_iter().flat_map(|node| &node.inputs),
            );
            relied_on.extend(
                (0..known.tensors.len()).filter(|&at| read.contains(&folding.parameters[at])),
            );
            for tensor in eager::run_graph(context, &folding, &known.tensors)? {
                let slot = arguments.len() + function.constants.len() + variant.folded.len();
                variant.folded.push(tensor.data.stored(context)?.clone());
                variant.arguments.push(View { slot, dtype: tensor.dtype, layout: tensor.layout });
            }
        }
        for parameter in relied_on {
            let place = if let Source::Argument(place) = function.sources[parameter] {
                Some(place)
            } else {
                None
            };
            variant.relied_on.push((place, known.tensors[parameter].data.stored(context)?.clone()));
        }
        Ok(Ok(variant))
    }

    /// The temporaries that a function needs at the bounds of its lengths, the largest first.
    pub fn workspace_at_bounds(
        device: &Device,
        function: &Function,
        examples: &[&Tensor],
    ) -> Option<Vec<u64>> {
        let (limits, mut layouts, mut given) = (device.limits(), Vec::new(), Vec::new());
        for (place, port) in function.inputs.iter().chain(&function.state).enumerate() {
            let mut shape = port.ty.lengths();
            port.bounds.iter().for_each(|&(axis, bound)| shape[axis] = bound);
            heapwise_graph::check::shape(&shape).ok()?;
            let sharding =
                device.sharding(limits, Residency::Device, port.ty.dtype, &shape).ok()?;
            given.push(Given {
                sharding,
                is_writable: place >= function.inputs.len(),
                has_loose_bools: false,
            });
            layouts.push(Layout::dense(&shape));
        }
        given.extend(
            function.constants.iter().map(|storage| eager::given(storage, &storage.pin(), false)),
        );
        let (variant, _) = Self::unfolded(function, layouts, examples).ok()?;
        let request = variant.request(&given, Residency::Device);
        let mut sizes =
            submission::compile(device, &variant.graph, &request, limits).ok()?.temporaries;
        sizes.sort_unstable_by_key(|&bytes| Reverse(bytes));
        Some(sizes)
    }

    pub fn has_shapes<'a>(&self, arguments: impl Iterator<Item = &'a Tensor>) -> bool {
        self.layouts.iter().zip(arguments).all(|(own, tensor)| own.shape == tensor.layout.shape)
    }

    /// The places of the inputs, which have its shapes, that lie otherwise than its plans expect.
    pub fn misfits<'a>(
        &'a self,
        function: &'a Function,
        inputs: &'a [Tensor],
    ) -> impl Iterator<Item = usize> + 'a {
        let mut views = self.views.iter().peekable();
        (0..inputs.len()).filter(move |&at| match views.next_if_eq(&&at) {
            Some(_) => {
                !function.reads_view(at, &inputs[at]) || self.layouts[at] != inputs[at].layout
            }
            None => function.reads_view(at, &inputs[at]),
        })
    }

    fn request<'a>(&'a self, given: &'a [Given], residency: Residency) -> Request<'a> {
        Request { given, arguments: &self.arguments, destinations: &self.destinations, residency }
    }

    /// Puts first the plan for tensors that lie so. One whose results have spilled stays good.
    pub fn choose_plan(
        &mut self,
        device: &Device,
        given: &[Given],
        limits: Limits,
        residency: Residency,
    ) -> Result<(), Fault> {
        let fits = |plan: &Plan| {
            plan.given == given
                && plan.limits.max_buffer <= limits.max_buffer
                && plan.limits.max_workspace <= limits.max_workspace
                && [residency, Residency::Host].contains(&plan.residency)
        };
        if let Some(at) = self.plans.iter().position(fits) {
            self.plans[..=at].rotate_right(1);
            return Ok(());
        }
        let request = &self.request(given, residency);
        let prepared = Prepared::new(device, &self.graph, request, limits, Trials::AtOnce)?;
        let mut order = Vec::from_iter(0..prepared.workspace.len());
        order.sort_by_key(|&at| Reverse(prepared.workspace[at]));
        let (sizes, mut ranks) =
            (order.iter().map(|&at| prepared.workspace[at]).collect(), order.clone());
        order.into_iter().enumerate().for_each(|(rank, at)| ranks[at] = rank);
        let (given, bindings) = (given.into(), device.0.replay_caches.new_bindings());
        self.plans.truncate(MAX_PLANS - 1);
        self.plans.insert(0, Plan { given, residency, limits, prepared, sizes, ranks, bindings });
        Ok(())
    }
}
