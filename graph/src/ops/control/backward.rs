//! The gradient of a loop is a loop that runs backwards, and that of a branch is a branch.

use heapwise_backend::DType::F32;

use super::{Cond, Scan};
use crate::autodiff::{Backward, Builder, Var, depends_on, differentiate, needed_by};
use crate::check::Checked;
use crate::{OpRef, Type};

/// Adds the places of the state that `reach` finds from those so far, until it finds no more.
fn settle(
    mut places: Vec<usize>,
    carried: usize,
    reach: impl Fn(&[usize]) -> Vec<usize>,
) -> Vec<usize> {
    loop {
        let count = places.len();
        places.extend(reach(&places).into_iter().filter(|&place| place < carried));
        places.sort_unstable();
        places.dedup();
        if places.len() == count {
            return places;
        }
    }
}

/// The last results of the loop are the states that its turns started from. Each turn of the reverse
/// loop computes its forward turn again from those.
pub(super) fn scan(op: &Scan, b: &Backward<'_, '_>) -> Checked {
    let Scan { body, carried, sequences, turns } = op;
    let (carried, first_captured) = (*carried, carried + sequences);
    // Zeros for what has no part in the gradient could turn into NaN.
    let varying = settle(b.wanted(), carried, |places| depends_on(body, places));
    let mut seeded = settle(b.seeds().0, carried, |places| needed_by(body, places));
    seeded.retain(|place| *place >= carried || varying.binary_search(place).is_ok());
    let (states, parts) = seeded.split_at(seeded.partition_point(|&place| place < carried));
    let wanted = Vec::from_iter(varying.into_iter().filter(|&place| place >= carried));
    let (of_sequences, of_captured) =
        wanted.split_at(wanted.partition_point(|&place| place < first_captured));
    let turn = differentiate(body, &[states, of_captured, of_sequences].concat(), &seeded)?;

    // It carries the cotangents of the state, and the sums for what is captured.
    let zeros = |&place: &usize| b.builder().zeros(F32, &b.inputs[place].shape());
    let start = Vec::from_iter(
        states.iter().map(|&place| b.cotangent_of(place)).chain(of_captured.iter().map(zeros)),
    );
    let stacked = (b.results[b.results.len() - carried..]
        .iter()
        .chain(&b.inputs[carried..first_captured])
        .copied())
    .chain(parts.iter().map(|&place| b.cotangent_of(place)));
    let (stacked, captured) = (Vec::from_iter(stacked), &b.inputs[first_captured..]);

    let inner = Builder::default();
    let whole = |vars: &[Var<'_>]| Vec::from_iter(vars.iter().map(|own| inner.parameter(own.ty())));
    let part = |own: &Var<'_>| inner.parameter(Type::fixed(own.dtype(), &own.shape()[1..]));
    let (state, items, outer) =
        (whole(&start), Vec::from_iter(stacked.iter().map(part)), whole(captured));
    let ((cotangents, sums), (operands, seeds)) =
        (state.split_at(states.len()), items.split_at(first_captured));
    let made = inner.inline(&turn, &[operands, &outer, cotangents, seeds].concat())?;
    let mut gradients = made[body.results.len()..].to_vec();
    gradients[states.len()..].iter_mut().zip(sums).for_each(|(own, &sum)| *own = sum + own.f32());

    let reverse = Scan {
        body: inner.finish(&gradients)?,
        carried: start.len(),
        sequences: stacked.len(),
        turns: *turns,
    };
    let backwards = Vec::from_iter(stacked.iter().map(|own| own.flip(0)));
    let results =
        b.builder().apply(OpRef::new(reverse), &[&start, &backwards, captured].concat(), &[])?;
    let (carries, stacks) = results.split_at(start.len());
    states.iter().chain(of_captured).zip(carries).for_each(|(&place, &own)| b.give(place, || own));
    of_sequences.iter().zip(stacks).for_each(|(&place, own)| b.give(place, || own.flip(0)));
    Ok(())
}

/// The branch that is not taken gives its operands zeros.
pub(super) fn cond(op: &Cond, b: &Backward<'_, '_>) -> Checked {
    let (wanted, (seeded, seeds)) = (b.wanted(), b.seeds());
    let (mut branches, mut inputs, mut start) = (op.branches.clone(), vec![b.inputs[0]], 1);
    for branch in &mut branches {
        let own = start..start + branch.parameters.len();
        start = own.end;
        let local =
            wanted.iter().filter(|place| own.contains(place)).map(|place| place - own.start);
        let gradient = differentiate(branch, &Vec::from_iter(local), &seeded)?;
        let inner = Builder::default();
        let made =
            inner.inline(&gradient, &inner.parameters(gradient.types_of(&gradient.parameters)))?;
        let mut made = made.into_iter().skip(branch.results.len());
        let results = wanted.iter().map(|place| {
            let input = b.inputs[*place];
            let gradient = own.contains(place).then(|| made.next()).flatten();
            gradient.unwrap_or_else(|| inner.zeros(input.dtype(), &input.shape()))
        });
        *branch = inner.finish(&Vec::from_iter(results))?;
        inputs.extend(b.inputs[own].iter().chain(&seeds));
    }
    let gradients = b.builder().apply(OpRef::new(Cond { branches }), &inputs, &[])?;
    wanted.into_iter().zip(gradients).for_each(|(place, own)| b.give(place, || own));
    Ok(())
}
