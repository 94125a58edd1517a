//! Notices text that has begun to loop, at a constant cost for each byte.
//!
//! Where the last few bytes were seen before, the distance is a guess at the loop's length. The
//! guess stands for as long as every byte equals the one that far back.

/// The longest loop that is noticed, in bytes.
const HISTORY: usize = 8192;
const REPEATS: usize = 4;
/// How many bytes of repeated words make a loop.
const WORDS_RUN: usize = 1024;
/// Rulers, tables, padding and arrays of zeros repeat for longer with good reason.
const OTHER_RUN: usize = 16 * 1024;
const SLOT_BITS: u32 = 13;

#[derive(Default)]
pub struct Repetition {
    /// The last `HISTORY` bytes, as a ring.
    history: Vec<u8>,
    /// For each hash, where it last occurred.
    seen: Vec<usize>,
    /// Of the last 32 bytes: older ones are shifted out.
    hash: u64,
    length: usize,
    period: usize,
    run: usize,
    letters: usize,
    has_cells: bool,
    looping: bool,
}

impl Repetition {
    /// True once the text so far clearly loops.
    pub fn push(&mut self, delta: &str) -> bool {
        self.history.resize(HISTORY, 0);
        self.seen.resize(1 << SLOT_BITS, 0);
        delta.bytes().for_each(|byte| self.push_byte(byte));
        self.looping
    }

    fn push_byte(&mut self, byte: u8) {
        self.hash = (self.hash << 2).wrapping_add(scrambled(byte.into()));
        let slot = (scrambled(self.hash) >> (u64::BITS - SLOT_BITS)) as usize;
        let before = std::mem::replace(&mut self.seen[slot], self.length);
        if self.period > 0 && self.history[(self.length - self.period) % HISTORY] == byte {
            self.run += 1;
            // From 0xE3 on, a byte begins a character of an East Asian script.
            self.letters += match byte {
                0xE3..=0xED => 3,
                0xC3..=0xDF => 2,
                _ => byte.is_ascii_alphabetic().into(),
            };
            self.has_cells |= byte == b'|';
            let is_words = self.period > 3 && self.letters * 2 > self.run && !self.has_cells;
            let enough = if is_words { WORDS_RUN } else { OTHER_RUN };
            self.looping |= self.run >= enough.max(self.period * REPEATS);
        } else {
            let distance = self.length - before;
            self.period = if distance < HISTORY { distance } else { 0 };
            (self.run, self.letters, self.has_cells) = (0, 0, false);
        }
        self.history[self.length % HISTORY] = byte;
        self.length += 1;
    }
}

fn scrambled(value: u64) -> u64 {
    value.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loops(text: &str) -> bool {
        let mut repetition = Repetition::default();
        let verdicts = text.split_inclusive(' ').map(|word| repetition.push(word));
        verdicts.fold(false, |_, latest| latest)
    }

    fn numbered(count: u32, line: impl Fn(u32) -> String) -> String {
        (0..count).map(line).collect()
    }

    #[test]
    fn loops_are_noticed() {
        let paragraph = numbered(30, |n| {
            format!("Wait, I should look at step {n} of this again. ")
        });
        assert!(loops(&"apple ".repeat(200)));
        assert!(loops(&"Let me check the file once more.\n".repeat(40)));
        assert!(loops(&"我需要再检查一下这个文件。".repeat(40)));
        assert!(loops(&format!(
            "First things first. {}",
            paragraph.repeat(6)
        )));
        assert!(loops(&"\n".repeat(20_000)));
    }

    #[test]
    fn regular_text_is_not_a_loop() {
        assert!(!loops(&"=".repeat(2000)));
        assert!(!loops(&"─".repeat(2000)));
        assert!(!loops(&"0, ".repeat(2000)));
        assert!(!loops(&"| supported | supported |\n".repeat(100)));
        assert!(!loops(&"    buffer.push(value);\n".repeat(16)));
        assert!(!loops(&numbered(5000, |n| format!(
            "    assert_eq!(parse(input[{n}]), expected);\n"
        ))));
        assert!(!loops(&include_str!("markup.rs").repeat(2)));
    }
}
