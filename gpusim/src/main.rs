//! The `gpusim` command.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use heapwise_gpusim::{Error, Options, Profile, Report, Simulation};
use serde::Serialize;

const EXIT_VIOLATIONS: u8 = 97;
const EXIT_FAILED: u8 = 125;
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

/// Runs a Vulkan program on a software driver that looks like a GPU with awkward memory.
#[derive(Parser)]
#[command(name = "gpusim")]
struct Arguments {
    /// A name from --list, or the path of a .json file.
    #[arg(required_unless_present = "list")]
    profile: Option<String>,
    #[command(flatten)]
    options: Options,
    /// Write a JSON report.
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// List the profiles.
    #[arg(long, exclusive = true)]
    list: bool,
    /// The program and its arguments.
    #[arg(last = true, required_unless_present = "list")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct ReportFile<'a> {
    profile: &'a str,
    exit_status: u8,
    #[serde(flatten)]
    report: &'a Report,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let status = match &arguments.profile {
        Some(profile) => simulate(profile, &arguments),
        None => list().map(|()| 0),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        eprintln!("gpusim: {error}");
        EXIT_FAILED
    }))
}

fn list() -> Result<(), Error> {
    for name in Profile::names()? {
        writeln!(io::stdout(), "{name:31}{}", Profile::load(&name)?.description)?;
    }
    Ok(())
}

fn simulate(profile: &str, arguments: &Arguments) -> Result<u8, Error> {
    let simulation = Simulation::new(Profile::load(profile)?, &arguments.options)?;
    let program = &arguments.command[0];
    let status = run(simulation.command(program).args(&arguments.command[1..]));
    let exit_status = status.unwrap_or_else(|error| {
        eprintln!("gpusim: {}: {error}", program.display());
        if error.kind() == ErrorKind::NotFound { EXIT_NOT_FOUND } else { EXIT_CANNOT_RUN }
    });
    let report = simulation.report()?;
    if let Some(path) = &arguments.report {
        let file = ReportFile { profile, exit_status, report: &report };
        fs::write(path, serde_json::to_string_pretty(&file).map_err(io::Error::from)? + "\n")?;
    }
    if report.processes == 0 {
        eprintln!("gpusim: warning: the command never loaded the layer");
    }
    if report.violation_count > 0 {
        eprintln!("gpusim: {} violation(s)", report.violation_count);
    }
    Ok(if exit_status == 0 && report.violation_count > 0 { EXIT_VIOLATIONS } else { exit_status })
}

/// Gives the exit status as a shell would. A signal ends the command, and the report is still written.
#[cfg(unix)]
fn run(command: &mut Command) -> io::Result<u8> {
    use std::os::unix::process::ExitStatusExt;
    use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

    static CHILD: AtomicI32 = AtomicI32::new(0);
    extern "C" fn forward(signal: libc::c_int) {
        // SAFETY: `kill` is async-signal-safe, and this is the handler only while `CHILD` is ours.
        unsafe { libc::kill(CHILD.load(SeqCst), signal) };
    }

    let mut child = command.spawn()?;
    CHILD.store(child.id() as i32, SeqCst);
    // SAFETY: `forward` has a handler's signature, and is async-signal-safe.
    unsafe {
        // Ctrl-C reaches the command through the terminal.
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, forward as *const () as libc::sighandler_t);
    }
    let status = child.wait();
    // SAFETY: the default action needs nothing of us.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_DFL) };
    let status = status?;
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

#[cfg(not(unix))]
fn run(command: &mut Command) -> io::Result<u8> {
    Ok(command.status()?.code().map_or(EXIT_FAILED, |code| code as u8))
}
