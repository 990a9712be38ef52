//! The models on each backend. A test of one that has no device counts as ignored.

mod batches;
#[path = "../common/mod.rs"]
mod common;
mod expert_cache;
mod families;
#[path = "../models/fixtures.rs"]
mod fixtures;
mod penalties;
mod placement;
mod recovery;
mod reference;
mod sessions;

fn main() -> std::process::ExitCode {
    let modules = [
        batches::trials,
        expert_cache::trials,
        families::trials,
        penalties::trials,
        placement::trials,
        recovery::trials,
        reference::trials,
        sessions::trials,
    ];
    heapwise_conformance::run_trials(modules.into_iter().flat_map(|trials| trials()))
}
