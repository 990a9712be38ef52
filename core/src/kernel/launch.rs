//! Makes an op of one launch.

use std::sync::Arc;

use heapwise_backend::{Constant, Source};
use heapwise_graph::Number;
use heapwise_graph::ops::Launch;
use smallvec::SmallVec;

use super::{Grid, Lent, Operands};
use crate::runtime::OpContext;
use crate::{Result, Tensor};

pub(super) fn launch(
    sources: &Arc<Vec<Source>>,
    grid: Grid<'_>,
    Operands { signature, mut tensors, constants }: Operands<'_>,
) -> Result<()> {
    let results = {
        let given = tensors.iter().map(|lent| match lent {
            Lent::Read(tensor) => *tensor,
            Lent::Write(tensor) => &**tensor,
        });
        let operands: SmallVec<[&Tensor; 8]> = given.chain(grid.tensor()).collect();
        let context = OpContext::new(signature.name, &operands)?;
        let loaded = context.device.0.library.load(&context, signature, sources)?;
        let (most, workgroup) = (context.device.info().max_workgroups, signature.workgroup);
        // The number of every thread fits in a `u32`.
        let limit = [0, 1, 2].map(|axis| most[axis].min(u32::MAX / workgroup[axis]));
        let op = Launch { loaded, signature, grid: grid.resolve(&context, workgroup)?, limit };
        let writes = |place: usize| signature.tensors.get(place).is_some_and(|own| own.writes);
        let earlier =
            if grid.is_checked() { context.joined_flag(operands.iter().copied())? } else { None };
        let inputs = SmallVec::<[_; 8]>::from_iter(operands.iter().copied().chain(&earlier));
        let mut results = context.update(op, &inputs, &words(&constants), writes)?;
        if grid.is_checked() {
            let flag = results.pop().map(|flag| flag.data);
            results.iter_mut().for_each(|result| result.error_flag.clone_from(&flag));
        }
        results
    };
    let written = tensors.iter_mut().filter_map(|lent| match lent {
        Lent::Read(_) => None,
        Lent::Write(tensor) => Some(tensor),
    });
    written.zip(results).for_each(|(tensor, result)| **tensor = result);
    Ok(())
}

/// The push constants as an op's numbers, so that one plan serves all their values.
fn words(constants: &[u8]) -> SmallVec<[Number; 8]> {
    let word = |chunk: &[u8]| {
        let mut bytes = [0; 8];
        bytes[..chunk.len()].copy_from_slice(chunk);
        Number::from(Constant(u64::from_ne_bytes(bytes)))
    };
    constants.chunks(8).map(word).collect()
}
