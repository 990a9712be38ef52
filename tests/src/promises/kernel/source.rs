//! Each kind of source gives the right result on the backends that run it.

use heapwise_core::kernel::{Grid, Kernel, Typed};
use heapwise_core::{Device, KernelSet};

use super::{AXPY_CUDA, AXPY_PTX, AXPY_SPIRV, AXPY_WGSL, Axpy, axpy_closure, ramp, typed};
use crate::case::{Outcome, Skipped};
use crate::lab::Lab;
use crate::promises::assert_same;
use crate::promises::errors::refused;

promises![
    closure,
    wgsl,
    wgsl_with_no_push_constants_in_the_api,
    wgsl_cannot_leave_its_tensors,
    spirv_from_glslang,
    spirv_with_no_push_constants_in_the_api,
    spirv_from_misaligned_bytes,
    spirv_passthrough_of_what_naga_refuses,
    cuda_cpp,
    cuda_cpp_template_with_options,
    ptx,
];

const SHADERS: &[&str] = &["vulkan", "wgpu"];

/// A guarded device, if it is of one of these backends.
pub fn device_of(lab: &Lab, backends: &[&str], kernels: KernelSet) -> Outcome<Device> {
    let mut options = heapwise_core::DeviceOptions::default();
    options.kernels = kernels;
    let device = lab.guarded_device(&options)?;
    match backends.contains(&device.info().backend) {
        true => Ok(device),
        false => Err(Skipped(format!("it is for {}", backends.join(" and "))).into()),
    }
}

fn computes(
    lab: &Lab,
    backends: &[&str],
    kernels: KernelSet,
    axpy: Kernel<Axpy<'static>>,
) -> Outcome {
    let device = device_of(lab, backends, kernels)?;
    let (x, mut y) = (typed(&device, &ramp(1000, 1.0))?, typed(&device, &ramp(1000, 5.0))?);
    for scale in [2.0, -0.5, 2.0] {
        axpy.launch(Grid::threads(1000), Axpy::new(scale, &x, &mut y))?;
    }
    assert_same(&y.to_vec()?, &ramp(1000, 8.5));
    Ok(())
}

fn closure(lab: &Lab) -> Outcome {
    computes(lab, &["cpu"], KernelSet::Fastest, Kernel::new().cpu(axpy_closure))
}

fn wgsl(lab: &Lab) -> Outcome {
    computes(lab, SHADERS, KernelSet::Fastest, Kernel::new().wgsl(AXPY_WGSL, "axpy"))
}

fn wgsl_with_no_push_constants_in_the_api(lab: &Lab) -> Outcome {
    computes(lab, SHADERS, KernelSet::Portable, Kernel::new().wgsl(AXPY_WGSL, "axpy"))
}

/// The guard sees a write to the rest of the buffer, or past it.
fn wgsl_cannot_leave_its_tensors(lab: &Lab) -> Outcome {
    let device = device_of(lab, SHADERS, KernelSet::Fastest)?;
    let (x, mut y) = (typed(&device, &[1f32; 4096])?, Typed::zeros(&device, &[80])?);
    let axpy = Kernel::<Axpy>::new().wgsl(AXPY_WGSL, "axpy");
    axpy.launch(Grid::threads(4096), Axpy { x: &x, y: &mut y, scale: 1.0, count: 4096 })?;
    assert!(y.to_vec()?.iter().all(|&y| y >= 1.0), "every element is added to");
    Ok(())
}

fn spirv(bytes: &[u8]) -> Kernel<Axpy<'static>> {
    // SAFETY: the module is glslang's, and stays within `count`.
    unsafe { Kernel::new().spirv(bytes, "axpy") }
}

fn spirv_from_glslang(lab: &Lab) -> Outcome {
    computes(lab, SHADERS, KernelSet::Fastest, spirv(AXPY_SPIRV))
}

fn spirv_with_no_push_constants_in_the_api(lab: &Lab) -> Outcome {
    computes(lab, SHADERS, KernelSet::Portable, spirv(AXPY_SPIRV))
}

fn spirv_from_misaligned_bytes(lab: &Lab) -> Outcome {
    let mut padded = vec![0; AXPY_SPIRV.len() + 4];
    let start = padded.as_ptr().align_offset(4) + 1;
    let misaligned = &mut padded[start..][..AXPY_SPIRV.len()];
    misaligned.copy_from_slice(AXPY_SPIRV);
    computes(lab, SHADERS, KernelSet::Fastest, spirv(misaligned))
}

fn spirv_passthrough_of_what_naga_refuses(lab: &Lab) -> Outcome {
    let device = device_of(lab, SHADERS, KernelSet::Fastest)?;
    if !device.info().features.iter().any(|feature| feature == "scalar block layout") {
        return Err(Skipped("the device has no scalar block layout".into()).into());
    }
    let (module, none) = (include_bytes!("../../../kernels/triples.spv"), Kernel::<Axpy>::new);
    // SAFETY: the module is glslang's and stays within `count`, and the device has its layout.
    let (plain, passthrough) =
        unsafe { (none().spirv(module, "triples"), none().spirv_passthrough(module, "triples")) };
    match device.info().backend {
        "wgpu" => refused(plain.load(&device), &["naga cannot translate it", "spirv_passthrough"]),
        _ => plain.load(&device)?,
    }
    let (x, mut y) = (typed(&device, &ramp(300, 1.0))?, Typed::zeros(&device, &[100])?);
    passthrough.launch(Grid::threads(100), Axpy::new(2.0, &x, &mut y))?;
    assert_same(&y.to_vec()?, &Vec::from_iter(ramp(100, 18.0).iter().map(|y| y + 6.0)));
    Ok(())
}

fn cuda_cpp(lab: &Lab) -> Outcome {
    // SAFETY: it stays within `count`.
    let axpy = unsafe { Kernel::new().cuda(AXPY_CUDA, "axpy", &[]) };
    computes(lab, &["cuda"], KernelSet::Fastest, axpy)
}

fn cuda_cpp_template_with_options(lab: &Lab) -> Outcome {
    // SAFETY: it stays within `count`.
    let axpy =
        unsafe { Kernel::new().cuda(AXPY_CUDA, "generic<REAL>", &["-DREAL=float", "-std=c++20"]) };
    computes(lab, &["cuda"], KernelSet::Fastest, axpy)
}

fn ptx(lab: &Lab) -> Outcome {
    // SAFETY: it stays within `count`.
    computes(lab, &["cuda"], KernelSet::Fastest, unsafe { Kernel::new().ptx(AXPY_PTX, "axpy") })
}
