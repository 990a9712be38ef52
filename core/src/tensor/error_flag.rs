//! Reports a bad index without making any op wait.
//!
//! An op that takes indices also computes an error flag: one u32 on the device, which is 0 if they
//! were all inside their axis. Every tensor that is made from its result carries the flag along, and
//! a read looks at it. So the error reaches whoever uses the values, and no other thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::HashSet;
use heapwise_backend::Layout;
use heapwise_graph::ops::{Elementwise, Function, NumberPlaces};
use parking_lot::Mutex;

use super::{Data, Tensor};
use crate::Result;
use crate::error::Fault;
use crate::memory::transfer;
use crate::runtime::OpContext;

/// A flag is the place here of the op that had a bad index, plus one.
const OPS: [&str; 9] = [
    "embedding",
    "take",
    "take_along_axis",
    "scatter",
    "scatter_add",
    "index_copy",
    "index_add",
    "cross_entropy",
    "linear_cross_entropy",
];
/// The flag of an indirect launch that was past the device's limit.
pub(crate) const LARGE_GRID: u32 = OPS.len() as u32 + 1;

/// How many of the flags that went into one it remembers.
const MAX_COVERED: usize = 64;

/// What the host knows of a flag.
#[derive(Default)]
pub(crate) struct FlagState {
    /// Whether a read has found it to be 0.
    is_cleared: AtomicBool,
    /// Its own number once it has one, and then those of the latest flags that went into it. Without
    /// them, each op on a weight that has a flag from its last update would join that flag again.
    covered: Mutex<Vec<u64>>,
}

impl FlagState {
    fn number(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut covered = self.covered.lock();
        if covered.is_empty() {
            covered.push(NEXT.fetch_add(1, Relaxed));
        }
        covered[0]
    }
}

fn state_of(flag: &Data) -> Option<&FlagState> {
    flag.storage().map(|own| &own.as_flag)
}

/// Whether `flag` is known to be set whenever `other` is.
fn covers(flag: &Data, other: &Data) -> bool {
    state_of(flag).zip(state_of(other)).is_some_and(|(own, other)| {
        let number = other.number();
        own.covered.lock().contains(&number)
    })
}

/// Says which flags went into a new one.
pub(crate) fn note_covered<'a>(flag: &Data, sources: impl Iterator<Item = &'a Data>) {
    let Some(own) = state_of(flag) else { return };
    let mut all = Vec::<u64>::new();
    for source in sources.filter_map(state_of) {
        source.number();
        all.extend(source.covered.lock().iter());
    }
    all.sort_unstable_by_key(|&number| std::cmp::Reverse(number));
    all.dedup();
    all.truncate(MAX_COVERED);
    own.number();
    own.covered.lock().extend(all);
}

pub(crate) fn code_of(op: &str) -> u32 {
    OPS.iter().position(|&known| known == op).expect("the op takes indices") as u32 + 1
}

pub(crate) fn verdict(flag: u32) -> Result<(), Fault> {
    if flag == LARGE_GRID {
        return Err(Fault::LargeGrid);
    }
    OPS.get((flag as usize).wrapping_sub(1)).map_or(Ok(()), |op| Err(Fault::BadIndex(op)))
}

impl Tensor {
    /// The same tensor, for code that passes indices outside their axis on purpose, or knows that
    /// it has none. Such an index has read zeros or written nothing, and is not reported.
    /// [`compile`](crate::compile) drops a check that no result needs.
    pub fn ignoring_bad_indices(self) -> Self {
        Self { error_flag: None, ..self }
    }

    /// Its error flag, unless a read has cleared that.
    pub(crate) fn open_error_flag(&self) -> Option<&Data> {
        let is_cleared =
            |flag: &Data| state_of(flag).is_some_and(|own| own.is_cleared.load(Relaxed));
        self.error_flag.as_ref().filter(|flag| !is_cleared(flag))
    }

    pub(crate) fn error_flag_tensor(&self) -> Option<Self> {
        self.open_error_flag().map(|flag| Self::dense(&self.device, &[1], flag.clone()))
    }

    pub(crate) async fn check_error_flag(&self) -> Result<(), Fault> {
        let Some(storage) = self.open_error_flag().and_then(Data::storage) else { return Ok(()) };
        let mut word = [0; 4];
        transfer::read(&self.device, &storage.pin(), &Layout::dense(&[1]), &mut word).await?;
        verdict(u32::from_le_bytes(word))
            .inspect(|()| storage.as_flag.is_cleared.store(true, Relaxed))
    }
}

/// Gives the results and then the state of a program's run the flags of its arguments. Those that
/// `depend` on an index which the run checked get its `own` flag too.
pub(crate) fn pass_on(
    context: &OpContext<'_>,
    (own, depend): (Option<Data>, &[bool]),
    inputs: &[Tensor],
    results: &mut [Tensor],
    state: &mut [Tensor],
) -> Result<()> {
    // Its memory may be that of the last run's flag.
    for own in own.iter().filter_map(state_of) {
        own.is_cleared.store(false, Relaxed);
        own.covered.lock().clear();
    }
    let given = join(context, inputs.iter().chain(&*state).filter_map(Tensor::open_error_flag))?;
    let all = join(context, given.iter().chain(&own))?;
    for (tensor, &depends) in results.iter_mut().chain(state).zip(depend) {
        tensor.error_flag.clone_from(if depends { &all } else { &given });
    }
    Ok(())
}

/// One flag that stands for all of these.
pub(crate) fn join<'a>(
    context: &OpContext<'_>,
    mut flags: impl Iterator<Item = &'a Data>,
) -> Result<Option<Data>> {
    let Some(first) = flags.next() else { return Ok(None) };
    let mut seen = HashSet::default();
    let tensor = |flag: &Data| Tensor::dense(context.device, &[1], flag.clone());
    let mut joined = tensor(first);
    for flag in flags.filter(|own| own.id() != first.id() && seen.insert(own.id())) {
        if covers(flag, &joined.data) {
            joined = tensor(flag);
        } else if !covers(&joined.data, flag) {
            let greater =
                Elementwise { function: Function::Maximum, numbers: NumberPlaces::default() };
            let pair = [&joined, &tensor(flag)];
            let both = OpContext::on(context.op, context.device).apply_one(greater, &pair, &[])?;
            note_covered(&both.data, pair.into_iter().map(|own| &own.data));
            joined = both;
        }
    }
    Ok(Some(joined.data))
}
