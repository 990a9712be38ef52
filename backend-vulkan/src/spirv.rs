//! Translates WGSL to SPIR-V, without the checks that untrusted shaders need.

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
    spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The opcodes of a module, which follow its header of five words.
    fn opcodes(words: &[u32]) -> Vec<u32> {
        let next =
            |&at: &usize| Some(at + (words[at] >> 16) as usize).filter(|&at| at < words.len());
        std::iter::successors(Some(5), next).map(|at| words[at] & 0xffff).collect()
    }

    #[test]
    fn no_check_or_zeroing_is_added() {
        let source = "
            @group(0) @binding(0) var<storage, read_write> data: array<u32>;
            var<workgroup> tile: array<u32, 64>;
            @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32) {
                tile[t] = data[t] / data[t + 64u];
                data[t] = tile[t];
            }";
        let [array_length, divide, select, barrier, branch] = [68, 134, 169, 224, 250];
        let opcodes = opcodes(&translate(source).unwrap());
        assert!(opcodes.contains(&divide));
        assert!(![array_length, select, barrier, branch].iter().any(|op| opcodes.contains(op)));
    }

    #[test]
    fn a_wrong_shader_gives_the_compilers_message() {
        assert!(translate("fn main() { missing(); }").unwrap_err().contains("missing"));
    }
}
