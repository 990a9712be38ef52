//! Runs the conformance suite on the best Vulkan device.

fn main() -> std::process::ExitCode {
    heapwise_conformance::main("vulkan", |options| heapwise_backend_vulkan::open(0, options))
}
