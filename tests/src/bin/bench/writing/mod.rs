//! `mm-bench writing`: how fast sets of llama-server's flags write what agents wrote in real runs.

#[path = "../../../../../daemon/src/models/engine/replay/mod.rs"]
#[allow(dead_code, reason = "shared with `mm engine tune`")]
mod replay;
mod runs;
mod server;

use std::{
    fs,
    num::NonZero,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use self::{
    replay::script::{self, Exchange, Markup, Script},
    server::Server,
};
use crate::table;

#[derive(clap::Args)]
pub struct Args {
    /// Traces with one entry a line, or documents of `mm export --json`
    #[arg(required = true)]
    runs: Vec<PathBuf>,
    /// The llama-server to start
    #[arg(long)]
    server: PathBuf,
    /// A GGUF file
    #[arg(long)]
    model: PathBuf,
    /// NAME=FLAGS, once for each set. The others are compared with the first
    #[arg(long = "set", required = true, value_parser = parse_set)]
    sets: Vec<(String, String)>,
    /// Begin at the first step whose prompt has so many tokens
    #[arg(long, value_delimiter = ',', default_value = "12000")]
    depth: Vec<usize>,
    /// Begin at the first step, and count the time of reading too
    #[arg(long, conflicts_with_all = ["depth", "plain_tokens"])]
    whole: bool,
    /// Stop after so many written tokens of a run
    #[arg(long)]
    tokens: Option<NonZero<usize>>,
    /// The same for sets without a --spec flag, whose pace does not depend on the text
    #[arg(long)]
    plain_tokens: Option<NonZero<usize>>,
    /// Stop after so many steps of a run
    #[arg(long)]
    steps: Option<NonZero<usize>>,
    /// Fill the cache with zeros in place of reading what comes before a step
    #[arg(long)]
    blank: bool,
    /// Replay only every Nth step
    #[arg(long, default_value = "1", requires = "blank", value_name = "N")]
    every: NonZero<usize>,
    /// How often each set takes its turn. The table has the median
    #[arg(long, default_value = "1")]
    rounds: NonZero<usize>,
    /// Keep saved slots here, so that a later start need not read them again
    #[arg(long)]
    slots: Option<PathBuf>,
    /// Write calls as JSON, and not in the XML of Qwen's models
    #[arg(long)]
    json_calls: bool,
}

#[derive(Clone, Copy, Default)]
struct Total {
    depth: usize,
    read: usize,
    written: usize,
    drafted: usize,
    accepted: usize,
    read_seconds: f64,
    write_seconds: f64,
}

fn parse_set(text: &str) -> Result<(String, String)> {
    let (name, flags) = text.split_once('=').context("a set is NAME=FLAGS")?;
    Ok((name.into(), flags.into()))
}

pub async fn run(args: Args) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let slots = args.slots.as_deref().unwrap_or(temporary.path());
    fs::create_dir_all(slots)?;
    let markup = match args.json_calls {
        true => Markup::Json,
        false => Markup::Xml,
    };
    let mut runs = Vec::new();
    for path in &args.runs {
        let entries = runs::read(path).with_context(|| path.display().to_string())?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        runs.push((name, script::exchanges(&entries, markup)));
    }
    let mut rows = Vec::new();
    for &depth in if args.whole { &[0][..] } else { &args.depth } {
        for (name, exchanges) in &runs {
            match args.compare(name, exchanges, depth, slots).await? {
                Some(more) => rows.extend(more),
                None => eprintln!("{name} has no step at a depth of {depth}"),
            }
        }
    }
    ensure!(!rows.is_empty(), "nothing was replayed");
    table::print(
        "Run | Depth | Flags | Read | Reading, s | Written | Writing, s | Drafted | Accepted | Tokens a second | Speed",
        rows,
    );
    Ok(())
}

