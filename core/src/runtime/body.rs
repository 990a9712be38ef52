//! A function that an op holds: the body of a loop, a branch or a gradient.

use heapwise_graph::{Graph, Type};

use super::OpContext;
use super::trace::Trace;
use crate::tensor::error_flag;
use crate::{Result, Tensor};

/// A traced function. Its last parameters are what it captures.
pub(super) struct Body {
    pub graph: Graph,
    pub captured: Vec<Tensor>,
    /// Whether its last result is an error flag.
    pub has_flag: bool,
}

impl Body {
    pub fn trace(
        context: &OpContext<'_>,
        parameters: impl Iterator<Item = Type>,
        function: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Self> {
        let trace = Trace::new(true);
        let results =
            function(parameters.map(|ty| trace.argument(context, ty)).collect::<Result<_>>()?)?;
        let flag = error_flag::join(context, results.iter().filter_map(Tensor::open_error_flag))?;
        let flag = flag.map(|flag| Tensor::dense(context.device, &[1], flag));
        let tape = trace.end(context, results.iter().chain(&flag))?;
        tape.lengths_of.into_iter().for_each(|outer| drop(context.lengths_of.set(outer)));
        Ok(Self {
            graph: tape.graph,
            captured: tape.captured.into_iter().flatten().collect(),
            has_flag: flag.is_some(),
        })
    }
}

/// Makes one of the results an error flag of the others.
pub(super) fn attach_flag(
    context: &OpContext<'_>,
    results: &mut Vec<Tensor>,
    place: usize,
) -> Result<()> {
    let own = results.remove(place);
    let flag = error_flag::join(context, own.open_error_flag().into_iter().chain([&own.data]))?;
    results.iter_mut().for_each(|result| result.error_flag.clone_from(&flag));
    Ok(())
}
