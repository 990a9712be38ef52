//! Tint, the WGSL compiler of Chromium, which is found as `chromium` on the `PATH`.
//!
//! Unlike naga, it analyses uniformity and constant expressions as the specification says.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use heapwise_conformance::{Trial, skip, trials};

use crate::targets;
use crate::variants::{Variant, assert_accepted, variants};

/// How long a browser may be silent before it is taken to hang.
const PATIENCE: Duration = Duration::from_secs(900);

const FLAGS: [&str; 11] = [
    "--headless",
    // Root cannot have a sandbox, nor can most containers, and the page is our own.
    "--no-sandbox",
    "--no-first-run",
    "--enable-logging=stderr",
    "--enable-unsafe-webgpu",
    "--enable-unsafe-swiftshader",
    "--use-webgpu-adapter=swiftshader",
    "--disable-gpu-watchdog",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

pub fn trials() -> Vec<Trial> {
    trials![every_variant_is_valid_wgsl, a_barrier_that_some_threads_miss_is_refused]
}

fn find() -> Command {
    match Command::new("chromium").arg("--version").output() {
        Ok(output) if output.status.success() => Command::new("chromium"),
        Ok(output) => skip("chromium", String::from_utf8_lossy(&output.stderr)),
        Err(error) => skip("chromium", error),
    }
}

fn judge(mut chromium: Command, variants: &[Variant]) -> Vec<Result<(), String>> {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("index.html");
    fs::write(&page, include_str!("chromium.html")).unwrap();
    let shaders = serde_json::Value::from_iter(variants.iter().map(|own| own.wgsl.as_str()));
    fs::write(folder.path().join("shaders.js"), format!("const shaders = {shaders};")).unwrap();

    let profile = format!("--user-data-dir={}", folder.path().join("profile").display());
    chromium.args(FLAGS).arg(profile).arg(page).stdout(Stdio::null()).stderr(Stdio::piped());
    // It brings a Vulkan loader and a driver of its own.
    for variable in ["LD_LIBRARY_PATH", "VK_DRIVER_FILES", "VK_INSTANCE_LAYERS"] {
        chromium.env_remove(variable);
    }
    let mut browser = chromium.spawn().unwrap();
    let (log, (sender, lines)) = (BufReader::new(browser.stderr.take().unwrap()), mpsc::channel());
    thread::spawn(move || log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let (mut verdicts, mut other_lines) = (Vec::new(), String::new());
    while verdicts.len() < variants.len()
        && let Ok(line) = lines.recv_timeout(PATIENCE)
    {
        match verdict(&line) {
            Some(verdict) => verdicts.push(verdict),
            None => other_lines += &(line + "\n"),
        }
    }
    browser.kill().and_then(|()| browser.wait()).unwrap();
    assert_eq!(verdicts.len(), variants.len(), "Chromium stopped early:\n{other_lines}");
    verdicts
}

/// What the page said of a shader in this line of the log, if anything.
fn verdict(line: &str) -> Option<Result<(), String>> {
    let (json, _) = line.split_once("<verdict>")?.1.rsplit_once("</verdict>")?;
    let refusal: Option<String> = serde_json::from_str(json).ok()?;
    Some(refusal.map_or(Ok(()), Err))
}

fn every_variant_is_valid_wgsl() {
    let chromium = find();
    let main = [targets::plain_browser(), targets::browser(4, 128)];
    let variants = variants(&main, &[targets::browser(32, 32), targets::browser(32, 64)]);
    assert_accepted("chromium", &variants, judge(chromium, &variants));
}

fn a_barrier_that_some_threads_miss_is_refused() {
    let bodies = ["workgroupBarrier();", "if data[thread] > 0 { workgroupBarrier(); }"];
    let verdicts = judge(find(), &bodies.map(|body| Variant::with_body("", body)));
    assert_eq!(verdicts[0], Ok(()));
    assert!(verdicts[1].as_ref().is_err_and(|why| why.contains("uniform")), "{verdicts:?}");
}
