//! Compiles a variant, or a user's text, with NVRTC, which needs no GPU.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use cudarc::nvrtc::sys;
use heapwise_backend::{BackendError, BackendResult};

use super::source::{FILES, File, Variant};
use crate::libraries::{self, Version, rtc};

/// NVRTC, set up for one architecture.
pub struct Nvrtc {
    version: Version,
    output: Output,
}

/// What to compile to, and for which compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Output {
    MachineCode(u32),
    /// For a GPU that is newer than NVRTC. The driver finishes the job.
    Ptx(u32),
}

impl Output {
    /// Machine code runs on later GPUs of its own major version only, and PTX on all later ones.
    fn choose(capability: u32, supported: &[u32]) -> Option<Self> {
        let nearest = *supported.iter().filter(|&&known| known <= capability).max()?;
        Some(if nearest / 10 == capability / 10 {
            Self::MachineCode(nearest)
        } else {
            Self::Ptx(nearest)
        })
    }
}

impl Nvrtc {
    pub fn new(capability: u32) -> BackendResult<Self> {
        let loaded = libraries::nvrtc(libraries::driver().ok(), capability)?;
        let version = loaded.version;
        let output = Output::choose(capability, &loaded.capabilities).ok_or_else(|| {
            BackendError::Unavailable(format!(
                "NVRTC {version} cannot compile for this sm_{capability} GPU; run `pip install \
                 heapwise[cuda]` for Python, or put that of CUDA 12 on the library path"
            ))
        })?;
        Ok(Self { version, output })
    }

    fn options(&self) -> [String; 3] {
        let architecture = match self.output {
            // Only this form of Hopper's code may hold the instructions of warp groups.
            Output::MachineCode(90) => "--gpu-architecture=sm_90a".into(),
            Output::MachineCode(capability) => format!("--gpu-architecture=sm_{capability}"),
            Output::Ptx(capability) => format!("--gpu-architecture=compute_{capability}"),
        };
        [architecture, "--std=c++17".into(), "--device-as-default-execution-space".into()]
    }

    /// Everything that the result of compiling `variant` depends on.
    pub fn inputs(&self, variant: &Variant) -> String {
        let files = FILES.iter().map(|file| file.text);
        let head = format!("{}\n{:?}\n{}", self.version, self.options(), variant.text());
        files.fold(head, |text, file| text + file)
    }

    /// Everything that the result of compiling a user's text with no options depends on.
    pub fn custom_inputs(&self, text: &str) -> String {
        format!("{}\n{:?}\n{text}", self.version, self.options())
    }

    /// An image for the driver to load.
    pub fn compile(&self, variant: &Variant) -> BackendResult<Vec<u8>> {
        let program = Program::new(c"variant.cu", &variant.text(), FILES)?;
        match self.build(&program, &self.options()) {
            Err(BackendError::Rejected(log)) => {
                Err(BackendError::Failed(format!("{}{log}", variant.text())))
            }
            built => built.and_then(|()| self.image(&program)),
        }
    }

    /// Compiles a user's text, whose kernel `entry` may be an instance of a template.
    pub fn compile_custom(
        &self,
        text: &str,
        entry: Option<&str>,
        options: &[String],
    ) -> BackendResult<Unit> {
        let program = Program::new(c"kernel.cu", text, &[])?;
        if options.iter().map(String::as_str).chain(entry).any(|text| text.contains('\0')) {
            return Err(BackendError::Rejected("an option or the entry point holds a NUL".into()));
        }
        let entry = entry.and_then(|entry| CString::new(entry).ok());
        if let Some(entry) = &entry {
            // SAFETY: the program is alive, and the call copies the name.
            unsafe { rtc::nvrtcAddNameExpression(program.0, entry.as_ptr()) }?;
        }
        // NVRTC refuses to be given two standards.
        let has_standard = options.iter().any(|own| own.trim_start_matches('-').starts_with("std"));
        let own =
            self.options().into_iter().filter(|own| !(has_standard && own.starts_with("--std")));
        self.build(&program, &own.chain(options.iter().cloned()).collect::<Vec<_>>())?;
        let mut lowered = c"".as_ptr();
        if let Some(entry) = &entry {
            // SAFETY: the program is compiled, and the call writes one pointer.
            unsafe { rtc::nvrtcGetLoweredName(program.0, entry.as_ptr(), &mut lowered) }?;
        }
        // SAFETY: the name ends in a NUL, and lives as long as the program.
        let entry = unsafe { CStr::from_ptr(lowered) }.to_string_lossy().into();
        let ptx = program.text(rtc::nvrtcGetPTXSize, rtc::nvrtcGetPTX)?;
        Ok(Unit { entry, ptx, image: self.image(&program)? })
    }

