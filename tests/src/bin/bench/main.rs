//! `mm-bench`: the measurements behind `docs/benchmarks.md`. Each subcommand prints Markdown.

mod agents;
mod calls;
mod filler;
mod footprint;
mod gateway;
mod isolate;
mod real;
mod resume;
#[path = "../../../tests/real/servers.rs"]
#[allow(dead_code, reason = "shared with the tests against real servers")]
mod servers;
mod simulator;
mod stalls;
mod table;
#[path = "../../../tests/real/template_check.rs"]
mod template_check;
mod templates;
mod terminal;
mod waiting;
mod writing;

use anyhow::Result;
use clap::Parser;

/// Measures mm, alone and beside other agents.
#[derive(Parser)]
#[command(name = "mm-bench")]
enum Command {
    /// Extra wait, tokens read and context kept beside pi and opencode, on a simulated server
    Waiting(waiting::Args),
    /// Seconds from Enter to the first word beside pi, on a real llama-server and Ollama
    Real(real::Args),
    /// The first word of a long session after a restart: the built-in engine beside pi
    Resume(resume::Args),
    /// How fast sets of flags make a real llama-server write what agents wrote
    Writing(writing::Args),
    /// Start-up time, memory and idle CPU beside pi, and the cost of a large store
    Footprint(agents::Peers),
    /// Every command, RPC, tool and gateway route on small, usual and tenfold inputs
    Calls,
    /// The time and memory that the Ollama gateway adds to a server that answers at once
    Gateway,
    /// A token's way to 50 watchers, opening a long session, and the cost of drawing
    Terminal,
    /// A token's delay while another, long session is searched or removed
    Stalls,
    /// One conversation with each chat template of a folder, rendered by a real llama-server
    Templates(templates::Args),
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Waiting(args) => waiting::run(args).await,
        Command::Real(args) => real::run(args).await,
        Command::Resume(args) => resume::run(args).await,
        Command::Writing(args) => writing::run(args).await,
        Command::Footprint(peers) => footprint::run(&peers).await,
        Command::Calls => calls::run().await,
        Command::Gateway => gateway::run().await,
        Command::Terminal => terminal::run().await,
        Command::Templates(args) => templates::run(args).await,
        Command::Stalls => stalls::run().await,
    }
}
