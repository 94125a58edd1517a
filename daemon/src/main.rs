//! Reads the arguments and maps the result to an exit code.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use mmd::sandbox;

/// The daemon behind mm, a coding agent for local models
///
/// It holds the sessions, talks to the model servers and runs the tools. mm starts it when needed.
/// MM_SOCKET moves its socket, the XDG variables move its files, and MM_LOG=debug logs more.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Leave the terminal, log to files, and print the socket's path once it is ready
    #[arg(long)]
    detached: bool,
    /// Print the JSON Schema of config.yaml and mm.yaml
    #[arg(long, exclusive = true)]
    print_schema: bool,
    /// Print the man page
    #[arg(long, exclusive = true)]
    print_man: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    #[command(hide = true)]
    Sandbox(Box<sandbox::Arguments>),
    #[command(hide = true)]
    Enclosure(sandbox::Holding),
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "mmd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    match arguments.command {
        Some(Command::Sandbox(arguments)) => return Err(sandbox::exec(&arguments)),
        Some(Command::Enclosure(holding)) => return holding.run(),
        None => {}
    }
    if arguments.print_schema {
        let schema = schemars::schema_for!(mmd::Layer);
        return Ok(writeln!(io::stdout(), "{:#}", schema.as_value())?);
    }
    if arguments.print_man {
        return Ok(clap_mangen::Man::new(Arguments::command()).render(&mut io::stdout())?);
    }
    mmd::run(arguments.detached)
}
