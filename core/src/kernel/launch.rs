//! Makes an op of one launch.

use std::sync::Arc;

use heapwise_backend::{Custom, Source, Step, Workgroups};
use smallvec::SmallVec;

use super::{Grid, Lent, Operands, Rows};
use crate::runtime::{Call, Site};
use crate::{Result, Tensor};

pub(super) fn launch(
    sources: &Arc<Vec<Source>>,
    grid: Grid<'_>,
    Operands { signature, mut tensors, constants }: Operands<'_>,
) -> Result<()> {
    let results: SmallVec<[Tensor; 2]> = {
        let given = tensors.iter().map(|lent| match lent {
            Lent::Read(tensor) => *tensor,
            Lent::Write(tensor) => &**tensor,
        });
        let operands: SmallVec<[&Tensor; 8]> = given.chain(grid.tensor()).collect();
        let mut call = Call::new(signature.name, &operands)?;
        let loaded = call.device.0.library.load(&call, signature, sources)?;
        let Some(grid) = grid.resolve(&mut call, signature)? else { return Ok(()) };
        let parameters = || signature.tensors.iter().zip(&operands);
        if parameters().all(|(parameter, tensor)| !parameter.writes || tensor.is_empty()) {
            return Ok(());
        }
        if let Some((parameter, _)) = parameters().find(|(_, tensor)| tensor.is_empty()) {
            let name = parameter.name;
            return Err(call.invalid(format_args!(
                "`{name}` is empty, and a GPU cannot bind that; give it an element"
            )));
        }
        let views = parameters().map(|(parameter, tensor)| match parameter.writes {
            true => call.update(tensor),
            false => call.input(tensor),
        });
        let mut step = Custom { loaded, signature, tensors: views.collect(), constants, grid };
        if signature.rows.is_some() {
            step.set_rows(rows(&call, &step)?);
        }
        let step = Step::Custom(step);
        let written: SmallVec<[_; 2]> = step.outputs().into_iter().cloned().collect();
        call.graph.push(step);
        call.finish_all(&written)?
    };
    let written = tensors.iter_mut().filter_map(|lent| match lent {
        Lent::Read(_) => None,
        Lent::Write(tensor) => Some(tensor),
    });
    written.zip(results).for_each(|(tensor, result)| **tensor = result);
    Ok(())
}

/// The rows of a row-wise launch. It is checked even if nothing is sharded, so that what runs on a
/// large device runs on a small one.
fn rows(site: &Site<'_>, step: &Custom) -> Result<Rows> {
    let all = step.signature.tensors.iter().zip(&step.tensors);
    let mut lengths =
        all.filter(|(parameter, _)| !parameter.whole).map(|(_, view)| view.shape.first());
    let first = lengths.next().flatten();
    let Some(&count) = first.filter(|_| lengths.all(|length| length == first)) else {
        return Err(site.invalid(
            "the tensors of a row-wise kernel must share the length of axis 0; mark the others \
             `#[whole]`",
        ));
    };
    site.require_countable("the number of rows", count)?;
    site.require(
        matches!(step.grid, Workgroups::Direct(extent) if extent.items[0].is_multiple_of(count)),
        format_args!(
            "a row-wise kernel needs a grid that is not indirect, and whose x is a multiple of its \
             {count} rows"
        ),
    )?;
    Ok(Rows::first(count as u32))
}
