//! Gradients of functions. Each function is traced, and the op that holds it is applied like any other:
//! at once, or as a part of an outer trace.

use std::sync::Arc;

use heapwise_graph::ops::{Checkpoint, CustomVjp, StopGradient, Vjp};
use heapwise_graph::{Graph, Op};

use super::OpContext;
use super::body::{Body, attach_flag};
use super::trace::Trace;
use crate::tensor::Data;
use crate::{Error, Result, Tensor, Tree};

/// A function that has been traced on some arguments.
struct Call<R> {
    name: &'static str,
    graph: Graph,
    /// So many arguments, and then what the function captured.
    operands: Vec<Tensor>,
    arguments: usize,
    /// What the function returned, and the stand-ins in that.
    returned: R,
    outputs: Vec<Tensor>,
    has_flag: bool,
    lengths_of: Option<Arc<Trace>>,
}

impl<R: Tree> Call<R> {
    fn trace<P: Tree>(
        name: &'static str,
        arguments: &P,
        function: impl FnOnce(&P) -> Result<R>,
    ) -> Result<Self> {
        let leaves = arguments.leaves()?;
        if leaves.is_empty() {
            return Err(Error::without_operands(name, "it needs at least one tensor"));
        }
        let (given, mut returned) = (Vec::from_iter(&leaves), None);
        let context = OpContext::packed(name, &given)?;
        let Body { graph, captured, has_flag } =
            Body::trace(&context, leaves.iter().map(Tensor::ty), |stand_ins| {
                returned.insert(function(&arguments.with_leaves(stand_ins)?)?).leaves()
            })?;
        let returned = returned.expect("the function has returned");
        let (outputs, lengths_of) = (returned.leaves()?, context.lengths_of.get().cloned());
        let (arguments, operands) = (leaves.len(), [&leaves[..], &captured].concat());
        Ok(Self { name, graph, operands, arguments, returned, outputs, has_flag, lengths_of })
    }

    /// Applies an op that holds the function, and gives the function's results and the op's others.
    fn apply(&self, op: impl Op, further: &[Tensor]) -> Result<(R, Vec<Tensor>)> {
        let inputs = Vec::from_iter(self.operands.iter().chain(further));
        let context = OpContext::packed(self.name, &inputs)?;
        self.lengths_of.iter().for_each(|trace| drop(context.lengths_of.set(trace.clone())));
        let mut results = context.apply(op, &inputs, &[])?.into_vec();
        if self.has_flag {
            attach_flag(&context, &mut results, self.outputs.len())?;
        }
        let others = results.split_off(self.outputs.len());
        Ok((self.returned.with_leaves(results)?, others))
    }

    fn require(&self, holds: bool, problem: impl ToString) -> Result<()> {
        let arguments = Vec::from_iter(&self.operands[..self.arguments]);
        OpContext::packed(self.name, &arguments)?.require(holds, problem)
    }

    /// The op for the gradients of all the arguments.
    fn vjp(&self, seeded: Vec<usize>) -> Result<Vjp> {
        let mut dtypes = self.operands[..self.arguments].iter().map(Tensor::dtype).enumerate();
        if let Some((place, dtype)) = dtypes.find(|(_, dtype)| !dtype.is_float()) {
            self.require(
                false,
                format_args!(
                    "only floats have gradients, and tensor {place} is {dtype}; let the function \
                     capture it, or convert it with `astype`"
                ),
            )?;
        }
        Ok(Vjp { body: self.graph.clone(), wanted: (0..self.arguments).collect(), seeded })
    }

    /// The first output is the loss.
    fn value_and_grad<P: Tree>(&self, parameters: &P) -> Result<(R, P)> {
        let (op, loss) = (self.vjp(vec![0])?, self.outputs.first());
        self.require(
            loss.is_some_and(|loss| loss.rank() == 0 && loss.dtype.is_float()),
            format_args!(
                "the function must give a float with no axes, not {}; reduce it with `sum` or \
                 `mean`, or use `vjp`",
                loss.map_or("nothing".into(), |loss| loss.ty().to_string())
            ),
        )?;
        let (value, gradients) = self.apply(op, &[])?;
        Ok((value, parameters.with_leaves(gradients)?))
    }
}

/// The gradient of a function that gives one float, at these parameters and in their containers.
///
/// The function is called once, on stand-ins, which have no values to read. What it captures is held
/// constant. Inside [`compile`](crate::compile) the backward pass joins the program, and inside another
/// `grad` it is differentiated in turn.
pub fn grad<P: Tree>(parameters: &P, function: impl FnOnce(&P) -> Result<Tensor>) -> Result<P> {
    Ok(Call::trace("grad", parameters, function)?.value_and_grad(parameters)?.1)
}

