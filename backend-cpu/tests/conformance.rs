//! The conformance suite on the CPU.

fn main() -> std::process::ExitCode {
    heapwise_conformance::main("cpu", |options| heapwise_backend_cpu::open(0, options))
}
