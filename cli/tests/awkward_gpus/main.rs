//! GPUs on which tensor engines fail.

mod bindings;
mod faults;
mod layouts;
mod promises;
mod simulator;

/// They share a thread: some hold gibibytes, and NVIDIA's driver can deadlock if one thread ends
/// while another destroys a device.
fn main() -> std::process::ExitCode {
    let modules = [bindings::trials, faults::trials, layouts::trials, promises::trials];
    heapwise_conformance::run_trials_in_turn(modules.into_iter().flat_map(|trials| trials()))
}
