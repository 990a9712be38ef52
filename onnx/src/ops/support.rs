//! The parts of ops that heapwise lacks, as far as a node shows them before it runs.

use crate::code::{ABSENT, Attribute, Node};

/// What is understood of one of onnxruntime's ops. Those gain inputs and attributes with no new
/// version, so anything else is refused, where ignoring it could give a wrong result.
struct Known {
    op: &'static str,
    inputs: &'static [usize],
    outputs: &'static [usize],
    attributes: &'static [&'static str],
}

#[rustfmt::skip]
const MICROSOFT: &[Known] = &[
    Known { op: "Attention", inputs: &[0, 1, 2, 3, 4, 5], outputs: &[0, 1], attributes: &["mask_filter_value", "num_heads", "qkv_hidden_sizes", "scale", "unidirectional"] },
    Known { op: "BiasGelu", inputs: &[0, 1], outputs: &[0], attributes: &[] },
    Known { op: "BiasSplitGelu", inputs: &[0, 1], outputs: &[0], attributes: &[] },
    Known { op: "EmbedLayerNormalization", inputs: &[0, 1, 2, 3, 4, 5, 6, 7, 8], outputs: &[0, 1, 2], attributes: &["epsilon", "mask_index_type"] },
    Known { op: "FastGelu", inputs: &[0, 1], outputs: &[0], attributes: &[] },
    Known { op: "GatherBlockQuantized", inputs: &[0, 1, 2, 3], outputs: &[0], attributes: &["bits", "block_size", "gather_axis", "quantize_axis"] },
    Known { op: "Gelu", inputs: &[0], outputs: &[0], attributes: &[] },
    Known { op: "GroupQueryAttention", inputs: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 14, 15], outputs: &[0, 1, 2], attributes: &[
        "causal", "do_rotary", "kv_num_heads", "local_window_size", "num_heads", "qk_norm_epsilon", "rotary_interleaved", "scale", "smooth_softmax", "softcap",
    ] },
    Known { op: "MatMulNBits", inputs: &[0, 1, 2, 3, 5], outputs: &[0], attributes: &["K", "N", "accuracy_level", "bits", "block_size"] },
    Known { op: "MultiHeadAttention", inputs: &[0, 1, 2, 3, 4, 5, 6, 7], outputs: &[0, 1, 2], attributes: &["mask_filter_value", "num_heads", "scale", "unidirectional"] },
    Known { op: "QuickGelu", inputs: &[0], outputs: &[0], attributes: &["alpha"] },
    Known { op: "RotaryEmbedding", inputs: &[0, 1, 2, 3], outputs: &[0], attributes: &["interleaved", "num_heads", "rotary_embedding_dim", "scale"] },
    Known { op: "SkipLayerNormalization", inputs: &[0, 1, 2, 3, 4], outputs: &[0, 3], attributes: &["epsilon"] },
    Known { op: "SkipSimplifiedLayerNormalization", inputs: &[0, 1, 2, 3], outputs: &[0, 3], attributes: &["epsilon"] },
];

/// Whether an attribute switches nothing on.
fn is_off(attribute: &Attribute) -> bool {
    matches!(attribute, Attribute::Int(0))
        || matches!(attribute, Attribute::Text(own) if own == "NONE")
}

/// Each thing that the node asks of its op, and that heapwise lacks.
pub fn unsupported_uses(node: &Node) -> Vec<String> {
    let mut uses = Vec::new();
    let name = node.op.name.strip_prefix("com.microsoft.");
    if let Some(known) = MICROSOFT.iter().find(|known| Some(known.op) == name) {
        for (kind, slots, places) in
            [("input", &node.inputs, known.inputs), ("output", &node.outputs, known.outputs)]
        {
            let others =
                (0..slots.len()).filter(|place| slots[*place] != ABSENT && !places.contains(place));
            uses.extend(others.map(|place| format!("{kind} {place}")));
        }
        let others = node
            .attributes
            .iter()
            .filter(|(name, own)| !known.attributes.contains(&&**name) && !is_off(own));
        uses.extend(others.map(|(name, _)| format!("`{name}`")));
    }
    match (node.op.name, node.attribute("mode")) {
        ("RoiAlign", Some(Attribute::Text(mode))) if mode != "avg" => {
            uses.push(format!("the mode {mode}"))
        }
        ("BatchNormalization", _) if node.int("spatial") == Some(0) => {
            uses.push("`spatial` 0".into())
        }
        _ => {}
    }
    uses.into_iter().map(|what| format!("{} with {what}", node.op.name)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_of_onnxruntimes_ops_says_what_is_known_of_it() {
        let ops = crate::supported_ops().into_iter();
        let names = ops.filter_map(|(_, name)| name.strip_prefix("com.microsoft."));
        assert!(names.eq(super::MICROSOFT.iter().map(|known| known.op)));
    }
}
