//! Translates WGSL to SPIR-V, without the checks that untrusted shaders need.

use std::collections::HashSet;
use std::iter;

use naga::back::spv::{self, Capability};
use naga::valid::{ValidationFlags, Validator};

/// What a kernel may need. Which of them a device has was settled when its kernels were chosen;
/// naga emulates some of what is not listed.
const CAPABILITIES: [Capability; 10] = [
    Capability::Shader,
    Capability::Matrix,
    Capability::Float16,
    Capability::StorageBuffer16BitAccess,
    Capability::UniformAndStorageBuffer16BitAccess,
    Capability::GroupNonUniform,
    Capability::GroupNonUniformArithmetic,
    Capability::GroupNonUniformShuffle,
    Capability::CooperativeMatrixKHR,
    Capability::VulkanMemoryModel,
];

/// The words before a module's first instruction.
const HEADER: usize = 5;

/// SPIR-V 1.3, which Vulkan 1.1 accepts, or the reason why the source is wrong.
pub fn translate(source: &str) -> Result<Vec<u32>, String> {
    let module =
        naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let info = Validator::new(ValidationFlags::all(), naga::valid::Capabilities::all())
        .validate(&module)
        .map_err(|error| error.emit_to_string(source))?;
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::empty(),
        capabilities: Some(CAPABILITIES.into_iter().collect()),
        bounds_check_policies: naga::proc::BoundsCheckPolicies::default(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..spv::Options::default()
    };
    let words =
        spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())?;
    Ok(without_private_layouts(&words))
}

/// Removes the offsets and strides from types that are in no buffer. naga gives them to every array
/// and structure, and Vulkan forbids them elsewhere (VUID-StandaloneSpirv-None-10684).
fn without_private_layouts(words: &[u32]) -> Vec<u32> {
    use spirv::{Decoration, Op, StorageClass};
    let instructions = instructions(words);
    let mut in_buffers = HashSet::new();
    // A type is declared after its parts, so going backwards meets each before them.
    for (op, instruction) in instructions.iter().rev() {
        match (op, &instruction[1..]) {
            (Some(Op::TypePointer), &[_, class, pointee]) => {
                use StorageClass::{PushConstant, StorageBuffer, Uniform};
                if let Some(PushConstant | StorageBuffer | Uniform) = StorageClass::from_u32(class)
                {
                    in_buffers.insert(pointee);
                }
            }
            (Some(Op::TypeArray | Op::TypeRuntimeArray | Op::TypeStruct), [id, parts @ ..])
                if in_buffers.contains(id) =>
            {
                in_buffers.extend(parts);
            }
            _ => {}
        }
    }
    let kept = instructions.iter().filter(|(op, instruction)| match (op, &instruction[1..]) {
        (Some(Op::Decorate), &[id, decoration, ..])
        | (Some(Op::MemberDecorate), &[id, _, decoration, ..]) => {
            use Decoration::{ArrayStride, ColMajor, MatrixStride, Offset};
            let decoration = Decoration::from_u32(decoration);
            in_buffers.contains(&id)
                || !matches!(decoration, Some(ArrayStride | ColMajor | MatrixStride | Offset))
        }
        _ => true,
    });
    words[..HEADER].iter().chain(kept.flat_map(|&(_, instruction)| instruction)).copied().collect()
}

/// The instructions of a module. The first word of each holds its length and its opcode.
fn instructions(words: &[u32]) -> Vec<(Option<spirv::Op>, &[u32])> {
    let mut rest = &words[HEADER..];
    let next = || {
        let first = *rest.first()?;
        Some((spirv::Op::from_u32(first & 0xffff), rest.split_off(..(first >> 16) as usize)?))
    };
    iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use spirv::{Decoration, Op};

    use super::*;

    const SOURCE: &str = "
        struct Params { steps: array<vec4u, 2> }
        @group(0) @binding(1) var<uniform> params: Params;
        @group(0) @binding(0) var<storage, read_write> data: array<u32>;
        var<workgroup> tile: array<vec2u, 64>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32) {
            tile[t].x = data[t] / params.steps[1].x;
            data[t] = tile[t].x;
        }";

    #[test]
    fn no_check_or_zeroing_is_added() {
        let words = translate(SOURCE).unwrap();
        let has = |op| instructions(&words).iter().any(|&(found, _)| found == Some(op));
        assert!(has(Op::UDiv));
        let guards = [Op::ArrayLength, Op::Select, Op::ControlBarrier, Op::BranchConditional];
        assert!(!guards.into_iter().any(has));
    }

    #[test]
    fn only_arrays_in_buffers_have_strides() {
        let words = translate(SOURCE).unwrap();
        let stride = |(op, instruction): (_, &[u32])| {
            let is_stride =
                op == Some(Op::Decorate) && instruction[2] == Decoration::ArrayStride as u32;
            is_stride.then(|| instruction[3])
        };
        let strides: HashSet<_> = instructions(&words).into_iter().filter_map(stride).collect();
        assert_eq!(strides, HashSet::from([4, 16]));
    }

    #[test]
    fn a_wrong_shader_gives_the_compilers_message() {
        assert!(translate("fn main() { missing(); }").unwrap_err().contains("missing"));
    }
}
