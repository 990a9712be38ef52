//! The stages that a session keeps.

use heapwise_core::Program;

use super::machine::Frame;
use super::stage::Stage;

const MAX_STAGES: usize = 512;
/// The most memory that is kept for stages which neither of the last two runs used. The engine also
/// takes it back whenever the device is short.
const MAX_IDLE_BYTES: u64 = 512 << 20;

#[derive(Default)]
pub struct Cache {
    /// The most recently used comes last. Each is with the number of the run that used it.
    stages: Vec<(Stage, u64)>,
    run: u64,
}

impl Cache {
    pub fn begin_run(&mut self) {
        self.run += 1;
        let mut idle = 0;
        let is_too_much = |(stage, run): &(Stage, u64)| {
            idle += if run + 2 < self.run { stage.bytes } else { 0 };
            idle > MAX_IDLE_BYTES
        };
        if let Some(last) = self.stages.iter().rposition(is_too_much) {
            self.stages.drain(..=last);
        }
    }

    /// Takes out a stage that can be replayed from here.
    pub fn take(&mut self, at: usize, frame: &Frame) -> Option<Stage> {
        let place = self.stages.iter().rposition(|(stage, _)| stage.holds_for(at, frame))?;
        Some(self.stages.remove(place).0)
    }

    pub fn put(&mut self, stage: Stage) {
        // One that only asked for a value would ask again, if that was a constant.
        if stage.start < stage.end {
            if self.stages.len() == MAX_STAGES {
                self.stages.remove(0);
            }
            self.stages.push((stage, self.run));
        }
    }

    pub fn latest_programs(&self) -> impl Iterator<Item = &Program> {
        let latest = self.stages.iter().filter(|(_, run)| *run == self.run);
        latest.filter_map(|(stage, _)| stage.program.as_ref())
    }
}
