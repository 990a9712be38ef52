//! When each slot is used and written. A moment is one step, or a whole loop or branch.

use std::ops::Range;

use heapwise_backend::Step;
use heapwise_graph::steps::{Control, Life, Steps};
use smallvec::SmallVec;

type Moments = SmallVec<[usize; 4]>;

pub(super) enum Work<'a> {
    Step(&'a Step),
    /// The blocks inside a loop or a branch.
    Blocks(Range<usize>),
}

pub(super) struct Moment<'a> {
    pub work: Work<'a>,
    /// Each slot that it reads or writes, once.
    pub slots: SmallVec<[usize; 6]>,
}

pub(super) struct Timeline<'a> {
    pub(super) steps: &'a Steps,
    pub(super) moments: Vec<Moment<'a>>,
    pub(super) uses: Vec<Moments>,
    pub(super) writes: Vec<Moments>,
}

impl<'a> Timeline<'a> {
    pub fn new(steps: &'a Steps) -> Self {
        let [uses, writes] = [(); 2].map(|()| vec![Moments::new(); steps.slots.len()]);
        let mut timeline = Self { steps, moments: Vec::new(), uses, writes };
        let (mut depth, mut first) = (0, 0);
        for (place, block) in steps.blocks.iter().enumerate() {
            if depth == 0 {
                block.iter().for_each(|step| timeline.add(Work::Step(step), [step]));
                first = place + 1;
            }
            match steps.control.get(place) {
                Some(Control::Repeat(_) | Control::If(_)) => depth += 1,
                Some(Control::End) => depth -= 1,
                Some(Control::Else) | None => continue,
            }
            if depth == 0 {
                timeline.add(
                    Work::Blocks(first..place + 1),
                    steps.blocks[first..=place].iter().flatten(),
                );
            }
        }
        timeline
    }

    fn add(&mut self, work: Work<'a>, steps: impl IntoIterator<Item = &'a Step>) {
        let (now, mut slots) = (self.moments.len(), SmallVec::new());
        let note =
            |moments: &mut Moments| (moments.last() != Some(&now)).then(|| moments.push(now));
        for step in steps {
            for view in step.operands() {
                slots.extend(note(&mut self.uses[view.slot]).map(|()| view.slot));
            }
            step.outputs().iter().for_each(|out| _ = note(&mut self.writes[out.slot]));
        }
        self.moments.push(Moment { work, slots });
    }

    /// Its size if it is a temporary, and else 0. So is that of one inside a loop or a branch.
    pub(super) fn bytes(&self, slot: usize) -> u64 {
        let own = &self.steps.slots[slot];
        let is_inside = matches!(self.uses[slot][..], [only] if matches!(self.moments[only].work, Work::Blocks(_)));
        let counts = matches!(own.life, Life::Temporary | Life::Carried) && !is_inside;
        if counts { own.dtype.bytes(own.elements()) } else { 0 }
    }

    pub(super) fn is_temporary(&self, slot: usize) -> bool {
        matches!(self.steps.slots[slot].life, Life::Temporary | Life::Carried)
    }

    /// Its first use from a moment on.
    pub(super) fn next_use(&self, slot: usize, from: usize) -> Option<usize> {
        let uses = &self.uses[slot];
        uses.get(uses.partition_point(|&at| at < from)).copied()
    }

    pub(super) fn is_written(&self, slot: usize, during: Range<usize>) -> bool {
        let writes = &self.writes[slot];
        writes
            .get(writes.partition_point(|&at| at < during.start))
            .is_some_and(|&at| at < during.end)
    }

    /// The most bytes that one moment uses, which no eviction can lower, and the most that are live.
    pub fn floor_and_peak(&self) -> [u64; 2] {
        let (mut live, mut floor, mut peak) = (0, 0, 0);
        for (now, moment) in self.moments.iter().enumerate() {
            let sum = |is_counted: &dyn Fn(&Moments) -> bool| {
                let slots = moment.slots.iter().filter(|&&slot| is_counted(&self.uses[slot]));
                slots.map(|&slot| self.bytes(slot)).sum::<u64>()
            };
            live += sum(&|uses| uses[0] == now);
            (floor, peak) = (floor.max(sum(&|_| true)), peak.max(live));
            live -= sum(&|uses| uses[uses.len() - 1] == now);
        }
        [floor, peak]
    }
}
