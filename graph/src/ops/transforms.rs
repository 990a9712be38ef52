//! Ops that say how a function is differentiated. [`Graph::optimize`] replaces all but [`Barrier`].

use crate::autodiff::{Backward, differentiate};
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Graph, Op, Operands, Type, Types, Views};

fn result_types(body: &Graph) -> Types {
    body.types_of(&body.results).into_iter().cloned().collect()
}

fn expanded() -> Views {
    unreachable!("a graph is expanded before it is lowered")
}

/// A function's results, and then the gradients of its `wanted` parameters. Its operands are the
/// function's, and then a cotangent for each `seeded` result. One that is left out is ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Vjp {
    pub body: Graph,
    pub wanted: Vec<usize>,
    pub seeded: Vec<usize>,
}

impl Op for Vjp {
    fn name(&self) -> &'static str {
        "vjp"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn bodies_mut(&mut self) -> &mut [Graph] {
        std::slice::from_mut(&mut self.body)
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let mut types = result_types(&self.body);
        for (&place, cotangent) in self.seeded.iter().zip(&inputs[self.body.parameters.len()..]) {
            check::alike("cotangent", place, cotangent, &types[place])?;
        }
        types.extend(self.wanted.iter().map(|&place| inputs[place].clone()));
        Ok(types)
    }

    fn lower(&self, _: &mut Steps, _: &Operands<'_>) -> Views {
        expanded()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        unreachable!("the innermost derivative is taken first")
    }
}

/// A function whose intermediate values are not kept for the backward pass, which computes them again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Checkpoint(pub Graph);

impl Op for Checkpoint {
    fn name(&self) -> &'static str {
        "checkpoint"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn bodies_mut(&mut self) -> &mut [Graph] {
        std::slice::from_mut(&mut self.0)
    }

    fn check(&self, _: &[&Type]) -> Checked<Types> {
        Ok(result_types(&self.0))
    }

    fn lower(&self, _: &mut Steps, _: &Operands<'_>) -> Views {
        expanded()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let (wanted, (seeded, seeds)) = (b.wanted(), b.seeds());
        let arguments =
            Vec::from_iter(b.inputs.iter().map(|input| input.then(Barrier)).chain(seeds));
        let made = b.builder().inline(&differentiate(&self.0, &wanted, &seeded)?, &arguments)?;
        wanted
            .iter()
            .zip(&made[b.results.len()..])
            .for_each(|(&place, &own)| b.give(place, || own));
        Ok(())
    }
}

/// A function with a gradient rule of the user's.
///
/// Its operands are so many arguments, then what the function captures, and then what the rule
/// does. The rule takes the arguments, the float `outputs` among the function's results, their
/// cotangents and its captures, and gives a gradient for each argument.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomVjp {
    /// The function, and its rule.
    pub bodies: [Graph; 2],
    pub arguments: usize,
    pub outputs: usize,
}

impl Op for CustomVjp {
    fn name(&self) -> &'static str {
        "custom_vjp"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn bodies_mut(&mut self) -> &mut [Graph] {
        &mut self.bodies
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let gradients = result_types(&self.bodies[1]);
        let (wanted, given) = (self.arguments, gradients.len());
        require!(wanted == given, "the rule gives {given} gradients for {wanted} arguments");
        for (place, (gradient, input)) in gradients.iter().zip(inputs).enumerate() {
            if input.dtype.is_float() {
                check::alike("gradient", place, gradient, input)?;
            }
        }
        Ok(result_types(&self.bodies[0]))
    }

    fn lower(&self, _: &mut Steps, _: &Operands<'_>) -> Views {
        expanded()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let [function, rule] = &self.bodies;
        require!(
            !(self.arguments..function.parameters.len()).any(|place| b.wants(place)),
            "a function with a `custom_vjp` captures a tensor that needs a gradient, which its rule \
             cannot give; pass that tensor as an argument"
        );
        let cotangents = Vec::from_iter((0..self.outputs).map(|place| b.cotangent_of(place)));
        let captured = &b.inputs[function.parameters.len()..];
        let arguments =
            [&b.inputs[..self.arguments], &b.results[..self.outputs], &cotangents, captured]
                .concat();
        let gradients = b.builder().inline(rule, &arguments)?;
        gradients.into_iter().enumerate().for_each(|(place, own)| b.give(place, || own));
        Ok(())
    }
}

/// Its operand, as a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StopGradient;

impl Op for StopGradient {
    fn name(&self) -> &'static str {
        "stop_gradient"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(inputs[0].dtype, &inputs[0].shape)
    }

    fn lower(&self, _: &mut Steps, _: &Operands<'_>) -> Views {
        expanded()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}

/// Its operand, where no rewrite can tell. So what is computed from it again is no common subexpression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Barrier;

impl Op for Barrier {
    fn name(&self) -> &'static str {
        "barrier"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(inputs[0].dtype, &inputs[0].shape)
    }

    fn lower(&self, _: &mut Steps, operands: &Operands<'_>) -> Views {
        [operands.inputs[0].clone()].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give(0, || b.cotangent());
        Ok(())
    }
}
