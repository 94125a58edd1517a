//! Tries drafts: times each size of batch, simulates every kind, and confirms the best on the server.

use std::{collections::HashSet, time::Duration};

use serde_json::json;
use tokio::task::spawn_blocking;

use super::{
    choose::Costs,
    drafting::{Drafting, Kind, Lengths},
    flags::Flags,
    rig::{Halt, cannot},
    samples::Samples,
    search::{Search, Trial, unless_failed},
    simulate::Text,
    workload::deepen,
};
use crate::models::engine::replay::{
    forced,
    script::{Script, Token},
};

const BATCHES: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];
/// The match that sets off a timed batch.
const CUE: usize = 8;
const MOST_PASSAGES: usize = 24;
const LONGEST_PASSAGE: usize = 400;
/// What the makers of models with MTP advise, and one more.
const PREDICTED: [usize; 2] = [2, 3];
/// What is left of the model's predictions at depth must pay for making them, too.
const LEAST_PREDICTED_GAIN: f64 = 1.15;
/// Arguments by which the user has chosen the drafts.
const OWN_DRAFTS: &[&str] = &["--spec-", "-md", "--model-draft", "-hfd"];

/// A prompt, and what follows it in a run, without the results in between.
struct Passage {
    prompt: Vec<Token>,
    written: Vec<Token>,
}

impl Search<'_> {
    pub async fn drafts(&mut self) -> Result<(), Halt> {
        if !self.rig.may_set("--spec-ngram-simple-size-n", OWN_DRAFTS) {
            return Ok(());
        }
        self.rig.say("Timing batches of drafts");
        let points = self.time_batches().await?;
        let costs = Costs::new(&points, !self.rig.launch().model.header.can_rewind);
        let plain = self.best.flags;
        unless_failed(self.matches(costs.clone()).await)?;
        if self.rig.launch().model.header.predicts {
            self.predictions(plain, &costs).await?;
        }
        Ok(())
    }

    /// Has the server draft a repetition, cut to each size by the limit on the answer.
    async fn time_batches(&mut self) -> Result<Vec<(usize, f64)>, Halt> {
        let (work, longest) = (self.work, BATCHES[BATCHES.len() - 1]);
        let flags = Flags {
            drafting: Drafting::only(Kind::Simple, CUE, longest),
            ..self.best.flags
        };
        let mut seen = HashSet::new();
        let distinct = work
            .sample
            .tokens
            .iter()
            .copied()
            .filter(|&it| seen.insert(it));
        let line = Vec::from_iter(distinct.take(CUE + longest + 1));
        let (cue, rest) = line.split_at(CUE.min(line.len()));
        let prompt = deepen(&[&work.sample.tokens, &line, cue].concat(), work.depth);
        let can_rewind = self.rig.launch().model.header.can_rewind;
        let until = self.rig.spent() + (self.rig.limit / 5).min(self.rig.left() / 3);
        let mut points = Vec::new();
        for size in BATCHES.into_iter().filter(|&size| size < rest.len()) {
            // A rejected draft spares the grammar's time, but a recurrent model would replay it.
            let mut body = forced::write(&prompt, &rest[..if can_rewind { 1 } else { size + 1 }]);
            body["n_predict"] = (size + 1).into();
            let mut least = f64::INFINITY;
            for _ in 1..work.repeats {
                let context = &prompt[..prompt.len() - 1];
                let timings = work.time(self.rig, &flags, context, &body).await?;
                if timings.draft_n + 1 != size {
                    return Err(cannot("it drafts otherwise than was expected").into());
                }
                least = least.min(timings.predicted_ms);
            }
            points.push((size, least));
            if size >= 8 && self.rig.spent() > until {
                break;
            }
        }
        tracing::info!(?points, "timed batches, in ms");
        Ok(points)
    }

    /// Drafts from n-grams that match the text so far.
    async fn matches(&mut self, costs: Costs) -> Result<(), Halt> {
        let work = self.work;
        self.rig.say("Simulating drafts");
        self.rig.rest().await;
        let affordable = self.rig.left().as_secs_f64() * 1000.0 / 5.0 / self.best.deep.median();
        let length = (affordable as usize).clamp(16, LONGEST_PASSAGE.min(work.window / 8));
        let (runs, depth, shallow) = (work.runs.clone(), work.depth, work.shallow);
        let chosen = spawn_blocking(move || {
            let texts = Vec::from_iter(runs.into_iter().map(Text::new));
            let (drafting, gain) = costs.best(&texts);
            tracing::info!(?drafting, gain, "simulated drafts");
            // The server confirms them where they gain what they do on the whole.
            let error = |passage: &Passage, depth| {
                (costs.gain(&[passage.text(depth)], drafting) - gain).abs()
            };
            let passages = passages(&texts, depth, length).into_iter();
            let errors = passages.map(|it| (error(&it, depth) + error(&it, shallow) / 2.0, it));
            let (_, typical) = errors.min_by(|a, b| a.0.total_cmp(&b.0))?;
            (drafting != Drafting::default()).then_some((drafting, typical))
        });
        let Some((drafting, Passage { prompt, written })) = chosen.await.map_err(cannot)? else {
            return Ok(());
        };
        self.rig.say("Confirming drafts");
        let flags = Flags {
            drafting,
            ..self.best.flags
        };
        let prompts = [work.depth, work.shallow].map(|depth| deepen(&prompt, depth));
        let (mut times, mut round) = ([Vec::new(), Vec::new()], Duration::ZERO);
        while times[0].len() < 3 && round * 3 <= self.rig.left() {
            let before = self.rig.spent();
            for (prompt, times) in prompts.iter().zip(&mut times) {
                times.push(work.write(self.rig, &flags, prompt, &written).await?);
                // A server that had seen the passage would draft it all.
                self.rig.rest().await;
            }
            round = self.rig.spent().saturating_sub(before);
        }
        let [deep, shallow] = times.map(Samples);
        tracing::info!(?deep, ?shallow, without = ?self.best.deep, "confirmed drafts, in ms a token");
        let trial = Trial {
            reading: self.best.reading.clone(),
            flags,
            deep,
            shallow,
        };
        if trial.deep.beats(&self.best.deep) && trial.writes_no_slower_than(&self.untuned) {
            self.best = trial;
        }
        Ok(())
    }

    /// Drafts from the model's own prediction layers, alone and behind long matches.
    async fn predictions(&mut self, plain: Flags, costs: &Costs) -> Result<(), Halt> {
        self.rig.say("Trying the model's own drafts (MTP)");
        let (without, _) = self.write_freely(&self.best.flags.clone()).await?;
        let long_matches = Lengths {
            matched: 12,
            drafted: 31,
        };
        for count in PREDICTED {
            let alone = Flags {
                predicted: Some(count),
                ..plain
            };
            let behind_matches = Flags {
                drafting: plain.drafting.with(Kind::Simple, Some(long_matches)),
                ..alone
            };
            for flags in [alone, behind_matches] {
                let Some((with, accepted)) = unless_failed(self.write_freely(&flags).await)? else {
                    return Ok(());
                };
                // This was timed at less depth, where a batch may be cheaper.
                let at_depth = (1.0 + accepted * count as f64) / costs.relative(count + 1);
                if flags == alone && at_depth < LEAST_PREDICTED_GAIN {
                    return Ok(());
                }
                if with.beats(self.free_writing.as_ref().map_or(&without, |it| &it.1)) {
                    (self.best.flags, self.free_writing) = (flags, Some((without.clone(), with)));
                }
            }
        }
        Ok(())
    }

    /// A model predicts only its own text, from what it has really read. Also returns the share of
    /// drafted tokens that were accepted.
    async fn write_freely(&mut self, flags: &Flags) -> Result<(Samples, f64), Halt> {
        let (work, mut samples) = (self.work, Vec::new());
        let reached = work
            .sample
            .steps
            .partition_point(|it| it.start <= work.readable);
        let (mut ms, mut tokens, mut drafted, mut accepted) = (0.0, 0, 0, 0);
        for _ in 0..work.repeats.min(3) {
            self.rig.rest().await;
            for step in &work.sample.steps[reached.saturating_sub(2)..reached.max(1)] {
                let prompt = &work.sample.tokens[..step.start];
                let body =
                    json!({"prompt": prompt, "n_predict": 64, "ignore_eos": true, "seed": 1});
                let timings = self.rig.time(flags, &[], &body).await?;
                (ms, tokens) = (ms + timings.predicted_ms, tokens + timings.predicted_n);
                drafted += timings.draft_n;
                accepted += timings.draft_n_accepted;
            }
            samples.push(std::mem::take(&mut ms) / std::mem::take(&mut tokens).max(1) as f64);
            if self.rig.left() < self.rig.limit / 2 {
                break;
            }
        }
        Ok((Samples(samples), accepted as f64 / drafted.max(1) as f64))
    }
}

