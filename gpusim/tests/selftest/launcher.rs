//! The command's arguments and exit status, and its search for lavapipe.

use std::fs;
use std::process::{Command, Output};

use heapwise_conformance::{Trial, skip, trials};
use heapwise_gpusim::{Error, Profile};
use serde_json::{Value, json};

use crate::gpu::{Gpu, VIDEO};
use crate::{Case, GPUSIM, MIB, PROFILE, cases, require_lavapipe};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![
        every_profile_is_listed_and_has_its_credit,
        an_impossible_profile_is_refused,
        the_launchers_own_failures_end_in_125,
        the_commands_status_is_passed_on,
        without_lavapipe_it_says_so,
    ];
    all.extend(cases![lavapipe_is_found_among_other_drivers, other_layers_are_kept_out]);
    all
}

fn gpusim(arguments: &[&str]) -> Output {
    Command::new(GPUSIM).args(arguments).output().unwrap()
}

#[track_caller]
fn assert_ends(output: Output, status: i32, words: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && message.contains(words), "{output:?}");
}

fn every_profile_is_listed_and_has_its_credit() {
    let output = gpusim(&["--list"]);
    assert!(output.status.success(), "{output:?}");
    let list = String::from_utf8(output.stdout).unwrap();
    let names = Vec::from_iter(list.lines().flat_map(|line| line.split(' ').next()));
    assert!(names.contains(&"mali-g710-phone"), "{list}");
    for name in names {
        let path = format!("{}/profiles/{name}.json", env!("CARGO_MANIFEST_DIR"));
        let fields: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        assert!(fields["source"]["credit"].as_str().unwrap().contains("CC BY 4.0"), "{name}");
        assert!(include_str!("../../README.md").contains(&format!("`{name}`")), "{name}");
    }
}

fn an_impossible_profile_is_refused() {
    let good: Value = serde_json::from_slice(&fs::read(PROFILE).unwrap()).unwrap();
    good.to_string().parse::<Profile>().unwrap();
    let flaws = [
        ("deviceName", json!("x".repeat(256))),
        ("heaps", json!(vec![&good["heaps"][0]; 17])),
        ("heaps", json!(vec![&good["heaps"][1]; 3])),
        ("types", json!(vec![&good["types"][0]; 33])),
        ("types", json!([{"heap": 3, "flags": []}])),
        ("types", json!([{"heap": 0, "flags": ["FAST"]}])),
        ("limits", json!({"maxBuferSize": 1})),
        ("features", json!({"shaderFloat8": false})),
    ];
    for (field, value) in flaws {
        let mut bad = good.clone();
        bad[field] = value;
        assert!(
            matches!(bad.to_string().parse::<Profile>(), Err(Error::InvalidProfile(_))),
            "{bad}"
        );
    }
}

fn the_launchers_own_failures_end_in_125() {
    assert_ends(gpusim(&["voodoo-2", "--", "true"]), 125, "no profile voodoo-2");
    assert_ends(gpusim(&[PROFILE, "--taken", "65", "--", "true"]), 125, "the heap's 64 MiB");
}

fn the_commands_status_is_passed_on() {
    require_lavapipe();
    assert_ends(gpusim(&[PROFILE, "--", "sh", "-c", "exit 3"]), 3, "never loaded the layer");
    assert_ends(gpusim(&[PROFILE, "--", "./absent"]), 127, "./absent");
}

fn without_lavapipe_it_says_so() {
    if !cfg!(target_os = "linux") {
        skip("linux", "the search for lavapipe is made only there");
    }
    let empty = tempfile::tempdir().unwrap();
    let mut command = Command::new(GPUSIM);
    command.args([PROFILE, "--", "true"]).env("VK_DRIVER_FILES", empty.path());
    assert_ends(command.output().unwrap(), 125, "names no lavapipe");
}

fn allocate(gpu: Gpu) {
    gpu.allocate(VIDEO, MIB).unwrap();
}

/// A second lavapipe would show as a second device, which `Gpu::open` does not allow.
fn lavapipe_is_found_among_other_drivers(case: &Case) {
    let real = require_lavapipe();
    let manifest: Value = serde_json::from_slice(&fs::read(real).unwrap()).unwrap();
    let mut library = manifest["ICD"]["library_path"].as_str().unwrap().to_owned();
    if library.contains('/') {
        library = real.parent().unwrap().join(library).display().to_string();
    }
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("vulkan/icd.d");
    fs::create_dir_all(&folder).unwrap();
    // The first loads but is no lavapipe, and the second does not load.
    let drivers = ["libm.so.6", "/removed/libvulkan_lvp.so", &library, &library];
    for (index, library) in drivers.into_iter().enumerate() {
        let mut manifest = manifest.clone();
        manifest["ICD"]["library_path"] = json!(library);
        fs::write(folder.join(format!("{index}.json")), manifest.to_string()).unwrap();
    }
    let mut command = Command::new(GPUSIM);
    command.env_remove("VK_DRIVER_FILES").env_remove("VK_ICD_FILENAMES");
    command.env_remove("VK_ADD_DRIVER_FILES").env("XDG_CONFIG_HOME", root.path());
    case.check_with("", &mut command, allocate, json!({"allocations": 1}));
}

fn other_layers_are_kept_out(case: &Case) {
    const VALIDATION: &str = "VK_LAYER_KHRONOS_validation";
    let program = |gpu: Gpu| {
        // SAFETY: the handles are live.
        let active =
            unsafe { gpu.instance.enumerate_device_layer_properties(gpu.physical) }.unwrap();
        let names = Vec::from_iter(active.iter().flat_map(|layer| layer.layer_name_as_c_str()));
        assert_eq!(names, [c"VK_LAYER_GPUSIM_profile"]);
        assert!(std::env::vars_os().all(|(_, value)| value != VALIDATION));
    };
    let mut command = Command::new(GPUSIM);
    command.env("VK_INSTANCE_LAYERS", VALIDATION).env("VK_LOADER_LAYERS_ENABLE", VALIDATION);
    case.check_with("", &mut command, program, json!({}));
}
