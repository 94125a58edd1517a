//! Token counts and times, in words.

use jiff::Timestamp;
use mm_proto::v1::Usage;

/// The server's counts, summed over the model calls of a turn.
#[derive(Default)]
pub struct Tally {
    read: Option<u64>,
    cached: Option<u64>,
    written: u64,
    drafted: u64,
    accepted: u64,
    reading: Speed,
    writing: Speed,
    /// The share of the window that is in use after the latest call.
    filled: Option<String>,
}

#[derive(Default)]
struct Speed {
    tokens: f64,
    ms: f64,
}

impl Speed {
    fn add(&mut self, tokens: u32, ms: Option<f64>) {
        if let Some(ms) = ms {
            self.tokens += f64::from(tokens);
            self.ms += ms;
        }
    }

    fn words(&self) -> String {
        if self.tokens == 0.0 || self.ms <= 0.0 {
            return String::new();
        }
        match self.tokens * 1000.0 / self.ms {
            slow if slow < 10.0 => format!(" at {slow:.1}/s"),
            fast => format!(" at {}/s", count(fast.round() as u64)),
        }
    }
}

impl Tally {
    pub fn add(&mut self, usage: &Usage) {
        let written = usage.completion_tokens();
        self.written += u64::from(written);
        self.writing.add(written, usage.write_ms);
        self.drafted += u64::from(usage.drafted_tokens());
        self.accepted += u64::from(usage.accepted_tokens());
        let Some(prompt) = usage.prompt_tokens else {
            return self.outdate_share();
        };
        let read = prompt.saturating_sub(usage.cached_tokens());
        *self.read.get_or_insert(0) += u64::from(read);
        if let Some(cached) = usage.cached_tokens {
            *self.cached.get_or_insert(0) += u64::from(cached);
            self.reading.add(read, usage.read_ms);
        }
        self.filled = share(prompt.saturating_add(written), usage.window());
    }

    /// The prompt has grown since the server last counted it.
    pub fn outdate_share(&mut self) {
        self.filled = None;
    }

    /// Such as `read 12 at 480/s`, `3,100 cached`, `wrote 85 at 31/s`, `20% of 16k` and `took 3.1s`.
    pub fn parts(&self, elapsed_ms: Option<u64>) -> Vec<String> {
        let mut parts = Vec::new();
        match (self.read, self.cached) {
            (Some(read), Some(cached)) => {
                parts.push(format!("read {}{}", count(read), self.reading.words()));
                parts.push(format!("{} cached", count(cached)));
            }
            (Some(prompt), None) => parts.push(format!("prompt {}", count(prompt))),
            (None, _) => {}
        }
        if self.written > 0 {
            let (written, speed) = (count(self.written), self.writing.words());
            parts.push(format!("wrote {written}{speed}"));
        }
        if let Some(kept) = (self.accepted * 100).checked_div(self.drafted) {
            parts.push(format!("drafted {}, kept {kept}%", count(self.drafted)));
        }
        parts.extend(self.filled.clone());
        let worth_a_line = |&ms: &u64| ms >= 1000 || !parts.is_empty();
        parts.extend(elapsed_ms.filter(worth_a_line).map(|ms| match ms {
            ..10_000 => format!("took {}.{}s", ms / 1000, ms % 1000 / 100),
            _ => format!("took {}", duration(ms / 1000)),
        }));
        parts
    }
}

/// Such as `12,345`.
pub fn count(number: impl Into<u64>) -> String {
    match number.into() {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", count(large / 1000), large % 1000),
    }
}

/// Such as `1 line` or `1,200 lines`.
pub fn plural(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", count(number as u64))
}

/// A window as people name it: `32k` for 32,768, and for 32,000 too.
pub fn window(tokens: u32) -> String {
    match (tokens % 1000, tokens % 1024) {
        (0, _) => format!("{}k", tokens / 1000),
        (_, 0) => format!("{}k", tokens / 1024),
        _ => count(tokens),
    }
}

/// Such as `20% of 16k`. `None` if the window is unknown.
pub fn share(tokens: u32, size: u32) -> Option<String> {
    let percent = (u64::from(tokens) * 100 + u64::from(size) / 2).checked_div(size.into())?;
    Some(format!("{percent}% of {}", window(size)))
}

/// How long `tokens` take at this speed, such as `8s left`.
pub fn time_left(tokens: u32, per_second: f64) -> String {
    duration((f64::from(tokens) / per_second).ceil() as u64) + " left"
}

pub fn seconds_since(time_ms: i64) -> u64 {
    (Timestamp::now().as_millisecond() - time_ms).max(0) as u64 / 1000
}

/// Such as `8s`, `2m 05s`, `3h` or `12d`.
pub fn duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        600..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_server_said_is_shown() {
        let full = Usage {
            prompt_tokens: Some(3112),
            cached_tokens: Some(3100),
            completion_tokens: Some(85),
            read_ms: Some(25.0),
            write_ms: Some(10_000.0),
            window: Some(16_384),
            ..Usage::default()
        };
        let bare = Usage {
            prompt_tokens: Some(50),
            ..Usage::default()
        };
        for (calls, expected) in [
            (
                &[full][..],
                "read 12 at 480/s|3,100 cached|wrote 85 at 8.5/s|20% of 16k",
            ),
            (
                &[full, full],
                "read 24 at 480/s|6,200 cached|wrote 170 at 8.5/s|20% of 16k",
            ),
            (&[bare], "prompt 50"),
            (&[Usage::default()], ""),
        ] {
            let mut tally = Tally::default();
            calls.iter().for_each(|usage| tally.add(usage));
            assert_eq!(tally.parts(None).join("|"), expected);
        }
    }
}
