//! Makes an RMSNorm the prologue of the matmuls that read it.

use heapwise_backend::{GroupedLinear, Linear, RmsNorm, Step};

use super::{Fusion, Merger};

/// The most matmuls that each compute one norm for themselves.
const MAX_READERS: usize = 4;

pub(super) fn prologue(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let step = merger.step(at)?;
    let (Step::Linear(Linear { x, .. }) | Step::GroupedLinear(GroupedLinear { x, .. })) = step
    else {
        return None;
    };
    let (norm_at, Step::RmsNorm(norm)) = merger.sole_writer(x.slot)? else { return None };
    let merged = with_norm(merger, step, norm)?;
    if merger.is_private(x.slot, &[at, norm_at]) {
        return merger.offer(&[at, norm_at], merged);
    }
    let users = merger.users(x.slot);
    let can_take = |&user: &usize| {
        merger.run_together(norm_at, user)
            && merger.step(user).and_then(|own| with_norm(merger, own, norm)).is_some()
    };
    let stays = |slot: usize| merger.writers(slot).range(norm_at..at).next().is_none();
    let is_worth_repeating = norm.x.shape[0] <= GroupedLinear::FEW_TOKENS
        && users.len() <= MAX_READERS + 1
        && users.iter().filter(|&&user| user != norm_at).all(can_take)
        && stays(norm.x.slot)
        && stays(norm.norm.weight.slot);
    is_worth_repeating.then(|| merger.offer(&[at], merged))?
}

/// `None` unless the step multiplies whole rows of the norm's result.
fn with_norm(merger: &Merger<'_>, step: &Step, norm: &RmsNorm) -> Option<Step> {
    let prologue = Some(norm.norm.clone());
    match step {
        Step::Linear(linear @ Linear { x, norm: None, .. }) => {
            let fits = x.slot == norm.out.slot && x.shape == norm.out.shape && merger.is_whole(x);
            fits.then(|| {
                Step::Linear(Linear { x: norm.x.clone(), norm: prologue, ..linear.clone() })
            })
        }
        // The parts of a product through a cache must round alike, so none of them takes one.
        Step::GroupedLinear(step @ GroupedLinear { x, norm: None, combine: None, .. })
            if x.slot == norm.out.slot && step.weight.shape[0] == step.all_experts =>
        {
            let width = norm.x.shape[1];
            let has_rows = x.shape[2] == width && x.has_aligned_rows(width);
            let fits = step.has_few_tokens() && has_rows && merger.is_whole(&norm.out);
            let x = norm.x.with_layout(fits.then(|| norm.x.compose(x))??);
            Some(Step::GroupedLinear(GroupedLinear { x, norm: prologue, ..step.clone() }))
        }
        _ => None,
    }
}
