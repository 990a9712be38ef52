//! Runs the conformance suite on the best wgpu adapter.

fn main() -> std::process::ExitCode {
    heapwise_conformance::main("wgpu", |options| {
        pollster::block_on(heapwise_backend_wgpu::open(0, options))
    })
}
