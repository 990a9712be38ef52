//! Keeps the table of ops in docs/onnx.md in line with the code.

use std::path::Path;
use std::{env, fs};

const HEADER: &str = "| Family | Ops |\n|---|---|\n";

#[test]
fn the_manual_lists_every_op() {
    let ops = heapwise_onnx::supported_ops();
    let rows = ops.chunk_by(|a, b| a.0 == b.0).map(|family| {
        let names = family.iter().map(|(_, name)| name.trim_start_matches("com.microsoft."));
        format!("| {} | {} |\n", family[0].0, Vec::from_iter(names).join(", "))
    });
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/onnx.md");
    let page = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let (before, rest) = page.split_once(HEADER).unwrap();
    let after = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|'));
    let wanted = [before, HEADER, &String::from_iter(rows), &String::from_iter(after)].concat();
    if env::var_os("HEAPWISE_BLESS").is_some() {
        return fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "docs/onnx.md is out of date; run this test with HEAPWISE_BLESS=1");
}
