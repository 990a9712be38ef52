//! The `heapwise` command.

mod arguments;
mod bench;
mod conform;
mod devices;
mod error;
mod model;
mod plan;
mod probe;
mod profile;
mod run;
mod terminal;

use std::io::{self, ErrorKind, IsTerminal};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use arguments::{Arguments, Command};
use error::Error;

fn main() -> ExitCode {
    let Arguments { mut command, common } = Arguments::parse();
    if common.device_names.0.len() > 1
        && !matches!(command, Command::Run(_) | Command::Plan(_) | Command::Bench(_))
    {
        let problem = "only run, plan and bench take a list of devices; name one";
        Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, problem).exit();
    }
    if let Command::Run(run) = &mut command
        && run.prompt.is_empty()
        && run.tokens.is_empty()
    {
        run.chat |= io::stdin().is_terminal() && !run.raw;
        if !run.chat {
            let problem = "give --prompt or --tokens, or --chat to read turns from standard input";
            Arguments::command()
                .error(clap::error::ErrorKind::MissingRequiredArgument, problem)
                .exit();
        }
    }
    let result = match command {
        Command::Run(arguments) => run::run(&arguments, &common),
        Command::Devices => devices::run(&common),
        Command::Plan(arguments) => plan::run(&arguments, &common),
        Command::Probe(arguments) => probe::run(&arguments, &common),
        Command::Bench(arguments) => bench::run(&arguments, &common),
        Command::Conform(arguments) => conform::run(&arguments, &common),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wants, as `head` does.
        Err(Error::Output(cause)) if cause.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}
