//! The conformance suite on many threads with the narrowest vectors. Its other run has the fastest
//! instructions and the baseline, and however few cores.

fn main() -> std::process::ExitCode {
    heapwise_conformance::main("cpu", heapwise_backend_cpu::narrowest_opener(7))
}
