//! Finds the images that a server may have refused, and takes them out of the prompt.

use super::{Conversation, Entry, Kind, notes};
use crate::core::{chat::Message, event::ImagesLeftOut};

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

    pub fn leave_out(&mut self, left_out: &ImagesLeftOut) {
        for &(number, index) in left_out.images.iter().rev() {
            let holds = |e: &&mut Entry| e.number == number && index < e.images();
            let Some(entry) = self.entries.iter_mut().find(holds) else {
                continue;
            };
            entry.aside_bytes += left_out.note.len();
            entry.edit(|message| {
                if let Message::User(content) | Message::Tool { content, .. } = message {
                    content.images.remove(index);
                    content.text += &left_out.note;
                }
            });
        }
        self.gauge.forget_count();
        self.answered = None;
    }
}

impl Entry {
    fn images(&self) -> usize {
        self.message.content().map_or(0, |it| it.images.len())
    }
}

fn images_of(entries: &[Entry]) -> Vec<(u64, usize)> {
    let each = |entry: &Entry| {
        let number = entry.number;
        (0..entry.images()).map(move |index| (number, index))
    };
    entries.iter().flat_map(each).collect()
}
