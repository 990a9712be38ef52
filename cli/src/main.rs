//! The `heapwise` command.

mod arguments;
mod bench;
mod conform;
mod devices;
mod error;
mod model;
mod onnx;
mod plan;
mod probe;
mod profile;
mod run;
mod terminal;

use std::io::{self, BufRead, ErrorKind, IsTerminal};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use arguments::{Arguments, Bench, Command, Plan, Run};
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
        && run.prompt_file.is_empty()
        && run.tokens.is_empty()
    {
        run.chat |= io::stdin().is_terminal() && !run.raw;
        let has_input = || io::stdin().lock().fill_buf().is_ok_and(|bytes| !bytes.is_empty());
        if !run.chat && !io::stdin().is_terminal() && has_input() {
            run.prompt_file.push("-".into());
        } else if !run.chat {
            let problem = "give --prompt, --prompt-file or --tokens, or a prompt on standard input, \
                           or --chat to read turns from there";
            Arguments::command()
                .error(clap::error::ErrorKind::MissingRequiredArgument, problem)
                .exit();
        }
    }
    if let Command::Plan(Plan { model, lengths, .. }) | Command::Bench(Bench { model, lengths, .. }) =
        &command
        && !lengths.is_empty()
        && !onnx::is_onnx(model)
    {
        let problem = "--length is for an .onnx file";
        Arguments::command().error(clap::error::ErrorKind::ArgumentConflict, problem).exit();
    }
    let result = match command {
        Command::Run(Run { model, .. }) if onnx::is_onnx(&model) => Err(Error::Failed(
            "run takes safetensors or GGUF; an .onnx file is for inspect, plan, bench and the library".into(),
        )),
        Command::Run(arguments) => run::run(&arguments, &common),
        Command::Devices => devices::run(&common),
        Command::Plan(arguments) => plan::run(&arguments, &common),
        Command::Inspect(arguments) => onnx::inspect::run(&arguments, &common),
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
