//! The dtype that each weight gets when a model is quantised.

use heapwise::DType;

use crate::architecture::{Role, WeightSpec};

/// The type of a weight in a model that is quantised to `wanted`, unless it stays a float.
pub(super) fn packed_dtype(weight: &WeightSpec, wanted: DType) -> Option<DType> {
    let &[.., _, width] = &weight.shape[..] else { return None };
    // Errors in the tables reach the logits undamped, so they keep at least 6 bits.
    let is_table = weight.layer.is_none();
    let choices = match wanted {
        _ if weight.role == Role::Small => return None,
        DType::Q8_0 => [DType::Q8_0; 2],
        _ if is_table && wanted.block_len() == 32 => [DType::Q8_0; 2],
        _ if is_table => [DType::Q6_K, DType::Q8_0],
        _ => [wanted, DType::Q8_0],
    };
    choices.into_iter().find(|dtype| width.is_multiple_of(dtype.block_len()))
}

/// The type of a weight in a model of so many layers that is said to be of one dtype.
pub(crate) fn uniform_dtype(weight: &WeightSpec, layers: usize, dtype: DType) -> DType {
    if !dtype.is_quantized() {
        return dtype;
    }
    // The files that llama.cpp calls Q4_K_M and Q5_K_M have more bits in these.
    let is_favoured =
        |at: usize| at < layers / 8 || at >= 7 * layers / 8 || (at - layers / 8) % 3 == 2;
    let has_more = [DType::Q4_K, DType::Q5_K].contains(&dtype)
        && [".v_proj.weight", ".down_proj.weight"].iter().any(|end| weight.name.ends_with(end))
        && weight.layer.is_some_and(is_favoured);
    packed_dtype(weight, if has_more { DType::Q6_K } else { dtype }).unwrap_or(DType::F32)
}
