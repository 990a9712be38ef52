//! Brings the tensors of a custom kernel into the one form that it takes.

use heapwise_backend::{Bytes, Custom, Step, View};
use heapwise_graph::steps::{Steps, maps};

use crate::{BUFFER_ALIGNMENT, Context, Error};

/// Adds steps that are nearer to that form, or says false if the step has it.
pub(super) fn reform(
    steps: &mut Steps,
    step: &Custom,
    context: &Context<'_>,
) -> Result<bool, Error> {
    let sharding = |view: &View| context.sharding(&steps.slots, view.slot);
    let bytes = |view: &View, elements: usize| elements as u64 * view.dtype.size() as u64;
    let operands = || step.signature.tensors.iter().zip(&step.tensors).enumerate();

    let scattered = operands().find(|(_, (_, view))| !view.is_contiguous());
    let straddling = || operands().filter(|(_, (_, view))| sharding(view).shard_of(view).is_none());
    let has_rows = step.rows().is_some_and(|rows| rows.count > 1);
    if scattered.is_none()
        && let Some((_, (_, view))) = straddling().find(|(_, (own, _))| has_rows && !own.whole)
    {
        let pieces = sharding(view).runs(view, 0).into_iter().map(|run| step.narrow(run));
        pieces.for_each(|piece| steps.push(Step::Custom(piece)));
        return Ok(true);
    }
    let unbindable = operands().find(|(_, (parameter, view))| {
        let start = bytes(view, view.offset % sharding(view).shard_len);
        let ends_in_anothers_word = !bytes(view, view.len()).is_multiple_of(4)
            && view.offset + view.len() < sharding(view).len;
        !start.is_multiple_of(BUFFER_ALIGNMENT) || parameter.writes && ends_in_anothers_word
    });
    let Some((index, (parameter, view))) = scattered.or(straddling().next()).or(unbindable) else {
        require_least_bytes(step)?;
        return Ok(false);
    };
    let is_cut = step.rows().is_some() && !parameter.whole;
    if !(is_cut && has_rows) && bytes(view, view.len()) > context.target.limits.max_buffer {
        return Err(Error::Sharded {
            what: if is_cut { "one row of " } else { "" },
            tensor: parameter.name,
            kernel: step.signature.name,
            bytes: Bytes(bytes(view, view.len())),
            max_buffer: Bytes(context.target.limits.max_buffer),
        });
    }
    let mut staged = step.clone();
    staged.tensors[index] = steps.copy(view);
    let back = parameter.writes.then(|| maps::convert(&staged.tensors[index], view));
    [Step::Custom(staged)].into_iter().chain(back).for_each(|step| steps.push(step));
    Ok(true)
}

fn require_least_bytes(step: &Custom) -> Result<(), Error> {
    for &(binding, least) in step.loaded.least_bytes() {
        let (view, name) = (&step.tensors[binding], step.signature.tensors[binding].name);
        let bytes = ((view.len() * view.dtype.size()) as u64).next_multiple_of(4);
        if bytes < least {
            return Err(Error::TooFewBytes(format!(
                "`{name}` has {bytes} bytes in a launch, and the code's type for it at least {least}"
            )));
        }
    }
    Ok(())
}
