//! Gives every variant of every kernel to the compilers of devices that are absent.
//!
//! Only naga is always at hand. Each other test is skipped unless it finds its tool.

mod chromium;
#[path = "../modules/decoder.rs"]
mod decoder;
mod dxc;
mod dxc_com;
mod radv;
mod spirv_val;
mod targets;
mod translate;
mod variants;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(exit) = radv::run_if_child() {
        return exit;
    }
    let trials = [
        dxc::trials(),
        radv::trials(),
        chromium::trials(),
        spirv_val::trials(),
        translate::trials(),
    ];
    heapwise_conformance::run_trials(trials.into_iter().flatten())
}
