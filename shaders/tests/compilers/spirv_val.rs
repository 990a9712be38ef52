//! Khronos's validator, found as `spirv-val` on the `PATH`, on the SPIR-V that lavapipe never gets.

use std::io::Write;
use std::process::{Command, Stdio};

use heapwise_conformance::{Trial, skip, trials};
use heapwise_shaders::spirv;

use crate::targets;
use crate::variants::{Variant, assert_accepted, modules};

pub fn trials() -> Vec<Trial> {
    trials![every_variant_is_valid, an_unknown_instruction_set_is_refused]
}

/// The module, importing an instruction set that does not exist.
pub fn with_unknown_import(words: &[u32]) -> Vec<u32> {
    let mut words = words.to_vec();
    let name = words.iter().position(|word| word.to_le_bytes() == *b"GLSL").unwrap();
    words[name] = u32::from_le_bytes(*b"NONE");
    words
}

fn find() {
    if let Err(error) = Command::new("spirv-val").arg("--version").output() {
        skip("spirv-val", error);
    }
}

fn validate(words: &[u32]) -> Result<(), String> {
    let mut tool = Command::new("spirv-val");
    tool.args(["--target-env", "vulkan1.1", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut tool = tool.spawn().unwrap();
    tool.stdin.take().unwrap().write_all(bytemuck::cast_slice(words)).unwrap();
    let output = tool.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

fn every_variant_is_valid() {
    find();
    let others = [targets::intel(8), targets::amd(true, true), targets::amd(false, false)];
    let modules = modules(&[targets::intel(16)], &others);
    let verdicts = modules.iter().map(|module| validate(&spirv::words(module)?));
    assert_accepted("spirv-val", &Vec::from_iter(modules.iter().map(Variant::of)), verdicts);
}

fn an_unknown_instruction_set_is_refused() {
    find();
    let words = spirv::words(&modules(&[], &[targets::intel(16)])[0]).unwrap();
    assert_eq!(validate(&words), Ok(()));
    assert!(validate(&with_unknown_import(&words)).unwrap_err().contains("NONE.std.450"));
}
