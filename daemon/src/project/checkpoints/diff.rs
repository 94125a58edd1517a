//! Shows recorded changes as a diff.

use anyhow::ensure;
use bstr::ByteSlice;

use super::{
    git::Git,
    state::{self, Name, Record, State},
};
use crate::config::secrets;

const MAX_DIFF_BYTES: usize = 2 << 20;
const MAX_PATCH_BYTES: usize = 48 << 20;

/// A unified diff for people, or a patch with every byte.
pub fn diff(git: &Git, records: &[Record], as_patch: bool) -> anyhow::Result<Vec<u8>> {
    let mut files = state::net_changes(records);
    // A diff is often piped to a model. A patch cannot reach outside the project.
    files.retain(|name, _| {
        !(secrets::has_secret_name(name.as_path()) || as_patch && name.as_path().is_absolute())
    });
    let before = tree(git, files.iter().map(|(name, ends)| (*name, ends.0)))?;
    let after = tree(git, files.iter().map(|(name, ends)| (*name, ends.1)))?;

    let (form, limit) = match as_patch {
        true => ("--binary", MAX_PATCH_BYTES),
        false => ("--patch", MAX_DIFF_BYTES),
    };
    let command = git.command(&["diff-tree", form, "--find-renames", &before, &after]);
    let mut diff = git.output(command, &[], limit + 1)?;
    if diff.len() > limit {
        ensure!(!as_patch, "the patch is over {} MiB", limit >> 20);
        diff.extend(format!("\n[The diff is cut at {} MiB.]\n", limit >> 20).bytes());
    }
    Ok(diff)
}

/// One flat tree with whole paths for names. Git's index would refuse some, such as `.git/config`.
fn tree<'a>(
    git: &Git,
    files: impl Iterator<Item = (&'a Name, &'a State)>,
) -> anyhow::Result<String> {
    let mut tree = Vec::new();
    for (name, state) in files {
        let (mode, id) = match state {
            State::File(id, attributes) if attributes.mode & 0o100 != 0 => ("100755 ", id),
            State::File(id, _) => ("100644 ", id),
            State::Link(id, _) => ("120000 ", id),
            _ => continue,
        };
        tree.extend([mode.as_bytes(), name.as_bytes(), b"\0"].concat());
        for digits in id.0.as_bytes().chunks(2) {
            tree.push(u8::from_str_radix(digits.to_str()?, 16)?);
        }
    }
    let id = git.run(
        &["hash-object", "-w", "-t", "tree", "--literally", "--stdin"],
        &tree,
    )?;
    Ok(id.trim().to_str()?.into())
}
