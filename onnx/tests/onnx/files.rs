//! Files that are damaged, or past a limit.

use std::fs;

use heapwise_onnx::Model;

use crate::data;

/// A protobuf field that holds a message.
fn field(tag: u8, message: &[u8]) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    prost::encode_length_delimiter(message.len(), &mut bytes).unwrap();
    [&bytes, message].concat()
}

fn refusal(bytes: Vec<u8>) -> String {
    Model::from_bytes(bytes).unwrap_err().to_string()
}

#[test]
fn no_start_of_a_file_is_taken_for_a_model() {
    let whole = fs::read(data("encoder.onnx")).unwrap();
    // Its last field names a domain that it does not use.
    let needed = whole.len() - field(8, b"\n\x0dcom.microsoft\x10\x01").len();
    for length in 0..needed {
        assert!(refusal(whole[..length].into()).starts_with("invalid ONNX model"), "{length}");
    }
    assert!(Model::from_bytes(whole).is_ok());
}

#[test]
fn a_file_past_a_limit_is_refused_before_it_is_decoded() {
    let graph_of = |tag: u8, count: usize| field(7, &field(tag, &[]).repeat(count));
    assert!(refusal(graph_of(1, 250_001)).contains("limit of 250000 nodes"));
    assert!(refusal(graph_of(5, 1 << 22)).contains("limit of 4194304 fields"));
    let nested = (0..1000).fold(Vec::new(), |graph, _| field(1, &field(5, &field(6, &graph))));
    assert!(refusal(field(7, &nested)).contains("limit of 24 subgraphs"));
}
