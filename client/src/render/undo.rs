//! What an undo or a redo did, in words.

use mm_proto::v1::{Severity, Undone};

pub fn sentences(undone: &Undone) -> Vec<(Severity, String)> {
    let mut sentences = Vec::new();
    if undone.restored.is_empty() && undone.deleted.is_empty() {
        sentences.push((Severity::Warning, "Nothing was restored.".into()));
    }
    for (severity, what, paths) in [
        (Severity::Info, "Restored", &undone.restored),
        (Severity::Info, "Deleted", &undone.deleted),
        (
            Severity::Warning,
            "Left alone, as changed since:",
            &undone.kept,
        ),
    ] {
        if !paths.is_empty() {
            sentences.push((severity, format!("{what} {}.", paths.join(", "))));
        }
    }
    let notes = undone.notes.iter();
    sentences.extend(notes.map(|note| (Severity::Warning, note.clone())));
    sentences
}

/// The sentences, one on each line.
pub fn text(undone: &Undone) -> String {
    let lines = sentences(undone).into_iter().map(|(_, sentence)| sentence);
    Vec::from_iter(lines).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_change_has_its_own_words() {
        let mut undone = Undone {
            kept: vec!["c".into()],
            notes: vec!["The commit stays.".into()],
            ..Undone::default()
        };
        let rest = "Left alone, as changed since: c.\nThe commit stays.";
        assert_eq!(text(&undone), format!("Nothing was restored.\n{rest}"));
        (undone.restored, undone.deleted) = (vec!["a".into()], vec!["b".into()]);
        assert_eq!(text(&undone), format!("Restored a.\nDeleted b.\n{rest}"));
    }
}
