//! Finds the images that a server may have refused.

use super::{Conversation, Entry, Kind, notes};
use crate::core::event::ImagesLeftOut;

/// Up to this many new images are suspected one by one, so that the others stay.
const MOST_SINGLED_OUT: usize = 4;

impl Conversation {
    /// What to try leaving out, the smallest loss first: one of the images that no answer has
    /// followed yet, all of those, and then every image.
    pub fn suspect_images(&self) -> Vec<ImagesLeftOut> {
        let answer = self.entries.iter().rposition(|e| e.kind == Kind::Answer);
        let new = images_of(&self.entries[answer.unwrap_or(0)..]);
        let singles = new.iter().rev().take(MOST_SINGLED_OUT);
        let mut suspects: Vec<_> = singles.map(|&image| vec![image]).collect();
        suspects.extend([new, images_of(&self.entries)]);
        suspects.retain(|images| !images.is_empty());
        suspects.dedup();
        let left_out = |images| ImagesLeftOut {
            images,
            note: notes::IMAGE_LEFT_OUT.into(),
        };
        suspects.into_iter().map(left_out).collect()
    }
}

fn images_of(entries: &[Entry]) -> Vec<(u64, usize)> {
    let each = |entry: &Entry| {
        let number = entry.number;
        (0..entry.images()).map(move |index| (number, index))
    };
    entries.iter().flat_map(each).collect()
}
