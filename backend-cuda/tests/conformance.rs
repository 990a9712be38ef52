//! Runs the conformance suite on the first CUDA device, if there is one.

fn main() -> std::process::ExitCode {
    heapwise_conformance::main("cuda", |options| heapwise_backend_cuda::open(0, options))
}
