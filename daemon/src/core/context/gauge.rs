//! Estimates tokens without a tokenizer, and corrects itself by the server's counts.

use std::{
    collections::VecDeque,
    iter::Sum,
    mem,
    ops::{Add, Sub},
};

use crate::core::{
    chat::{Call, Message, ToolSpec, Usage},
    event::{Event, Record},
};

/// Estimates err on this side, since a prompt that is too large costs more than one too small.
const CAUTION: f64 = 1.1;
/// How many turns back "a typical turn" looks.
const RECENT_TURNS: usize = 8;
/// A rate or ratio from fewer tokens than this is mostly overhead.
const SMALLEST_SAMPLE: u32 = 32;

/// The size of text, in quarters of a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Weight {
    /// The size for a typical tokenizer.
    usual: u64,
    /// The size for a tokenizer that packs digits, symbols and padding as well as words, behind a
    /// template that leaves out all that it may.
    least: u64,
}

impl Weight {
    /// The markup that a template puts around a message or a call.
    const FRAME: Self = Self::guess(6 * 4);
    const IMAGE: Self = Self::guess(1000 * 4);

    /// For what a template may leave out, or give any size.
    const fn guess(usual: u64) -> Self {
        Self { usual, least: 0 }
    }

    pub fn of(message: &Message) -> Self {
        let body = match message {
            Message::System(text) => Self::of_text(text),
            Message::User(content) | Message::Tool { content, .. } => {
                Self::of_text(&content.text) + content.images.iter().map(|_| Self::IMAGE).sum()
            }
            Message::Assistant(reply) => {
                let call = |call: &Call| Self::FRAME + Self::FRAME + Self::of_text(&call.arguments);
                let reasoning = reply.reasoning.as_ref().map_or("", |it| &it.text);
                let reasoning = Self::guess(Self::of_text(reasoning).usual);
                Self::of_text(&reply.text) + reasoning + reply.calls.iter().map(call).sum()
            }
        };
        Self::FRAME + body
    }

    pub fn of_tool(tool: &ToolSpec) -> Self {
        Self::guess(Self::of_text(&tool.to_wire().to_string()).usual)
    }

    /// Words take about four bytes a token. Digits, symbols, identifiers' humps and other scripts
    /// take far fewer, and a plain byte count would miss a log or a hash by a factor of three.
    pub fn of_text(text: &str) -> Self {
        let mut previous = b' ';
        let weigh = |byte: u8| {
            let weight = match (previous, byte) {
                (_, b'0'..=b'9') => 4,
                (b'0'..=b'9', b'a'..=b'z' | b'A'..=b'Z') | (b'a'..=b'z', b'A'..=b'Z') => 4,
                (_, 0x80..=0xbf) => 0,
                (_, 0xc0..=0xdf) => 2,
                (_, 0xe0..=0xef) => 4,
                (_, 0xf0..) => 8,
                _ if byte.is_ascii_punctuation() && !previous.is_ascii_punctuation() => 3,
                _ => 1,
            };
            previous = byte;
            weight
        };
        let usual = text.bytes().map(weigh).sum();
        // White space and a run of one character may cost next to nothing.
        let mut last = ' ';
        let counts = |&c: &char| mem::replace(&mut last, c) != c && !c.is_whitespace();
        let least = text.chars().filter(counts).count() as u64;
        Self { usual, least }
    }

    fn tokens(self) -> f64 {
        self.usual as f64 / 4.0
    }

    fn least_tokens(self) -> f64 {
        self.least as f64 / 4.0
    }
}

impl Add for Weight {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            usual: self.usual + other.usual,
            least: self.least + other.least,
        }
    }
}

impl Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            usual: self.usual.saturating_sub(other.usual),
            least: self.least.saturating_sub(other.least),
        }
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        weights.fold(Self::default(), Add::add)
    }
}

/// What the server's counts and timings have shown so far.
#[derive(Clone, Default)]
pub struct Gauge {
    count: Option<Count>,
    /// The count that the next one can be compared with: nothing in it may be dropped since.
    baseline: Option<Count>,
    tokens_per_estimate: Average,
    read_speed: Average,
    write_speed: Average,
    recent_turns: VecDeque<Weight>,
    /// The milliseconds between the recent turns, and when the last one ended if a pause is going on.
    recent_pauses: VecDeque<i64>,
    paused_at: Option<i64>,
}

/// The server's count of a prompt, and that prompt's weight.
#[derive(Clone, Copy, Default)]
struct Count {
    tokens: u32,
    weight: Weight,
}

/// A ratio of sums in which older samples fade.
#[derive(Clone, Copy, Default)]
struct Average(f64, f64);

impl Average {
    fn add(&mut self, amount: f64, per: f64) {
        *self = Self(self.0 * 0.75 + amount, self.1 * 0.75 + per);
    }

    fn get(self) -> Option<f64> {
        (self.1 > 0.0).then(|| self.0 / self.1)
    }
}