    /// Compiles a program, or rejects it with the compiler's words.
    fn build(&self, program: &Program, options: &[String]) -> BackendResult<()> {
        let terminated = |option: &String| CString::new(option.as_str()).unwrap_or_default();
        let options = Vec::from_iter(options.iter().map(terminated));
        let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        // SAFETY: the program is alive, and so are the options, which end in a NUL.
        match unsafe {
            rtc::nvrtcCompileProgram(program.0, options.len() as i32, pointers.as_ptr())
        } {
            Err(BackendError::Failed(reason)) => {
                let log = program.text(rtc::nvrtcGetProgramLogSize, rtc::nvrtcGetProgramLog)?;
                Err(BackendError::Rejected(format!("NVRTC {}: {reason}:\n{log}", self.version)))
            }
            other => other,
        }
    }

    fn image(&self, program: &Program) -> BackendResult<Vec<u8>> {
        let image = match self.output {
            Output::MachineCode(_) => program.read(rtc::nvrtcGetCUBINSize, rtc::nvrtcGetCUBIN)?,
            Output::Ptx(_) => program.read(rtc::nvrtcGetPTXSize, rtc::nvrtcGetPTX)?,
        };
        let none =
            || BackendError::Rejected("NVRTC gave no code to load; remove its options".into());
        Some(image).filter(|image| !image.is_empty()).ok_or_else(none)
    }
}

/// A user's compiled text.
pub struct Unit {
    /// The name that the kernel has in the other two.
    pub entry: String,
    pub ptx: String,
    /// What the driver loads.
    pub image: Vec<u8>,
}

struct Program(sys::nvrtcProgram);

type Getter<T> = unsafe fn(sys::nvrtcProgram, *mut T) -> BackendResult<()>;

impl Program {
    fn new(name: &CStr, text: &str, headers: &[File]) -> BackendResult<Self> {
        // A text with a NUL in it would become empty, and then fail to compile.
        let terminated = |text: &str| CString::new(text).unwrap_or_default();
        let pointers = |strings: &[CString]| strings.iter().map(|s| s.as_ptr()).collect::<Vec<_>>();
        let (names, texts): (Vec<_>, Vec<_>) =
            headers.iter().map(|file| (terminated(file.name), terminated(file.text))).unzip();
        let mut raw = ptr::null_mut();
        // SAFETY: both lists hold `headers.len()` strings, and all strings outlive the call, which
        // copies them.
        unsafe {
            rtc::nvrtcCreateProgram(
                &mut raw,
                terminated(text).as_ptr(),
                name.as_ptr(),
                headers.len() as i32,
                pointers(&texts).as_ptr(),
                pointers(&names).as_ptr(),
            )
        }?;
        Ok(Self(raw))
    }

    fn text(&self, size: Getter<usize>, bytes: Getter<c_char>) -> BackendResult<String> {
        Ok(String::from_utf8_lossy(&self.read(size, bytes)?).trim_end_matches('\0').into())
    }

    /// Reads an output with the pair of calls that give its size and its bytes.
    fn read(&self, size: Getter<usize>, bytes: Getter<c_char>) -> BackendResult<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is alive, and the call writes one integer.
        unsafe { size(self.0, &mut length) }?;
        let mut output = vec![0u8; length];
        // SAFETY: the call writes as many bytes as its partner said.
        unsafe { bytes(self.0, output.as_mut_ptr().cast()) }?;
        Ok(output)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: `self` owns the program.
        let _ = unsafe { rtc::nvrtcDestroyProgram(&mut self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_newer_than_nvrtc_gets_code_that_it_can_run() {
        let choose = |capability| Output::choose(capability, &[75, 80, 86, 90]);
        assert_eq!(choose(86), Some(Output::MachineCode(86)));
        assert_eq!(choose(89), Some(Output::MachineCode(86)));
        assert_eq!(choose(120), Some(Output::Ptx(90)));
        assert_eq!(choose(70), None);
    }
}
