//! A kernel that is wrong is refused in words, and the device goes on.

use heapwise_core::kernel::{Args, Grid, Kernel, Typed};
use heapwise_core::{Device, Error, KernelSet};

use super::source::device_of;
use super::{AXPY_CUDA, AXPY_PTX, AXPY_SPIRV, AXPY_WGSL, Axpy, axpy, typed};
use crate::case::Outcome;
use crate::lab::Lab;
use crate::promises::errors::refused;

promises![
    a_missing_entry_point,
    a_wrong_element_type,
    a_wrong_access,
    a_missing_binding,
    an_extra_binding,
    a_wrong_size_of_push_constants,
    a_wrong_size_of_workgroup,
    a_syntax_error,
    truncated_spirv,
    more_than_the_device_has,
    no_source_for_the_device,
    a_tensor_from_another_device,
    an_empty_tensor,
    a_tensor_shorter_than_its_type,
    a_closure_that_panics_or_uses_its_device,
];

/// Declares arguments that differ from [`Axpy`].
macro_rules! args {
    ($workgroup:literal, $($field:tt)*) => {
        #[derive(Args)]
        #[kernel(crate = heapwise_core, workgroup = $workgroup)]
        struct Wrong<'a> { $($field)* }
    };
}

fn gpu(lab: &Lab) -> Outcome<Device> {
    device_of(lab, &["vulkan", "wgpu", "cuda"], KernelSet::Fastest)
}

/// `axpy` in each language that a device runs. PTX, which says least about itself, comes last.
fn each_language<A: Args>(device: &Device, entry: &str) -> Vec<Kernel<A>> {
    let none = Kernel::new;
    // SAFETY: none of them is launched.
    unsafe {
        match device.info().backend {
            "cuda" => vec![none().cuda(AXPY_CUDA, entry, &[]), none().ptx(AXPY_PTX, entry)],
            _ => vec![none().wgsl(AXPY_WGSL, entry), none().spirv(AXPY_SPIRV, entry)],
        }
    }
}

#[track_caller]
fn rejected<A: Args>(device: &Device, kernel: &Kernel<A>, words: &[&str]) {
    let outcome = kernel.load(device);
    assert!(matches!(outcome, Err(Error::InvalidKernel { .. })), "{kernel:?} gave {outcome:?}");
    refused(outcome, words);
}

fn all_rejected<A: Args>(lab: &Lab, entry: &str, words: &[&str]) -> Outcome {
    let device = gpu(lab)?;
    each_language::<A>(&device, entry).iter().for_each(|kernel| rejected(&device, kernel, words));
    Ok(())
}

/// PTX has no types of pointers.
fn typed_ones_rejected<A: Args>(lab: &Lab, words: &[&str]) -> Outcome {
    let device = gpu(lab)?;
    let count = if device.info().backend == "cuda" { 1 } else { 2 };
    each_language::<A>(&device, "axpy")[..count]
        .iter()
        .for_each(|kernel| rejected(&device, kernel, words));
    Ok(())
}