impl Gauge {
    /// The server's last count, answer included, unless the prompt has been rewritten since.
    pub fn last_count(&self) -> Option<u32> {
        self.count.map(|count| count.tokens)
    }

    /// In tokens a second.
    pub fn read_speed(&self) -> Option<f64> {
        self.read_speed.get()
    }

    pub fn write_speed(&self) -> Option<f64> {
        self.write_speed.get()
    }

    pub fn estimate_text(&self, text: &str) -> u32 {
        self.estimate(Weight::of_text(text))
    }

    /// The longest start and end of the text that fit, as a number of bytes.
    pub(super) fn bytes_within(&self, text: &str, tokens: u32) -> usize {
        let share = f64::from(tokens) / f64::from(self.estimate_text(text).max(1));
        (text.len() as f64 * share.min(1.0)) as usize
    }

    /// The larger of the recent turns, since a turn that does not fit makes the user wait.
    pub fn typical_turn(&self) -> u32 {
        let largest = self.recent_turns.iter().max_by_key(|weight| weight.usual);
        largest.map_or(0, |&weight| self.estimate(weight))
    }

    pub fn mean_turn(&self) -> u32 {
        let turns = &self.recent_turns;
        self.estimate(turns.iter().copied().sum()) / turns.len().max(1) as u32
    }

    /// The median of the recent pauses, in seconds.
    pub fn typical_pause(&self) -> Option<f64> {
        let mut pauses = Vec::from(self.recent_pauses.clone());
        pauses.sort_unstable();
        Some(*pauses.get(pauses.len() / 2)? as f64 / 1000.0)
    }

    pub(super) fn time_pauses(&mut self, record: &Record) {
        match record.event {
            Event::TurnEnded { .. } => self.paused_at = Some(record.time_ms),
            Event::Asked(_) => {
                if let Some(since) = self.paused_at.take() {
                    self.recent_pauses.push_front(record.time_ms - since);
                    self.recent_pauses.truncate(RECENT_TURNS);
                }
            }
            _ => {}
        }
    }

    pub(super) fn estimate(&self, weight: Weight) -> u32 {
        (self.likely(weight) * CAUTION).ceil() as u32
    }

    pub(super) fn size(&self, weight: Weight) -> u32 {
        let Some(count) = self.count else {
            return self.estimate(weight);
        };
        let added = self.estimate(weight - count.weight);
        let removed = (self.likely(count.weight - weight) / CAUTION) as u32;
        count.tokens.saturating_add(added).saturating_sub(removed)
    }

    /// Only a count that no tokenizer explains, or that fell while the prompt grew, shows a cut.
    pub(super) fn is_too_low(&self, counted: u32, weight: Weight) -> bool {
        let expected = weight.least_tokens();
        let fell = |baseline: Count| f64::from(counted) < f64::from(baseline.tokens) * 0.8;
        counted > 0
            && expected > 300.0
            && (f64::from(counted) < expected / 2.0 || self.baseline.is_some_and(fell))
    }

    /// Learns from the count of a prompt how this tokenizer compares with a typical one.
    pub(super) fn calibrate(&mut self, tokens: u32, weight: Weight) {
        let first = self
            .tokens_per_estimate
            .get()
            .is_none()
            .then(Count::default);
        if let Some(baseline) = self.baseline.or(first)
            && tokens >= baseline.tokens.saturating_add(SMALLEST_SAMPLE)
        {
            let grown = (weight - baseline.weight).tokens();
            let counted = f64::from(tokens - baseline.tokens);
            self.tokens_per_estimate.add(counted, grown);
        }
        self.anchor(tokens, weight);
        self.baseline = self.count;
    }

    pub(super) fn anchor(&mut self, tokens: u32, weight: Weight) {
        self.count = Some(Count { tokens, weight });
    }

    pub(super) fn forget_count(&mut self) {
        self.count = None;
        self.baseline = None;
    }

    pub(super) fn time(&mut self, usage: &Usage) {
        let sample = |speed: &mut Average, tokens: Option<u32>, ms: Option<f64>| {
            if let (Some(tokens @ SMALLEST_SAMPLE..), Some(ms)) = (tokens, ms) {
                speed.add(tokens.into(), ms / 1000.0);
            }
        };
        sample(&mut self.read_speed, usage.read_tokens(), usage.read_ms);
        sample(
            &mut self.write_speed,
            usage.completion_tokens,
            usage.write_ms,
        );
    }

    pub(super) fn end_turn(&mut self, growth: Weight) {
        self.recent_turns.push_front(growth);
        self.recent_turns.truncate(RECENT_TURNS);
    }

    /// The template may drop reasoning now, so the next count says nothing about the last.
    pub(super) fn expect_rewrite(&mut self) {
        self.baseline = None;
    }

    fn likely(&self, weight: Weight) -> f64 {
        let factor = self.tokens_per_estimate.get().unwrap_or(1.0);
        // What a table of numbers has taught does not hold for the prose after it.
        (weight.tokens() * factor.clamp(0.5, 3.0)).max(weight.least_tokens())
    }
}
