//! Turns a source into what the driver loads, and checks its interface. Nothing here needs a GPU.

use heapwise_backend::{BackendError, BackendResult, Code, DiskCache, Signature, Source};

use super::interface;
use crate::compiler::{Nvrtc, Unit};

const PROBE: &str = include_str!("../../kernels/probe.cuh");

/// A module whose entry point takes a kernel's arguments.
pub struct Image {
    /// Machine code, or PTX with a NUL at its end.
    pub bytes: Vec<u8>,
    /// The entry point's name in it.
    pub entry: String,
    /// Where each parameter after the tensors starts in the push constants.
    pub offsets: Vec<usize>,
}

impl Image {
    /// `None` for code that is not CUDA's.
    pub fn new(
        nvrtc: &Nvrtc,
        disk: &DiskCache,
        signature: &Signature,
        Source { code, entry }: &Source,
    ) -> BackendResult<Option<Self>> {
        let (Code::Cuda { text, .. } | Code::Ptx(text)) = code else { return Ok(None) };
        let unit = match code {
            _ if text.contains('\0') => Err(BackendError::Rejected("the text holds a NUL".into()))?,
            Code::Cuda { options, .. } => compile(nvrtc, disk, text, entry, options)?,
            _ => {
                Unit { entry: entry.clone(), ptx: text.clone(), image: format!("{text}\0").into() }
            }
        };
        let probe = interface::probed(&unit.ptx).filter(|_| matches!(code, Code::Cuda { .. }));
        let found = interface::entry(&unit.ptx, &unit.entry).map_err(BackendError::Rejected)?;
        let (interface, offsets) = found.interface(signature, probe.as_deref());
        signature.check(&interface).map_err(BackendError::Rejected)?;
        Ok(Some(Self { bytes: unit.image, entry: unit.entry, offsets }))
    }
}

fn compile(
    nvrtc: &Nvrtc,
    disk: &DiskCache,
    text: &str,
    entry: &str,
    options: &[String],
) -> BackendResult<Unit> {
    let probed = format!("{text}\n#define HEAPWISE_ENTRY {entry}\n{PROBE}");
    let build = || match nvrtc.compile_custom(&probed, Some(entry), options) {
        // Alone, the source gives its own errors, or else shows which kernels it has.
        Err(BackendError::Rejected(log)) => {
            let ptx = nvrtc.compile_custom(text, None, options)?.ptx;
            Err(BackendError::Rejected(interface::entry(&ptx, entry).err().unwrap_or(log)))
        }
        outcome => outcome,
    };
    // Options may name headers, whose changes no key would follow.
    if !options.is_empty() || text.contains("#include") {
        return build();
    }
    let stored = disk.get_or_build(&nvrtc.custom_inputs(&probed), || {
        let Unit { entry, ptx, image } = build()?;
        Ok([entry.as_bytes(), ptx.as_bytes(), &image].join(&0))
    })?;
    let mut parts = stored.splitn(3, |&byte| byte == 0);
    let [entry, ptx] =
        [(); 2].map(|()| String::from_utf8_lossy(parts.next().unwrap_or_default()).into());
    Ok(Unit { entry, ptx, image: parts.next().unwrap_or_default().into() })
}

#[cfg(test)]
mod tests {
    use heapwise_core::kernel::{Args, Typed};

    use super::*;

    #[derive(Args)]
    #[kernel(crate = heapwise_core, workgroup = 64)]
    struct Shift<'a> {
        x: &'a Typed<f32>,
        y: &'a mut Typed<u8>,
        by: u32,
        far: u64,
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn the_parameters_of_cuda_cpp_are_compared_with_the_arguments() {
        let nvrtc = Nvrtc::new(80).unwrap();
        let load = |entry: &str, parameters: &str| {
            let text = format!(
                "using u8 = unsigned char; struct Both {{ int by; long long far; }};
                 extern \"C\" __global__ void plain({parameters}) {{}}
                 template <class T> __global__ void generic(const T* __restrict__, u8*, Both) {{}}"
            );
            let code = Code::Cuda { text, options: vec!["-std=c++20".into()] };
            let source = Source { code, entry: entry.into() };
            let disk = DiskCache::new(&Default::default(), "cuda/tests");
            let image = Image::new(&nvrtc, &disk, Shift::SIGNATURE, &source);
            image.map(|image| image.unwrap().offsets).map_err(|error| error.to_string())
        };
        assert_eq!(load("plain", "const float*, u8*, int, long long"), Ok(vec![0, 8]));
        assert_eq!(load("generic<float>", ""), Ok(vec![0]));
        for (entry, parameters, words) in [
            ("generic<int>", "", "read-only f32 `x`, and the code has a read-only buffer of i32"),
            ("plain", "float*, u8*, Both", "and the code has a writable buffer of f32"),
            ("plain", "const float*, long long, Both", "`y`, and the code does not use it"),
            (
                "plain",
                "const float*, u8*, int, int",
                "16 bytes of push constants, and the code uses 8",
            ),
            ("absent", "", r#"no such entry point; the code has ["plain"]"#),
            ("plain", "nonsense x", "kernel.cu(2)"),
        ] {
            let problem = load(entry, parameters).unwrap_err();
            assert!(problem.contains(words), "{problem}");
        }
    }
}