/// What a function gives, and its [`grad`]. The first tensor that it gives is the loss, and any others
/// are auxiliary results, as in `(loss, logits)`.
pub fn value_and_grad<P: Tree, R: Tree>(
    parameters: &P,
    function: impl FnOnce(&P) -> Result<R>,
) -> Result<(R, P)> {
    Call::trace("value_and_grad", parameters, function)?.value_and_grad(parameters)
}

/// What a function of any shapes gives, and its vector-Jacobian product at these arguments.
pub fn vjp<P: Tree, R: Tree>(
    arguments: &P,
    function: impl FnOnce(&P) -> Result<R>,
) -> Result<(R, Pullback<P, R>)> {
    let call = Call::trace("vjp", arguments, function)?;
    let (outputs, _) = call.apply(Vjp { wanted: Vec::new(), ..call.vjp(Vec::new())? }, &[])?;
    Ok((outputs, Pullback { arguments: arguments.with_leaves([])?, call }))
}

/// The backward pass of a [`vjp`].
///
/// It keeps the arguments and no activations. Inside a trace it shares the forward pass with its
/// `vjp`, and outside one it computes that again.
pub struct Pullback<P, R> {
    arguments: P,
    call: Call<R>,
}

impl<P: Tree, R: Tree> Pullback<P, R> {
    /// The gradients of the arguments, from a cotangent like each result. That of an integer is ignored.
    pub fn apply(&self, cotangents: &R) -> Result<P> {
        let (call, cotangents) = (&self.call, cotangents.leaves()?);
        let (wanted, given) = (call.outputs.len(), cotangents.len());
        call.require(
            wanted == given,
            format_args!("{wanted} results need as many cotangents, not {given}"),
        )?;
        self.apply_to_first(&cotangents)
    }

    /// The same, from the cotangents of the first results. The others are auxiliary, and take no part.
    pub fn apply_to_first(&self, cotangents: &[Tensor]) -> Result<P> {
        let call = &self.call;
        let (most, given) = (call.outputs.len(), cotangents.len());
        call.require(
            given <= most,
            format_args!("there are {given} cotangents for {most} results"),
        )?;
        let floats = cotangents
            .iter()
            .cloned()
            .enumerate()
            .filter(|&(place, _)| call.outputs[place].dtype.is_float());
        let (seeded, seeds): (_, Vec<_>) = floats.unzip();
        self.arguments.with_leaves(call.apply(call.vjp(seeded)?, &seeds)?.1)
    }
}

/// Only what is being traced can have its gradient taken.
fn is_traced(tree: &impl Tree) -> Result<bool> {
    Ok(tree.leaves()?.iter().any(|leaf| matches!(leaf.data, Data::Traced(_))))
}

/// What `function` makes of its arguments. A backward pass computes the values inside it again, so
/// that they are not kept until then.
pub fn checkpoint<P: Tree, R: Tree>(
    arguments: &P,
    function: impl FnOnce(&P) -> Result<R>,
) -> Result<R> {
    if !is_traced(arguments)? {
        return function(arguments);
    }
    let call = Call::trace("checkpoint", arguments, function)?;
    Ok(call.apply(Checkpoint(call.graph.clone()), &[])?.0)
}

/// What `function` makes of its arguments, with `rule` as its backward pass. This is how a
/// [kernel](crate::kernel) gets a gradient.
///
/// `rule` is given the arguments, the results and their cotangents. It gives a gradient like each
/// argument, of which those of integers are ignored. A tensor that needs one must be an argument.
pub fn custom_vjp<P: Tree, R: Tree>(
    arguments: &P,
    function: impl FnOnce(&P) -> Result<R>,
    rule: impl FnOnce(&P, &R, &R) -> Result<P>,
) -> Result<R> {
    if !is_traced(arguments)? {
        return function(arguments);
    }
    let mut call = Call::trace("custom_vjp", arguments, function)?;
    let given = (
        arguments.with_leaves([])?,
        [call.returned.with_leaves([])?, call.returned.with_leaves([])?],
    );
    let mut backward = Call::trace("custom_vjp", &given, |(arguments, [results, cotangents])| {
        rule(arguments, results, cotangents)
    })?;
    // The rule's indices are those that the function has checked, or its own.
    backward.graph.results.truncate(backward.outputs.len());
    call.lengths_of = call.lengths_of.or(backward.lengths_of);
    let bodies = [call.graph.clone(), backward.graph];
    let op = CustomVjp { bodies, arguments: call.arguments, outputs: call.outputs.len() };
    Ok(call.apply(op, &backward.operands[backward.arguments..])?.0)
}

/// The same tensors, which gradients treat as constants.
pub fn stop_gradient<T: Tree>(tensors: &T) -> Result<T> {
    tensors.try_map(&mut |tensor| match tensor.dtype.is_float() && is_traced(tensor)? {
        true => OpContext::new("stop_gradient", &[tensor])?.apply_one(StopGradient, &[tensor], &[]),
        false => Ok(tensor.clone()),
    })
}
