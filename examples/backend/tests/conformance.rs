//! The suite that every backend passes.

use heapwise_conformance::Optional::{Borrowing, CustomKernels, FusedSteps, Timestamps};

fn main() -> std::process::ExitCode {
    let lacks = [Borrowing, CustomKernels, FusedSteps, Timestamps];
    heapwise_conformance::main_without("minimal", &lacks, |_| Ok(heapwise_minimal_backend::open()))
}