impl Passage {
    /// With no more than `depth` tokens of the prompt.
    fn text(&self, depth: usize) -> Text {
        let mut script = Script::default();
        let start = self.prompt.len().saturating_sub(depth);
        script.push(&self.prompt[start..], &self.written);
        Text::new(script)
    }
}

/// Some passages of `length` written tokens, from all over the texts.
fn passages(texts: &[Text], depth: usize, length: usize) -> Vec<Passage> {
    let scripts = texts.iter().map(|text| &text.script);
    let starts = scripts.flat_map(|script| (0..script.steps.len()).map(move |step| (script, step)));
    let written = |&(script, step): &(&Script, usize)| {
        let steps = script.steps[step..].iter().cloned().flatten();
        Vec::from_iter(steps.take(length).map(|at| script.tokens[at]))
    };
    let starts = Vec::from_iter(starts.map(|start| (start, written(&start))));
    let longest = starts.iter().map(|(_, written)| written.len()).max();
    let starts = Vec::from_iter(starts.into_iter().filter(|it| Some(it.1.len()) == longest));
    let stride = starts.len().div_ceil(MOST_PASSAGES).max(1);
    let passage = |((script, step), written): ((&Script, usize), _)| {
        let start = script.steps[step].start;
        Passage {
            prompt: script.tokens[start.saturating_sub(depth)..start].into(),
            written,
        }
    };
    starts.into_iter().step_by(stride).map(passage).collect()
}
