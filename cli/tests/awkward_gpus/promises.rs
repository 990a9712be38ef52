//! The conformance suite's promises, on the heaps and limits of real GPUs. Each run takes
//! minutes, so they are left out unless `--ignored` or `--include-ignored` is given.

use heapwise_conformance::{Trial, trial};
use heapwise_gpusim::{Options, Profile};

use crate::simulator::{BACKENDS, run, start};

const PROFILES: [&str; 3] = ["amd-rx7900xt-no-rebar", "amd-780m-apu-carveout", "mali-g710-phone"];

pub fn trials() -> Vec<Trial> {
    let on_each_backend = |profile| {
        BACKENDS.map(|backend| {
            trial(format!("promises::{profile}::{backend}"), move || {
                keep_promises(profile, backend)
            })
        })
    };
    PROFILES
        .into_iter()
        .flat_map(on_each_backend)
        .map(|trial| trial.with_ignored_flag(true))
        .collect()
}

fn keep_promises(profile: &str, backend: &str) {
    let simulation = start(Profile::load(profile).unwrap(), &Options::default());
    let mut command = simulation.command(env!("CARGO_BIN_EXE_heapwise"));
    run(&simulation, command.args(["conform", "--device", backend, "promise::"]));
}
