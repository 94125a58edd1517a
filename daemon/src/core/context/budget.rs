//! How a window is shared out. All figures are in tokens, unless they say otherwise.

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub window: u32,
}

impl Budget {
    /// For limits that are needed before the window is known.
    pub const ASSUMED: Self = Self { window: 16_384 };

    /// Room that is kept free for the answer, or for a summary and the request for it.
    pub fn reserve(self) -> u32 {
        (self.window / 8).min(16_384)
    }

    /// A larger prompt is compacted before it is sent.
    pub fn limit(self) -> u32 {
        self.window - self.reserve()
    }

    /// A larger prompt is never sent.
    pub fn ceiling(self) -> u32 {
        self.window - self.reserve() / 4
    }

    /// From this size on, a typical next turn might not fit, and an idle session is compacted.
    pub fn idle_threshold(self, typical_turn: u32, share: Option<f64>) -> u32 {
        match share {
            Some(share) => ((f64::from(self.window) * share) as u32).min(self.limit()),
            None => self.limit() - typical_turn.clamp(self.window / 16, self.window / 3),
        }
    }

    /// The most that one tool result may take, in bytes.
    pub fn output_bytes(self) -> usize {
        (self.window as usize / 2).min(60_000)
    }

    /// The most that the map of the project may take, in bytes.
    pub fn overview_bytes(self) -> usize {
        (self.window as usize / 16).min(1024)
    }

    /// An answer of more bytes than this has run away.
    pub fn answer_bytes(self) -> usize {
        self.window.min(65_536) as usize * 4
    }

    /// The length that a summary is asked to keep to.
    pub fn summary(self) -> u32 {
        (self.window / 32).clamp(200, 1024)
    }

    /// Recent turns stay word for word up to this size.
    pub(super) fn recent(self) -> u32 {
        self.window / 8
    }

    /// The last exchange stays up to this size. More would bring the next compaction too close.
    pub(super) fn last_exchange(self) -> u32 {
        self.window / 3
    }

    /// What the user typed in earlier turns stays up to this size. It is read again after every
    /// compaction, so large windows give it a smaller share.
    pub(super) fn typed(self) -> u32 {
        (self.window / 8).min(4096).max(self.window / 16)
    }

    /// The questions of the turn under way stay whole up to this size, attachments included.
    pub(super) fn task(self) -> u32 {
        self.window / 5 * 2
    }

    /// The most that each list in a compacted prompt's opening may take.
    pub(super) fn list(self) -> u32 {
        self.window / 24
    }
}
