//! `mm engine tune`, and its short form in `mm setup`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context as _, Result};
use mm_proto::v1::{
    ForgetTuningRequest, TuneEngineRequest, TuneProgress, TunedSpeed, Tuning,
    tune_engine_response::Step,
};
use serde_json::{Value, json};

use super::context::Context;
use crate::{
    args::TuneArgs,
    daemon::{Daemon, explain},
    output::{self, note},
    render::{self, paint::Ink, safe, usage},
};

const SHORT: Duration = Duration::from_secs(120);

impl Context {
    pub async fn tune(&self, args: TuneArgs) -> Result<()> {
        let (caller, model) = (self.daemon.caller(), self.daemon.options.overrides().model);
        if args.reset {
            let request = ForgetTuningRequest { caller, model };
            let reply = self.daemon.engine().forget_tuning(request).await?;
            let was_tuned = reply.get_ref().was_tuned;
            let text = match was_tuned {
                true => "The model runs untuned from its next question on.",
                false => "The model was not tuned.",
            };
            return self.report(&json!({"was_tuned": was_tuned}), text);
        }
        let limit = args.time.or(args.short.then_some(SHORT));
        let request = TuneEngineRequest {
            caller,
            model,
            seconds: limit.map_or(0, |it| it.as_secs().clamp(1, u32::MAX.into()) as u32),
            depth: args.depth.unwrap_or(0),
            unless_tuned: false,
        };
        let tuning = follow(&self.daemon, request).await?;
        if self.json {
            return output::json(&document(&tuning));
        }
        let row = |it: &TunedSpeed| {
            let [before, after] = [it.before, it.after].map(|speed| format!("{speed:.1}"));
            [it.what.clone(), before, after, gain(it)]
        };
        let heading = ["Tokens a second", "Before", "After", "Gain"];
        output::table(heading, tuning.speeds.iter().map(row))?;
        let took = usage::duration(tuning.seconds.into());
        let drafts = match (
            tuning.args.iter().any(|it| it.contains("ngram")),
            tuning.from_sessions,
        ) {
            (false, _) => "",
            (true, false) => "chosen for a sample run; tune again once you have some sessions",
            (true, true) => "chosen for your latest sessions",
        };
        let heading = match tuning.args.is_empty() {
            true => format!("\nIn {took}, no flags won by more than the noise."),
            false => {
                format!("\nTuned in {took}. The built-in engine uses these flags from now on.")
            }
        };
        let rows = [
            ("flags", &*tuning.args.join(" ")),
            ("drafts", drafts),
            ("note", &tuning.note),
        ];
        output::line(&output::labelled(heading, rows))
    }
}

/// The model works untuned too, so a failure is only a remark.
pub async fn briefly(daemon: &Daemon, model: &str) {
    let request = TuneEngineRequest {
        caller: daemon.caller(),
        model: model.into(),
        seconds: SHORT.as_secs() as u32,
        depth: 0,
        unless_tuned: true,
    };
    note(&match follow(daemon, request).await {
        Ok(Tuning { speeds, .. }) => match speeds.iter().find(|it| it.after > it.before) {
            Some(it) => format!(
                "tuned ({}): {:.1} tokens a second, {} the untuned speed; `mm engine tune` tries more",
                it.what,
                it.after,
                gain(it)
            ),
            None => "no flags were clearly faster; `mm engine tune` tries more".into(),
        },
        Err(error) => format!("the engine is not tuned: {}", explain(error)),
    });
}

async fn follow(daemon: &Daemon, request: TuneEngineRequest) -> Result<Tuning> {
    let mut stream = daemon.engine().tune_engine(request).await?.into_inner();
    let mut line = ProgressLine {
        redraws: render::ink(&io::stderr()) != Ink::Plain,
        shown: None,
    };
    loop {
        let reply = daemon.next(&mut stream).await?;
        match reply.context("mmd ended the tuning early")?.step {
            Some(Step::Progress(progress)) => line.show(&progress),
            Some(Step::Result(tuning)) => return Ok(tuning),
            None => {}
        }
    }
}

fn gain(speed: &TunedSpeed) -> String {
    format!("{:.2}x", speed.after / speed.before)
}

fn document(tuning: &Tuning) -> Value {
    let speed = |it: &TunedSpeed| json!({"what": it.what, "before": it.before, "after": it.after});
    json!({
        "model": tuning.model,
        "args": tuning.args,
        "speeds": tuning.speeds.iter().map(speed).collect::<Value>(),
        "seconds": tuning.seconds,
        "from_sessions": tuning.from_sessions,
        "note": Some(&tuning.note).filter(|it| !it.is_empty()),
    })
}

/// On stderr. Where it cannot be drawn again, each stage gets a line. Dropping it takes it away.
struct ProgressLine {
    redraws: bool,
    shown: Option<String>,
}

impl ProgressLine {
    fn show(&mut self, progress: &TuneProgress) {
        let doing = match progress.paused {
            true => "Waiting while the engine is in use",
            false => &progress.doing,
        };
        if doing.is_empty() {
            return;
        }
        let (mut stderr, doing) = (io::stderr(), safe::line(doing));
        let [spent, limit] = [progress.spent_seconds, progress.limit_seconds]
            .map(|seconds| usage::duration(seconds.into()));
        if self.shown.is_none() {
            _ = writeln!(
                stderr,
                "Tuning, for {limit} at most. Other work on this machine spoils it; Ctrl-C stops it."
            );
        }
        if self.redraws {
            _ = write!(stderr, "\r{spent}  {doing}\x1b[K");
        } else if self.shown.as_deref() != Some(&*doing) {
            _ = writeln!(stderr, "{spent}  {doing}");
        }
        self.shown = Some(doing.to_string());
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.redraws && self.shown.is_some() {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
