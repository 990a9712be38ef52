//! The suite that every backend passes.

fn main() -> std::process::ExitCode {
    heapwise_conformance::main("minimal", |_options| Ok(heapwise_minimal_backend::open()))
}
