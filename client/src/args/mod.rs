//! The command line. Help, man pages and completions all come from these definitions.

mod options;
mod question;

use std::{path::PathBuf, time::Duration};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

pub use self::options::{ModeArg, Options, Think};

/// A coding agent for models that run on your own machine.
///
/// With no command, mm opens the interactive prompt. It starts the daemon, mmd, if none answers.
#[derive(Debug, Parser)]
#[command(name = "mm", version, max_term_width = 100)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// A first question for the prompt, in quotes. With a pipe or --json, it is as for `mm ask`
    pub question: Vec<String>,

    /// Print JSON: one event per line, or one document for a list
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub options: Options,

    /// Work in this directory of the machine that a forwarded MM_SOCKET leads to
    #[arg(long, global = true, value_name = "DIR", env = "MM_REMOTE_DIR")]
    pub remote_dir: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Ask one question and print the answer
    Ask(Ask),
    /// List sessions, the most recently used first
    Sessions {
        /// Only those of this directory
        #[arg(long)]
        here: bool,
    },
    /// Find text in all sessions
    Search {
        #[arg(required = true)]
        text: Vec<String>,
    },
    /// Print a session's whole transcript
    Show(Target),
    /// Print a session's transcript and follow it
    Watch(Target),
    /// Stop a session's running turn, or withdraw queued questions
    Cancel {
        #[command(flatten)]
        target: Target,
        /// Stop or withdraw this turn only
        #[arg(long, value_name = "NUMBER")]
        turn: Option<u64>,
        /// Withdraw every queued question, and let the running turn go on
        #[arg(long, conflicts_with = "turn")]
        queued: bool,
    },
    /// Run the questions that were queued when the daemon stopped
    Confirm {
        #[command(flatten)]
        target: Target,
        /// Run this turn only
        #[arg(long, value_name = "NUMBER")]
        turn: Option<u64>,
    },
    /// Allow the call that a session is waiting on
    Approve {
        #[command(flatten)]
        pending: Pending,
        /// Also allow calls like it in this project from now on
        #[arg(long)]
        always: bool,
        /// Also allow calls like it in this session from now on
        #[arg(long, conflicts_with = "always")]
        for_session: bool,
    },
    /// Refuse the call that a session is waiting on
    Deny {
        #[command(flatten)]
        pending: Pending,
        /// What to tell the model
        reason: Vec<String>,
    },
    /// Change the mode of a session's running turn
    Mode {
        /// What runs without asking
        #[arg(value_name = "MODE", ignore_case = true)]
        to: ModeArg,
        #[command(flatten)]
        target: Target,
    },
    /// List the rules that let calls run without asking in this directory, or revoke some
    Permissions {
        #[command(subcommand)]
        command: Option<PermissionsCommand>,
    },
    /// List the commands that a session has running in the background, or stop them
    Jobs {
        #[command(flatten)]
        target: Target,
        /// Stop the job with this id, or `all`
        #[arg(long, value_name = "ID")]
        stop: Option<String>,
    },
    /// Summarise a session's older history now
    Compact {
        #[command(flatten)]
        target: Target,
        /// What the summary should dwell on
        focus: Vec<String>,
    },
    /// Show what a session's latest turn with changes did to the project
    Diff {
        #[command(flatten)]
        target: Target,
        /// Show this turn instead
        #[arg(long, value_name = "NUMBER")]
        turn: Option<u64>,
    },
    /// Restore the files that a session's latest turn with changes touched
    Undo(Target),
    /// Take back a session's latest undo
    Redo(Target),
    /// Take a session and its files back to just before its last question
    Rewind {
        #[command(flatten)]
        target: Target,
        /// Go back by this many questions
        #[arg(long, default_value_t = 1, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
        turns: u32,
        /// Leave the files as they are
        #[arg(long)]
        keep_files: bool,
    },
    /// Print a session as Markdown, or with --json as JSON
    Export(Target),
    /// Print the body of a session's next request to the model server
    Request(Target),
    /// Copy a session
    Fork {
        /// A session's name or id
        name: String,
        /// The copy's name
        new: String,
        /// Copy only this many turns, counting from the first
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
        turns: Option<u32>,
    },
    /// Give a session another name
    Rename {
        /// A session's name or id
        name: String,
        /// Its new name
        new: String,
    },
    /// Remove sessions with their checkpoints
    Rm {
        /// Names or ids of sessions
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Pick, fetch and tune an engine and a model for this machine
    Setup {
        /// Take the recommendation, or the model of --model, and download without asking
        #[arg(short, long)]
        yes: bool,
        /// Leave out the two minutes of tuning
        #[arg(long)]
        no_tune: bool,
    },
    /// List what each known server offers, or manage the built-in engine's models
    Models {
        #[command(subcommand)]
        command: Option<ModelsCommand>,
    },
    /// Look at the built-in engine, or stop it
    #[command(subcommand)]
    Engine(EngineCommand),
    /// Check the settings, the server, the model and its cache
    Doctor {
        /// Create an Ollama model with a larger window, if that helps, without asking
        #[arg(long)]
        fix: bool,
    },
    /// Accept this project's mm.yaml and .mcp.json as they now read
    Trust,
    /// Speak the Agent Client Protocol on stdio, for editors
    Acp,
    /// Manage the daemon
    #[command(subcommand)]
    Daemon(DaemonCommand),
    /// Write man pages or shell completions
    #[command(subcommand, hide = true)]
    Generate(Generate),
}

