//! Whether a device can run a custom shader.

use heapwise_backend::{Bytes, Signature};

use super::reflect::Reflection;
use crate::{Capabilities, SpirvCapability};

pub fn check(
    device: &Capabilities,
    signature: &Signature,
    shader: &Reflection,
) -> Result<(), String> {
    signature.check_workgroup(device.workgroup_sides, device.workgroup_invocations)?;
    let (tensors, most) = (signature.tensors.len(), device.storage_bindings);
    if tensors > most as usize {
        return Err(format!("it has {tensors} tensors, but the device binds {most}; join some"));
    }
    let (bytes, most) = (Bytes(shader.workgroup_bytes), Bytes(device.workgroup_bytes.into()));
    if bytes.0 > most.0 {
        return Err(format!("it has {bytes:#} of workgroup memory, but the device has {most:#}"));
    }
    let missing: Vec<_> = shader.capabilities.iter().filter(|&&need| !has(device, need)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!("it needs the capabilities {missing:?}, which the device lacks or has not enabled"))
}

pub fn check_version(latest: (u8, u8), shader: &Reflection) -> Result<(), String> {
    if shader.version <= latest {
        return Ok(());
    }
    let ((major, minor), (own_major, own_minor)) = (shader.version, latest);
    Err(format!(
        "it is SPIR-V {major}.{minor}, but the device takes {own_major}.{own_minor}; compile it for \
         an older Vulkan"
    ))
}

fn has(device: &Capabilities, capability: SpirvCapability) -> bool {
    use SpirvCapability::*;
    match capability {
        Shader | Matrix => true,
        Float16 | StorageBuffer16BitAccess | UniformAndStorageBuffer16BitAccess => {
            device.shader_f16
        }
        GroupNonUniform | GroupNonUniformArithmetic | GroupNonUniformShuffle => {
            device.subgroups.is_some()
        }
        CooperativeMatrixKHR | VulkanMemoryModel | VulkanMemoryModelDeviceScope => {
            !device.matrices.is_empty()
        }
        other => device.extras.contains(&other),
    }
}
