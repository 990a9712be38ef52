//! Reports a bad index without making any op wait.
//!
//! An op that takes indices also computes a doubt: one u32 on the device, which is 0 if they were
//! all inside their axis. Every tensor that is made from its result carries the doubt along, and a
//! read looks at it. So the error reaches whoever uses the values, and no other thread.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

use heapwise_backend::{BinaryOp, Layout, ReduceOp, Scalar, View};

use super::{Data, Tensor, host};
use crate::DType::U32;
use crate::error::Fault;
use crate::graph::Graph;
use crate::runtime::{Call, Site};

/// A doubt is the place here of the op that had a bad index, plus one.
const OPS: [&str; 7] =
    ["embedding", "take", "take_along_axis", "scatter", "scatter_add", "index_copy", "index_add"];

/// The doubt of an indirect launch that was past the device's limit.
const LARGE_GRID: u32 = OPS.len() as u32 + 1;

impl Tensor {
    /// The same tensor, for code that passes indices outside their axis on purpose, or knows that
    /// it has none. Such an index has read zeros or written nothing, and is not reported.
    /// [`compile`](crate::compile) drops a check that no result needs.
    pub fn ignoring_bad_indices(self) -> Self {
        Self { doubt: None, ..self }
    }

    /// Its doubt, unless a read has cleared that.
    pub(crate) fn open_doubt(&self) -> Option<&Data> {
        let is_cleared =
            |doubt: &Data| doubt.storage().is_some_and(|own| own.is_cleared.load(Relaxed));
        self.doubt.as_ref().filter(|doubt| !is_cleared(doubt))
    }

    /// Its open doubt, as a tensor.
    pub(crate) fn doubt_tensor(&self) -> Option<Self> {
        self.open_doubt().map(|doubt| Self::dense(&self.device, &[1], doubt.clone()))
    }

    pub(crate) async fn settle_doubt(&self) -> Result<(), Fault> {
        let Some(storage) = self.open_doubt().and_then(Data::storage) else { return Ok(()) };
        let mut word = [0; 4];
        host::read(&self.device, storage, &Layout::dense(&[1]), &mut word).await?;
        verdict(u32::from_le_bytes(word)).inspect(|()| storage.is_cleared.store(true, Relaxed))
    }
}

/// Gives the results and then the state of a program's run the doubts of its arguments. Those that
/// `depend` on an index which the run checked get its `own` doubt too.
pub(crate) fn pass_on(
    site: &Site<'_>,
    (own, depend): (Option<Data>, &[bool]),
    inputs: &[Tensor],
    results: &mut [Tensor],
    state: &mut [Tensor],
) -> crate::Result<()> {
    own.iter().filter_map(Data::storage).for_each(|own| own.is_cleared.store(false, Relaxed));
    let given = join(site, inputs.iter().chain(&*state).filter_map(Tensor::open_doubt))?;
    let all = join(site, given.iter().chain(&own))?;
    for (tensor, &depends) in results.iter_mut().chain(state).zip(depend) {
        tensor.doubt.clone_from(if depends { &all } else { &given });
    }
    Ok(())
}

fn join<'a>(
    site: &Site<'_>,
    mut doubts: impl Iterator<Item = &'a Data>,
) -> crate::Result<Option<Data>> {
    let Some(first) = doubts.next() else { return Ok(None) };
    let mut seen = HashSet::new();
    let others =
        Vec::from_iter(doubts.filter(|own| own.id() != first.id() && seen.insert(own.id())));
    if others.is_empty() {
        return Ok(Some(first.clone()));
    }
    let all = others.into_iter().chain([first]);
    let all = Vec::from_iter(all.map(|own| Tensor::dense(site.device, &[1], own.clone())));
    let mut call = Call::from(*site);
    let views = Vec::from_iter(all.iter().map(|doubt| call.input(doubt)));
    let joined = call.graph.join_doubts(views).expect("there are several");
    Ok(Some(call.finish_one(joined)?.data))
}

pub(crate) fn verdict(doubt: u32) -> Result<(), Fault> {
    if doubt == LARGE_GRID {
        return Err(Fault::LargeGrid);
    }
    OPS.get((doubt as usize).wrapping_sub(1)).map_or(Ok(()), |op| Err(Fault::BadIndex(op)))
}

impl Graph {
    /// The doubt of an op whose `ids` must lie in `valid`.
    pub fn doubt(&mut self, op: &str, ids: &View, valid: std::ops::Range<i64>) -> View {
        let code = OPS.iter().position(|&known| known == op).expect("the op takes indices") + 1;
        let mut ids = ids.leading(ids.rank().max(1));
        // An index that repeats is checked once.
        for axis in 0..ids.rank() {
            if ids.strides[axis] == 0 {
                ids = ids.part(axis, 0, ids.shape[axis].min(1));
            }
        }
        let axes = Vec::from_iter(0..ids.rank());
        let worst = self.reduce((ReduceOp::Max, Scalar::U32), &ids.shape, &axes, |f| {
            let id = f.load(&ids).cast(Scalar::I64);
            let is_bad = id.less(f.long(valid.start)) | !id.less(f.long(valid.end));
            is_bad.select(f.word(code as u32), f.word(0))
        });
        worst.with_layout(Layout::dense(&[1]))
    }

    /// The doubt of a launch whose three counts of workgroups must be within `limit`.
    pub fn grid_doubt(&mut self, counts: &View, limit: [u32; 3]) -> View {
        self.compute(U32, &[1], |f| {
            let [x, y, z] =
                [0, 1, 2].map(|at| f.load(&counts.part(0, at, 1)).greater(f.word(limit[at])));
            (x | y | z).select(f.word(LARGE_GRID), f.word(0))
        })
    }

    /// One doubt that stands for all of these.
    pub fn join_doubts(&mut self, doubts: impl IntoIterator<Item = View>) -> Option<View> {
        doubts.into_iter().reduce(|first, second| {
            self.compute(U32, &[1], |f| f.load(&first).binary(BinaryOp::Max, f.load(&second)))
        })
    }
}