fn a_missing_entry_point(lab: &Lab) -> Outcome {
    all_rejected::<Axpy>(lab, "saxpy", &["`saxpy`", "no such", r#"["axpy"]"#])
}

fn a_wrong_element_type(lab: &Lab) -> Outcome {
    args!(64, x: &'a Typed<i32>, y: &'a mut Typed<f32>, scale: f32, count: u32);
    typed_ones_rejected::<Wrong>(
        lab,
        &["binding 0, `Wrong` has the read-only i32 `x`", "buffer of f32"],
    )
}

fn a_wrong_access(lab: &Lab) -> Outcome {
    args!(64, x: &'a mut Typed<f32>, y: &'a Typed<f32>, scale: f32, count: u32);
    let x = "the writable f32 `x`, and the code has a read-only";
    typed_ones_rejected::<Wrong>(lab, &[x, "the read-only f32 `y`, and the code has a writable"])
}

fn a_missing_binding(lab: &Lab) -> Outcome {
    args!(64, x: &'a mut Typed<f32>, scale: f32, count: u32);
    typed_ones_rejected::<Wrong>(
        lab,
        &["binding 1, `Wrong` has nothing, and the code a writable"],
    )?;
    all_rejected::<Wrong>(lab, "axpy", &["`Wrong` has"])
}

fn an_extra_binding(lab: &Lab) -> Outcome {
    args!(64, x: &'a Typed<f32>, y: &'a mut Typed<f32>, z: &'a Typed<u8>, scale: f32, count: u32);
    all_rejected::<Wrong>(
        lab,
        "axpy",
        &["binding 2, `Wrong` has the read-only u8 `z`", "not use it"],
    )
}

fn a_wrong_size_of_push_constants(lab: &Lab) -> Outcome {
    args!(64, x: &'a Typed<f32>, y: &'a mut Typed<f32>, scale: f32, counts: [u32; 2]);
    all_rejected::<Wrong>(
        lab,
        "axpy",
        &["`Wrong` has 12 bytes of push constants, and the code uses 8"],
    )
}

fn a_wrong_size_of_workgroup(lab: &Lab) -> Outcome {
    args!(128, x: &'a Typed<f32>, y: &'a mut Typed<f32>, scale: f32, count: u32);
    all_rejected::<Wrong>(lab, "axpy", &["`Wrong` has workgroups of [128, 1, 1]", "64"])
}

fn a_syntax_error(lab: &Lab) -> Outcome {
    let (device, none) = (gpu(lab)?, Kernel::<Axpy>::new);
    let broken =
        |text: &str| text.replace("y[i] +=", "y[i] +=+*").replace("] += const", "] += ; const");
    if device.info().backend == "cuda" {
        let ptx = AXPY_PTX.replace("fma.rn", "fmaa.rn");
        // SAFETY: neither is launched.
        let (cpp, ptx) =
            unsafe { (none().cuda(&broken(AXPY_CUDA), "axpy", &[]), none().ptx(&ptx, "axpy")) };
        rejected(&device, &cpp, &["CUDA C++ `axpy`", "kernel.cu(6)"]);
        rejected(&device, &ptx, &["PTX `axpy`", "fmaa"]);
    } else {
        rejected(&device, &none().wgsl(&broken(AXPY_WGSL), "axpy"), &["WGSL `axpy`", "wgsl:12:"]);
    }
    Ok(axpy().load(&device)?)
}

fn truncated_spirv(lab: &Lab) -> Outcome {
    let device = device_of(lab, &["vulkan", "wgpu"], KernelSet::Fastest)?;
    for length in 0..AXPY_SPIRV.len() {
        // SAFETY: it is not launched.
        let kernel = unsafe { Kernel::<Axpy>::new().spirv(&AXPY_SPIRV[..length], "axpy") };
        rejected(&device, &kernel, &[if length < 4 { "does not start as" } else { "truncated" }]);
    }
    Ok(())
}

fn more_than_the_device_has(lab: &Lab) -> Outcome {
    let device = device_of(lab, &["vulkan", "wgpu"], KernelSet::Portable)?;
    let changed = |head: &str, term| format!("{head}{}", AXPY_WGSL.replace("x[id.x]", term));
    let refuses =
        |text: String, words| rejected(&device, &Kernel::<Axpy>::new().wgsl(&text, "axpy"), words);
    refuses(
        changed("var<workgroup> tile: array<f32, 8192>;", "x[0] * tile[id.x]"),
        &["32 KiB", "16 KiB"],
    );
    refuses(changed("enable f16;", "f32(f16(x[id.x]) * 2h)"), &["Float16", "lacks"]);
    let uniform = "@group(1) @binding(0) var<uniform> more: f32;";
    refuses(changed(uniform, "x[0] * more"), &["Uniform variable at binding 0 of group 1"]);
    args!(512, x: &'a Typed<f32>, y: &'a mut Typed<f32>, scale: f32, count: u32);
    let wide = Kernel::<Wrong>::new().wgsl(&AXPY_WGSL.replace("(64)", "(512)"), "axpy");
    rejected(&device, &wide, &["[512, 1, 1]", "256 threads"]);
    Ok(())
}

fn no_source_for_the_device(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let foreign = match device.info().backend {
        "cpu" => Kernel::<Axpy>::new().wgsl(AXPY_WGSL, "axpy"),
        _ => Kernel::new().cpu(super::axpy_closure),
    };
    rejected(&device, &foreign, &["runs none of them"]);
    Ok(())
}

fn a_tensor_from_another_device(lab: &Lab) -> Outcome {
    let (device, other) = (lab.device()?, lab.device()?);
    let (x, mut y) = (typed(&device, &[1f32])?, typed(&device, &[1f32])?);
    let (foreign, counts) = (typed(&other, &[1f32])?, typed(&other, &[1; 3])?);
    for (x, grid) in [(&foreign, Grid::threads(1)), (&x, Grid::indirect(&counts))] {
        let outcome = axpy().launch(grid, Axpy::new(1.0, x, &mut y));
        assert!(matches!(outcome, Err(Error::DeviceMismatch { .. })), "{outcome:?}");
    }
    assert_eq!(y.to_vec()?, [1.0]);
    Ok(())
}

fn an_empty_tensor(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, mut y) = (typed(&device, &[])?, typed(&device, &[1f32])?);
    refused(axpy().launch(Grid::threads(1), Axpy::new(1.0, &x, &mut y)), &["`x` is empty"]);
    Ok(())
}

fn a_tensor_shorter_than_its_type(lab: &Lab) -> Outcome {
    let device = device_of(lab, &["vulkan", "wgpu"], KernelSet::Fastest)?;
    let text =
        AXPY_WGSL.replace("x: array<f32>", "x: array<vec4f>").replace("x[id.x]", "x[id.x].w");
    let kernel = Kernel::<Axpy>::new().wgsl(&text, "axpy");
    let (x, mut y) = (typed(&device, &[1f32, 2.0, 3.0, 4.0])?, typed(&device, &[1f32])?);
    let short = x.narrow(0, 0, 3)?.typed()?;
    let outcome = kernel.launch(Grid::threads(1), Axpy::new(1.0, &short, &mut y));
    refused(outcome, &["`x` has 12 bytes", "at least 16"]);
    kernel.launch(Grid::threads(1), Axpy::new(1.0, &x, &mut y))?;
    assert_eq!(y.to_vec()?, [5.0]);
    Ok(())
}

fn a_closure_that_panics_or_uses_its_device(lab: &Lab) -> Outcome {
    device_of(lab, &["cpu"], KernelSet::Fastest)?;
    let device = lab.device()?;
    let (x, mut y) = (typed(&device, &[1f32])?, typed(&device, &[1f32])?);
    let captured = x.clone();
    let nested = Kernel::<Axpy>::new().cpu(move |_, _| {
        // Unwinding this way prints nothing.
        let error = captured.add(1).expect_err("the device is busy").to_string();
        std::panic::resume_unwind(Box::new(error));
    });
    let outcome = nested.launch(Grid::threads(1), Axpy::new(1.0, &x, &mut y));
    refused(outcome, &["the closure of `Axpy` panicked", "cannot use a CPU device"]);
    assert_eq!(y.add(1)?.to_vec::<f32>()?, [2.0]);
    Ok(())
}
