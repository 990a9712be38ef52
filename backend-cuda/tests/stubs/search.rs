//! Which libraries are loaded, and which GPUs are listed.

use heapwise_backend_cuda::{index_of, list, search_python_packages};
use heapwise_conformance::Trial;

use crate::machine::{Machine, loaded, on, open, root};

pub fn trials() -> Vec<Trial> {
    vec![
        on(
            "an_older_driver_is_refused_with_a_remedy",
            |m| m.cuda(11080),
            || {
                let reason = list().unwrap_err().to_string();
                assert!(
                    reason.contains("CUDA 11.8") && reason.contains("update the driver"),
                    "{reason}"
                );
            },
        ),
        on(
            "the_library_path_is_followed_in_order_and_before_pip",
            |m| pip_13(m).toolkit(12090, "first").toolkit(13000, "second"),
            || expect(&["first/libcublasLt.so.12", "first/libnvrtc.so.12"]),
        ),
        on(
            "a_library_that_is_too_new_or_broken_is_passed_over",
            |m| {
                m.driver(12040).toolkit(13000, "first").toolkit(12090, "second");
                m.build("cublaslt", 12090, "first/libnvrtc.so.12")
            },
            || expect(&["second/libcublasLt.so.12", "second/libnvrtc.so.12"]),
        ),
        on(
            "a_library_that_the_process_has_is_not_loaded_twice",
            |m| m.cuda(13000).toolkit(12090, "theirs"),
            || {
                let path = root().join("theirs/libcublasLt.so.12");
                // SAFETY: the stub has no initialiser.
                let _theirs = unsafe { libloading::Library::new(path) }.unwrap();
                expect(&["first/libnvrtc.so.13", "theirs/libcublasLt.so.12"]);
            },
        ),
        on(
            "an_old_gpu_gets_an_nvrtc_that_knows_it",
            |m| m.cuda(13000).toolkit(12090, "second").set("STUB_CARDS", "70"),
            || expect(&["first/libcublasLt.so.13", "second/libnvrtc.so.12"]),
        ),
        on(
            "a_new_gpu_runs_though_no_nvrtc_knows_the_old_one_beside_it",
            |m| m.cuda(13000).set("STUB_CARDS", "90,70"),
            || assert_eq!(open().info().name, "Stub 0"),
        ),
        on("pips_folders_of_cuda_12_are_searched", pip_12, || {
            expect(&[
                "site/nvidia/cublas/lib/libcublasLt.so.12",
                "site/nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.9",
                "site/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            ]);
        }),
        on("pips_folder_of_cuda_13_is_searched", pip_13, || {
            expect(&[
                "site/nvidia/cu13/lib/libcublasLt.so.13",
                "site/nvidia/cu13/lib/libnvrtc.so.13",
            ]);
        }),
        on(
            "an_ordinal_counts_the_gpus_that_are_too_old",
            |m| m.cuda(13000).set("STUB_CARDS", "61,90"),
            || {
                assert_eq!(
                    [0, 1, 2].map(|ordinal| index_of(ordinal).unwrap()),
                    [None, Some(0), None]
                );
                assert_eq!(open().dlpack_device(), Some((2, 1)));
            },
        ),
    ]
}

fn pip_12(machine: &mut Machine) -> &mut Machine {
    machine.driver(13000).build("cublaslt", 12090, "site/nvidia/cublas/lib/libcublasLt.so.12");
    machine.build("nvrtc", 12090, "site/nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.9");
    machine.build("nvrtc", 12090, "site/nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
}

fn pip_13(machine: &mut Machine) -> &mut Machine {
    machine.driver(13000).toolkit(13000, "site/nvidia/cu13/lib")
}

fn expect(libraries: &[&str]) {
    search_python_packages([root().join("site")]);
    let _device = open();
    assert_eq!(loaded(), libraries);
}
