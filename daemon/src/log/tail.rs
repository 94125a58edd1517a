//! The end of a growing text.

/// How much is kept for followers that fall behind.
const KEPT_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Tail {
    /// Bytes that came before `text`.
    skipped: usize,
    text: String,
}

impl Tail {
    pub fn push(&mut self, text: &str) {
        self.text += text;
        if self.text.len() > 2 * KEPT_BYTES {
            let excess = self.text.len() - self.last(KEPT_BYTES).len();
            self.text.drain(..excess);
            self.skipped += excess;
        }
    }

    pub fn last(&self, bytes: usize) -> &str {
        let start = self.text.len().saturating_sub(bytes);
        &self.text[self.text.ceil_char_boundary(start)..]
    }

    /// What is kept of the text past `offset`, which then moves to its end.
    pub fn take_new(&self, offset: &mut usize) -> String {
        let start = offset.saturating_sub(self.skipped);
        let new = self.text.get(start..).unwrap_or_default();
        *offset = self.skipped + start + new.len();
        new.to_owned()
    }
}