impl Args {
    /// The rows of one run at one depth.
    async fn compare(
        &self,
        run: &str,
        exchanges: &[Exchange],
        depth: usize,
        slots: &Path,
    ) -> Result<Option<Vec<String>>> {
        let mut totals = vec![Vec::new(); self.sets.len()];
        for _ in 0..self.rounds.get() {
            for ((name, flags), totals) in self.sets.iter().zip(&mut totals) {
                // A server that had seen the text before would draft it all.
                let server = Server::start(&self.server, &self.model, flags, slots).await?;
                let total = self.replay(&server, exchanges, depth, flags).await;
                server.stop().await?;
                let Some(total) = total? else {
                    return Ok(None);
                };
                eprintln!("{}", self.row(run, name, &total, &total));
                totals.push(total);
            }
        }
        let median = |mut totals: Vec<Total>| {
            totals.sort_by(|a, b| self.speed(a).total_cmp(&self.speed(b)));
            totals[totals.len() / 2]
        };
        let totals = Vec::from_iter(totals.into_iter().map(median));
        let named = self.sets.iter().zip(&totals);
        let rows = named.map(|((name, _), total)| self.row(run, name, total, &totals[0]));
        Ok(Some(rows.collect()))
    }

    async fn replay(
        &self,
        server: &Server,
        exchanges: &[Exchange],
        depth: usize,
        flags: &str,
    ) -> Result<Option<Total>> {
        let mut script = Script::default();
        for Exchange { read, written } in exchanges {
            script.push(
                &server.tokenize(read).await?,
                &server.tokenize(written).await?,
            );
        }
        let (tokens, steps) = (&script.tokens, self.steps_of(&script, depth, flags));
        let Some((_, first)) = steps.first() else {
            return Ok(None);
        };
        let mut total = Total {
            depth: first.start,
            ..Total::default()
        };
        let seed = match self.blank {
            true => Some(server.seed(tokens).await?),
            false => None,
        };
        if !self.blank && !self.whole {
            server.hold(&tokens[..first.start - 1]).await?;
        }
        for (last_end, step) in steps {
            let held = if self.whole { last_end } else { step.start - 1 };
            if let (Some(seed), 1..) = (&seed, held) {
                server.hold_blank(seed, &tokens[..held]).await?;
            }
            total.written += step.len();
            let timings = server.write(&tokens[..step.start], &tokens[step]).await?;
            total.read += timings.prompt_n;
            total.drafted += timings.draft_n;
            total.accepted += timings.draft_n_accepted;
            total.read_seconds += timings.prompt_ms / 1000.0;
            total.write_seconds += timings.predicted_ms / 1000.0;
        }
        Ok(Some(total))
    }

    /// What to write, each after the end of the step before it.
    fn steps_of(&self, script: &Script, depth: usize, flags: &str) -> Vec<(usize, Range<usize>)> {
        let limit = |limit: Option<NonZero<usize>>| limit.map_or(usize::MAX, NonZero::get);
        let plain = self.plain_tokens.filter(|_| !flags.contains("--spec"));
        let mut left = limit(plain.or(self.tokens));
        let ends = [0].into_iter().chain(script.steps.iter().map(|it| it.end));
        let steps = ends.zip(&script.steps).filter(|(_, it)| it.start >= depth);
        // From the middle of each group, since the first step alone reads the whole question.
        let every = self.every.get();
        let steps = steps.skip(every / 2).step_by(every).take(limit(self.steps));
        let cut = |(last_end, step): (usize, &Range<usize>)| {
            let length = step.len().min(left);
            left -= length;
            (length > 0).then(|| (last_end, step.start..step.start + length))
        };
        steps.map_while(cut).collect()
    }

    fn speed(&self, total: &Total) -> f64 {
        let reading = if self.whole { total.read_seconds } else { 0.0 };
        total.written as f64 / (total.write_seconds + reading)
    }

    fn row(&self, run: &str, name: &str, total: &Total, first: &Total) -> String {
        let Total {
            depth,
            read,
            written,
            drafted,
            accepted,
            read_seconds,
            write_seconds,
        } = total;
        let speed = self.speed(total);
        format!(
            "{run} | {depth} | {name} | {read} | {read_seconds:.1} | {written} | {write_seconds:.1} \
             | {drafted} | {accepted} | {speed:.2} | {:.2}x",
            speed / self.speed(first)
        )
    }
}
