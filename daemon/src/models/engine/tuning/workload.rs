//! What every set of flags is given to read and write, sized to this machine's speed.

use serde_json::Value;

use super::{
    flags::Flags,
    rig::{Halt, Rig, cannot},
    samples::Samples,
    texts,
};
use crate::models::engine::replay::{
    forced::{self, Timings, Tokenized},
    script::{self, Entry, Markup, Script, Token},
};

/// A session is this deep after its first steps.
const SHALLOW: usize = 1024;
/// The user's sessions replace the sample once the model has written so much in them.
const ENOUGH_WRITTEN: usize = 4000;
/// Fewer tokens than this are read by other code than a prompt is.
const LEAST_READ: usize = 64;
/// Reading is slow to time, and steady.
pub const READINGS: usize = 3;
/// The time limit divided by these is about that of one timing, and of one real read to depth.
const TIMINGS: f64 = 400.0;
const DEEP_READS: f64 = 30.0;

pub struct Workload {
    pub sample: Script,
    /// What drafts are simulated over.
    pub runs: Vec<Script>,
    pub is_users: bool,
    pub window: usize,
    pub depth: usize,
    pub shallow: usize,
    /// How deep the model can really read in the time for one trial.
    pub readable: usize,
    pub repeats: usize,
    pub read_tokens: usize,
    write_tokens: usize,
    /// Whether a blank cache can stand in for reading.
    can_blank: bool,
}

impl Workload {
    pub async fn prepare(rig: &mut Rig, own: &[Vec<Entry>], depth: usize) -> Result<Self, Halt> {
        let flags = &Flags::default();
        let props: Value = rig.call(flags, &[], "props", None).await?;
        let window = props["default_generation_settings"]["n_ctx"].as_u64();
        let window = window.unwrap_or(0) as usize;
        let markup = Markup::of_template(props["chat_template"].as_str().unwrap_or_default());
        let sample = tokenize(rig, &texts::sample(), markup).await?;
        if sample.steps.is_empty() || sample.tokens.len() < SHALLOW || window < SHALLOW {
            return Err(cannot("its window is too small").into());
        }
        let mut runs = Vec::new();
        for run in own {
            runs.push(tokenize(rig, run, markup).await?);
        }
        let written = runs.iter().flat_map(|it| &it.steps).map(|it| it.len());
        let is_users = written.sum::<usize>() >= ENOUGH_WRITTEN;
        if !is_users {
            runs = vec![sample.clone()];
        }

        let (prompt, next) = sample.tokens.split_at(LEAST_READ);
        let first = forced::write(prompt, &next[..4]);
        let first = rig.time(flags, &[], &first).await?;
        let (prompt, next) = sample.tokens.split_at(2 * LEAST_READ);
        let (held, body) = (
            &prompt[..prompt.len() - 1],
            forced::write(prompt, &next[..1]),
        );
        let can_blank = match rig.time(flags, held, &body).await {
            Err(Halt::OutOfTime) => return Err(Halt::OutOfTime),
            tried => tried.is_ok_and(|timings| timings.prompt_n == 1),
        };
        let limit_ms = rig.limit.as_secs_f64() * 1000.0;
        let within = |parts: f64, ms_a_token: f64| (limit_ms / parts / ms_a_token) as usize;
        // The rest of the window is for what is read and written at that depth.
        let deepest = depth.min(window * 5 / 8);
        let readable = within(DEEP_READS, read_ms(first))
            .max(LEAST_READ)
            .min(deepest);
        let depth = if can_blank { deepest } else { readable };
        Ok(Self {
            repeats: if rig.limit.as_secs() < 300 { 3 } else { 5 },
            read_tokens: within(TIMINGS, read_ms(first)).clamp(LEAST_READ, 256),
            write_tokens: within(TIMINGS, first.predicted_ms / 4.0).clamp(3, 32),
            shallow: SHALLOW.min(depth / 2),
            sample,
            runs,
            is_users,
            window,
            depth,
            readable,
            can_blank,
        })
    }

    /// Times `body`, whose prompt begins with `context`.
    pub async fn time(
        &self,
        rig: &mut Rig,
        flags: &Flags,
        context: &[Token],
        body: &Value,
    ) -> Result<Timings, Halt> {
        let blank = if self.can_blank { context } else { &[] };
        rig.time(flags, blank, body).await
    }

    /// The time for each of `tokens`, written after `prompt`.
    pub async fn write(
        &self,
        rig: &mut Rig,
        flags: &Flags,
        prompt: &[Token],
        tokens: &[Token],
    ) -> Result<f64, Halt> {
        let (context, body) = (&prompt[..prompt.len() - 1], forced::write(prompt, tokens));
        let timings = self.time(rig, flags, context, &body).await?;
        match timings.predicted_n >= tokens.len() {
            true => Ok(timings.predicted_ms / tokens.len() as f64),
            false => Err(cannot("it did not write what it was made to").into()),
        }
    }

    /// For flags that draft nothing, whose pace is the same for any text.
    pub async fn writing(
        &self,
        rig: &mut Rig,
        flags: &Flags,
        depth: usize,
    ) -> Result<Samples, Halt> {
        let prompt = deepen(&self.sample.tokens, depth);
        let mut samples = Vec::new();
        for tokens in self
            .sample
            .tokens
            .chunks(self.write_tokens)
            .take(self.repeats)
        {
            samples.push(self.write(rig, flags, &prompt, tokens).await?);
        }
        Ok(Samples(samples))
    }

    pub async fn reading(
        &self,
        rig: &mut Rig,
        flags: &Flags,
        count: usize,
    ) -> Result<Samples, Halt> {
        let context = deepen(&self.sample.tokens, self.depth);
        let mut samples = Vec::new();
        for repeat in 0..READINGS {
            // Each begins differently, so that none is found in the cache.
            let new = self
                .sample
                .tokens
                .iter()
                .cycle()
                .skip(repeat * 7)
                .take(count);
            let body = forced::read(&Vec::from_iter(context.iter().chain(new).copied()));
            samples.push(read_ms(self.time(rig, flags, &context, &body).await?));
        }
        Ok(Samples(samples))
    }
}

/// Exactly `depth` tokens that end as these do. What is added before them matches no draft.
pub fn deepen(tokens: &[Token], depth: usize) -> Vec<Token> {
    let padding = vec![tokens[0]; depth.saturating_sub(tokens.len())];
    [&padding, &tokens[tokens.len().saturating_sub(depth)..]].concat()
}

fn read_ms(timings: Timings) -> f64 {
    timings.prompt_ms / timings.prompt_n.max(1) as f64
}

async fn tokenize(rig: &mut Rig, run: &[Entry], markup: Markup) -> Result<Script, Halt> {
    let (mut script, flags) = (Script::default(), &Flags::default());
    for exchange in script::exchanges(run, markup) {
        let [read, written] = [exchange.read, exchange.written].map(|it| forced::tokenize(&it));
        let read: Tokenized = rig.call(flags, &[], "tokenize", Some(&read)).await?;
        let written: Tokenized = rig.call(flags, &[], "tokenize", Some(&written)).await?;
        script.push(&read.tokens, &written.tokens);
    }
    Ok(script)
}
