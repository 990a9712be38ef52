//! Runs the backend on stub libraries, for the drivers, systems and installations that a test
//! machine lacks. `driver.c` says which calls end a test.

mod captures;
mod machine;
mod memory;
mod search;

fn main() -> std::process::ExitCode {
    let modules = [captures::trials, memory::trials, search::trials];
    heapwise_conformance::run_trials(modules.into_iter().flat_map(|trials| trials()))
}
