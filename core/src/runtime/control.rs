//! Loops and branches that a program can hold.

use heapwise_backend::Constant;
use heapwise_graph::ops::{Cond, Create, Elementwise, Function, NumberPlaces, Pattern, Scan};
use heapwise_graph::{Numbers, OpRef, Type, Values};

use super::OpContext;
use super::body::{Body, attach_flag};
use crate::{DType, Error, Result, Tensor};

/// A loop over the first axis of some sequences, or else of so many `turns`. Gives the last state,
/// and what the turns returned, stacked along a new first axis.
///
/// `body` is called once, on stand-ins for the state and for one part of each sequence, and its steps
/// are compiled once. It changes the state as a [compiled](crate::compile) function does.
pub fn scan(
    state: &[Tensor],
    sequences: &[Tensor],
    turns: Option<usize>,
    body: impl FnOnce(&mut [Tensor], &[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let operands = Vec::from_iter(state.iter().chain(sequences));
    if operands.is_empty() {
        return Err(Error::without_operands("scan", "it needs some state or a sequence"));
    }
    let context = OpContext::new("scan", &operands)?;
    context.require(
        sequences.iter().all(|own| own.rank() > 0),
        "a sequence needs at least one axis",
    )?;
    let turns = turns.or(sequences.first().map(|first| first.shape()[0]));
    let turns =
        context.dim(turns.ok_or_else(|| context.invalid("with no sequence, it needs `turns`"))?)?;

    let parts = sequences.iter().map(|own| Type::new(own.dtype, &own.ty().shape[1..]));
    let parameters = state.iter().map(Tensor::ty).chain(parts);
    let Body { mut graph, captured, has_flag } =
        Body::trace(&context, parameters, |mut stand_ins| {
            let parts = stand_ins.split_off(state.len());
            let returned = body(&mut stand_ins, &parts)?;
            Ok([stand_ins, returned].concat())
        })?;

    // The flag is carried too, as the greatest so far.
    let clear =
        has_flag.then(|| Tensor::zeros(&context.device.plain(), DType::U32, &[1])).transpose()?;
    if let Some(clear) = &clear {
        let earlier = graph.add_parameter(clear.ty());
        graph.parameters[state.len()..].rotate_right(1);
        let greater = OpRef::new(Elementwise {
            function: Function::Maximum,
            numbers: NumberPlaces::default(),
        });
        let flags = Values::from_iter(graph.results.pop().into_iter().chain([earlier]));
        let flag = context.check(graph.add(greater, flags, Numbers::new()))?.results();
        graph.results.splice(state.len()..state.len(), flag);
    }
    let inputs = Vec::from_iter(state.iter().chain(&clear).chain(sequences).chain(&captured));
    let op = Scan {
        body: graph,
        carried: state.len() + usize::from(has_flag),
        sequences: sequences.len(),
        turns,
    };
    let mut results = context.apply(op, &inputs, &[])?.into_vec();
    if has_flag {
        attach_flag(&context, &mut results, state.len())?;
    }
    let stacked = results.split_off(state.len());
    Ok((results, stacked))
}

/// What `yes` makes of the operands if the condition, one bool, is true, and else what `no` does.
///
/// Each is called once, on stand-ins, and both must give the same shapes and dtypes. The host waits
/// for the condition, unless both branches are so small that running both costs less.
pub fn cond(
    condition: &Tensor,
    operands: &[Tensor],
    yes: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
    no: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Tensor>> {
    let all = Vec::from_iter([condition].into_iter().chain(operands));
    let context = OpContext::packed("cond", &all)?;
    let types = || operands.iter().map(Tensor::ty);
    let mut branches = [
        Body::trace(&context, types(), |own| yes(&own))?,
        Body::trace(&context, types(), |own| no(&own))?,
    ];

    let has_flag = branches.iter().any(|branch| branch.has_flag);
    for Body { graph, .. } in branches.iter_mut().filter(|branch| has_flag && !branch.has_flag) {
        let clear = Create {
            pattern: Pattern::Full,
            dtype: DType::U32,
            shape: Type::fixed(DType::U32, &[1]).shape,
        };
        let zero = Numbers::from_iter([Constant(0).into()]);
        let flag = context.check(graph.add(OpRef::new(clear), Values::new(), zero))?.results();
        graph.results.extend(flag);
    }
    let graphs = branches.each_mut().map(|branch| std::mem::take(&mut branch.graph));
    let arguments = branches.iter().flat_map(|branch| operands.iter().chain(&branch.captured));
    let inputs = Vec::from_iter([condition].into_iter().chain(arguments));
    let mut results = context.apply(Cond { branches: graphs }, &inputs, &[])?.into_vec();
    if has_flag {
        let last = results.len() - 1;
        attach_flag(&context, &mut results, last)?;
    }
    Ok(results)
}
