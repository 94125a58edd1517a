//! The files that a turn or a command changed, in protobuf.

use mm_proto::v1 as pb;

use crate::core::summary::{ChangeKind, ChangedFile, ChangedFiles};

pub fn changed_files(changes: ChangedFiles) -> pb::ChangedFiles {
    pb::ChangedFiles {
        files: changes.files.into_iter().map(changed_file).collect(),
        unlisted: changes.unlisted,
    }
}

fn changed_file(file: ChangedFile) -> pb::ChangedFile {
    let kind = match file.kind {
        ChangeKind::Created => pb::ChangeKind::Created,
        ChangeKind::Modified => pb::ChangeKind::Modified,
        ChangeKind::Deleted => pb::ChangeKind::Deleted,
    };
    let (added, removed) = file.lines.unzip();
    pb::ChangedFile {
        path: file.path,
        kind: kind.into(),
        added,
        removed,
        diff: file.diff,
    }
}
