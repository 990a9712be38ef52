//! Gives the SPIR-V of a shader. Our own are translated without the checks that users' need.

mod extend;
mod repair;

use naga::back::spv::{self, Capability};
use naga::valid::{ValidationFlags, Validator};

use crate::{Arithmetic, Code, Module, custom};

/// The word of the header that is above every id.
const BOUND: usize = 3;

/// What a kernel may need. Which of them a device has was settled when its kernels were chosen;
/// naga emulates some of what is not listed.
const CAPABILITIES: [Capability; 12] = [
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
    Capability::DotProduct,
    Capability::DotProductInput4x8BitPacked,
];

/// What the driver is given, or the reason why the shader is wrong.
pub fn words(module: &Module) -> Result<Vec<u32>, String> {
    let mut words = match &module.code {
        Code::Trusted(source) => translate(source, module.arithmetic)?,
        Code::Checked(shader) => custom::checked_spirv(shader, &module.entry)?,
        Code::Native(words) => return Ok(words.clone()),
    };
    let mut instructions = repair::instructions(&words);
    repair::repair(&mut instructions);
    if let Some(shape) = module.matrices {
        extend::reshape_matrices(&mut instructions, &mut words[BOUND], shape);
        extend::define_intrinsics(&mut instructions);
        extend::order_subgroups(&mut instructions);
    }
    if module.arithmetic == Arithmetic::ExactF16 {
        extend::control_f16(&mut instructions);
    }
    Ok(repair::assemble(&words[..repair::HEADER], instructions))
}

/// SPIR-V 1.3, which Vulkan 1.1 accepts, or the reason why the source is wrong.
fn translate(source: &str, arithmetic: Arithmetic) -> Result<Vec<u32>, String> {
    let module = arithmetic.parse(source)?;
    let info = Validator::new(ValidationFlags::all(), naga::valid::Capabilities::all())
        .validate(&module)
        .map_err(|error| error.emit_to_string(source))?;
    let options = spv::Options {
        lang_version: (1, 3),
        // It gives the names by which intrinsics are found.
        flags: spv::WriterFlags::DEBUG,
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
    use rspirv::spirv::{Decoration, MemoryAccess, Op};

    use super::*;

    const PLAIN: &str = "
        struct Params { steps: array<vec4u, 2> }
        @group(0) @binding(0) var<storage, read_write> data: array<u32>;
        @group(0) @binding(1) var<uniform> params: Params;
        var<workgroup> tile: array<vec2u, 64>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32) {
            tile[t].x = data[t] / params.steps[1].x;
            data[t] = tile[t].x;
        }";

    const COOPERATIVE: &str = "
        enable wgpu_cooperative_matrix;
        alias Sums = coop_mat8x8<f32, C>;
        @group(0) @binding(0) var<storage, read_write> data: array<f32>;
        var<workgroup> tile: array<f32, 64>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) t: u32) {
            tile[t] = data[t];
            workgroupBarrier();
            coopStore(Sums() + coopLoad<Sums>(&tile[0], 8u), &data[64], 8u);
        }";

    /// The operands of each instruction with this opcode.
    fn operands(source: &str, op: Op) -> Vec<Vec<u32>> {
        let mut instructions =
            repair::instructions(&translate(source, Default::default()).unwrap());
        repair::repair(&mut instructions);
        let instructions = instructions.into_iter();
        instructions.filter(|found| found.opcode == op as u32).map(|found| found.operands).collect()
    }

    #[test]
    fn no_check_or_zeroing_is_added() {
        assert_eq!(operands(PLAIN, Op::UDiv).len(), 1);
        for guard in [Op::ArrayLength, Op::Select, Op::ControlBarrier, Op::BranchConditional] {
            assert_eq!(operands(PLAIN, guard).len(), 0, "{guard:?}");
        }
    }

    #[test]
    fn only_arrays_in_buffers_have_strides() {
        let decorations = operands(PLAIN, Op::Decorate).into_iter();
        let strides = decorations.filter(|found| found[1] == Decoration::ArrayStride as u32);
        assert_eq!(strides.map(|found| found[2]).collect::<Vec<_>>(), [16, 4]);
    }

    #[test]
    fn workgroup_memory_alone_is_shared_under_the_vulkan_memory_model() {
        let shared = |access: MemoryAccess| (access | MemoryAccess::NON_PRIVATE_POINTER).bits();
        let [store] = &operands(COOPERATIVE, Op::Store)[..] else { panic!("not one store") };
        assert_eq!(store[2], shared(MemoryAccess::MAKE_POINTER_AVAILABLE));
        let load = &operands(COOPERATIVE, Op::CooperativeMatrixLoadKHR)[0];
        assert_eq!(load[5], shared(MemoryAccess::MAKE_POINTER_VISIBLE));
        assert_eq!(operands(COOPERATIVE, Op::CooperativeMatrixStoreKHR)[0].len(), 4);
        assert!(operands(PLAIN, Op::Store).iter().all(|store| store.len() == 2));
    }

    #[test]
    fn a_wrong_shader_gives_the_compilers_message() {
        assert!(
            translate("fn main() { missing(); }", Default::default())
                .unwrap_err()
                .contains("missing")
        );
    }
}