#[derive(Debug, Default, clap::Args)]
pub struct Ask {
    /// The question. Piped input is attached to it
    pub question: Vec<String>,

    /// Attach a text file or an image; may be repeated
    #[arg(short = 'f', long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,

    /// Give up after this long, such as 90s or 5m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,

    /// Do not read piped input
    #[arg(long)]
    pub no_stdin: bool,

    /// Print the session's name and return; the turn goes on in the daemon
    #[arg(long, conflicts_with = "timeout")]
    pub detach: bool,

    /// Save no session
    #[arg(long, conflicts_with = "detach")]
    pub ephemeral: bool,

    /// Print only JSON that is valid for the JSON Schema in this file, or fail
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Target {
    /// A session's name or id; --session or --continue can stand in for it
    pub name: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Pending {
    #[command(flatten)]
    pub target: Target,

    /// Answer only if this approval is the one that waits
    #[arg(long, value_name = "NUMBER")]
    pub approval: Option<u64>,
}

#[derive(Debug, Subcommand)]
pub enum PermissionsCommand {
    /// Take back rules that approvals have added
    Revoke {
        /// A rule, its number in the list, or `all`
        #[arg(required = true, value_name = "RULE")]
        rules: Vec<String>,
    },
}

#[derive(Debug, Subcommand)]
pub enum ModelsCommand {
    /// Download a model for the built-in engine
    Pull {
        /// A name that `mm setup` offers, or owner/repo:QUANT
        name: String,
    },
    /// Delete a downloaded model, or stop its download
    Rm {
        /// A name that `mm setup` offers, or owner/repo:QUANT
        name: String,
    },
}

#[derive(Clone, Copy, Debug, Subcommand)]
pub enum EngineCommand {
    /// Say whether it runs, with which model and arguments, and what it has saved
    Status,
    /// Print the end of llama-server's log
    Logs {
        /// How many lines to print
        #[arg(short = 'n', long, default_value_t = 50)]
        lines: usize,
    },
    /// Save its cache and stop it, which frees its memory
    Stop,
    /// Measure which flags make the model fastest on this machine, and use them from now on
    Tune(TuneArgs),
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct TuneArgs {
    /// Take two minutes at most, as `mm setup` does
    #[arg(long, conflicts_with = "time")]
    pub short: bool,
    /// Take this long at most, such as 5m [default: 15m]
    #[arg(long, value_parser = humantime::parse_duration)]
    pub time: Option<std::time::Duration>,
    /// Measure with so many tokens in the prompt [default: 12288]
    #[arg(long, value_name = "TOKENS")]
    pub depth: Option<u32>,
    /// Forget the model's tuning
    #[arg(long, conflicts_with_all = ["short", "time", "depth"])]
    pub reset: bool,
}

#[derive(Clone, Copy, Debug, Subcommand)]
pub enum DaemonCommand {
    /// Start the daemon if none answers
    Start,
    /// Stop the daemon, which interrupts running turns
    Stop,
    /// Describe the daemon; exit with 1 if none is running
    Status,
    /// Print the end of the daemon's log
    Logs {
        /// How many lines
        #[arg(short = 'n', long, default_value_t = 200, value_name = "COUNT")]
        lines: usize,
        /// Keep printing new lines
        #[arg(short, long)]
        follow: bool,
    },
}

#[derive(Debug, Subcommand)]
pub enum Generate {
    /// Write a man page for each command into a directory
    Man { directory: PathBuf },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the licences of the bundled syntax grammars and themes
    Notices,
}

pub fn parse() -> Args {
    let parsed = (definition().try_get_matches()).and_then(|it| Args::from_arg_matches(&it));
    if !parsed.as_ref().is_ok_and(|args| args.question.is_empty())
        && let Some(error) = question::mistyped_command(definition(), parsed.is_ok())
    {
        error.exit();
    }
    let args = parsed.unwrap_or_else(|error| error.exit());
    if args.command.is_some() && !args.question.is_empty() {
        let problem = "a question cannot stand before a command";
        (definition().error(ErrorKind::ArgumentConflict, problem)).exit();
    }
    args
}

/// Shared flags may stand on either side of a command, but its help lists only those it uses.
pub fn definition() -> clap::Command {
    let root = Args::command();
    let shared: Vec<_> = root
        .get_arguments()
        .filter(|it| it.is_global_set())
        .cloned()
        .collect();
    root.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let takes_target = command.get_groups().any(|group| group.get_id() == "Target");
        let uses = |flag: &str| match flag {
            "session" | "latest" => takes_target || matches!(&*name, "ask" | "permissions"),
            "model" if name == "setup" || name == "engine" => true,
            "profile" | "provider" | "model" | "base_url" => {
                matches!(&*name, "ask" | "acp" | "doctor" | "models")
            }
            "mode" | "think" | "allow" | "no_tools" => matches!(&*name, "ask" | "acp"),
            "until" | "attempts" => name == "ask",
            "json" => name != "acp",
            _ => true,
        };
        let unused = shared.iter().filter(|arg| !uses(arg.get_id().as_str()));
        command.args(unused.map(|arg| arg.clone().hide(true)))
    })
}

/// A bare number counts seconds, as it does for timeout(1).
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        super::definition().debug_assert();
    }
}
