//! Puts back from a copy what a command destroyed in a git directory.
//!
//! It adds what is missing and replaces what git cannot read, so other work done meanwhile stands.

use std::{
    fs::{self, Metadata, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, lchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use bstr::ByteSlice;
use tempfile::NamedTempFile;

use super::{planted::set_aside, refs};
use crate::files::path::{self, files_below, read_regular, unlock};

/// Git never deletes these. If one is gone, whatever else is missing was not deleted by git either.
const SKELETON: [&str; 5] = ["HEAD", "logs/HEAD", "objects", "refs", "refs/heads"];
const STASH: &str = "refs/stash";

struct Restore<'a> {
    copy: &'a Path,
    copied_at: SystemTime,
    directory: &'a Path,
    /// The git directory's, whose owner and mode restored files get.
    metadata: Metadata,
    pops_stash: bool,
}

/// Returns whether anything had been destroyed.
pub fn run(
    copy: &Path,
    copied_at: SystemTime,
    directory: &Path,
    pops_stash: bool,
) -> io::Result<bool> {
    // The directory was pinned, so it is the user who has moved or deleted it.
    if !directory.is_dir() || path::real(directory) != directory {
        return Ok(false);
    }
    unlock(directory);
    let restore = Restore {
        copy,
        copied_at,
        directory,
        metadata: directory.metadata()?,
        pops_stash,
    };
    // In this order: git judges a ref by the objects, and a ref decides whether its log comes back.
    Ok(restore.files()? | restore.refs()? | restore.logs()?)
}

impl Restore<'_> {
    fn files(&self) -> io::Result<bool> {
        let is_gone =
            |name: &&Path| self.copy.join(name).exists() && !self.directory.join(name).exists();
        let gone = Vec::from_iter(SKELETON.map(Path::new).into_iter().filter(is_gone));
        let is_wrecked = !gone.is_empty();
        for directory in gone.iter().filter(|name| self.copy.join(name).is_dir()) {
            self.make_directory(directory)?;
        }
        let packs = path::entries(&self.directory.join("objects/pack"));
        let modified = |file: &Path| file.metadata().and_then(|it| it.modified()).ok();
        let is_new = |pack: &PathBuf| modified(pack) > Some(self.copied_at);
        let is_repacked = packs.iter().any(is_new);

        let mut restored = is_wrecked;
        for copy in files_below(self.copy.into()) {
            let name = copy.strip_prefix(self.copy).expect("it is below the copy");
            let file = self.directory.join(name);
            if is_unchanged(&file, &copy) {
                continue;
            }
            let before = fs::read(&copy)?;
            let is_lost = match read_regular(&file) {
                Some(now) if is_object(name) => now != before,
                Some(now) => is_sound(name, &before) && !is_sound(name, &now),
                None => is_wrecked || is_object(name) || is_permanent(name),
            };
            if is_lost {
                self.put(name, &before)?;
                // Objects that were packed were never lost, though only git could tell which.
                restored |= !(is_object(name) && is_repacked);
            }
        }
        Ok(restored)
    }

    /// Goes by their names, since git moves them between files of their own and `packed-refs`.
    fn refs(&self) -> io::Result<bool> {
        let now = refs::all(self.directory);
        let mut lost = refs::all(self.copy);
        lost.retain(|name, id| now.get(name) != Some(id) && self.is_lost(name, id, now.get(name)));
        for (name, id) in &lost {
            self.put(name.as_ref(), format!("{id}\n").as_bytes())?;
        }
        Ok(!lost.is_empty())
    }

    /// For a ref that no longer has this id.
    fn is_lost(&self, name: &str, id: &str, now: Option<&String>) -> bool {
        let log = refs::log(self.directory, name);
        // Git would have logged the change, or deleted the log with the ref.
        if refs::last_id(&log) == Some(id) {
            return true;
        }
        let has_lost_log = !log.contains(id) && refs::log(self.copy, name).contains(id);
        match name.split('/').nth(1) {
            Some("heads") => (now.is_none() || has_lost_log) && !refs::reach(self.directory, id),
            Some("stash") => now.is_none() && !self.pops_stash,
            Some("notes" | "tags") => now.is_none(),
            _ => false,
        }
    }

    fn logs(&self) -> io::Result<bool> {
        let now = refs::all(self.directory);
        let names = now.keys().map(String::as_str).chain(["HEAD"]);
        let mut restored = false;
        for name in names.filter(|&name| !(name == STASH && self.pops_stash)) {
            let log = Path::new("logs").join(name);
            let [before, now] = [self.copy, self.directory].map(|it| read_regular(&it.join(&log)));
            let merged = before.and_then(|it| refs::merged_log(&it, &now.unwrap_or_default()));
            let Some(merged) = merged else { continue };
            self.put(&log, &merged)?;
            // The stash is its log, and its ref must name the last entry.
            if let Some(id) = refs::last_id(&merged.to_str_lossy()).filter(|_| name == STASH) {
                self.put(STASH.as_ref(), format!("{id}\n").as_bytes())?;
            }
            restored = true;
        }
        Ok(restored)
    }

    fn put(&self, name: &Path, content: &[u8]) -> io::Result<()> {
        let below = name.parent().unwrap_or(name);
        self.make_directory(below)?;
        let target = self.directory.join(name);
        if target.is_dir() {
            set_aside(&target)?;
        }
        let mut file = NamedTempFile::new_in(self.directory.join(below))?;
        file.write_all(content)?;
        let rights = if is_object(name) { 0o444 } else { 0o666 };
        self.adopt(file.path(), self.metadata.mode() & rights)?;
        file.persist(target)?;
        Ok(())
    }

    /// Follows no symlink: a command may have put one in the way, to have mm write elsewhere.
    fn make_directory(&self, name: &Path) -> io::Result<()> {
        let mut directory = self.directory.to_owned();
        for part in name {
            directory.push(part);
            match directory.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => {
                    unlock(&directory);
                    continue;
                }
                Ok(_) => _ = set_aside(&directory)?,
                Err(_) => {}
            }
            fs::create_dir(&directory)?;
            self.adopt(&directory, self.metadata.mode())?;
        }
        Ok(())
    }

    fn adopt(&self, file: &Path, mode: u32) -> io::Result<()> {
        // Only root can give a file away, and only root needs to.
        _ = lchown(file, Some(self.metadata.uid()), Some(self.metadata.gid()));
        fs::set_permissions(file, Permissions::from_mode(mode))
    }
}

/// Whether a file has not been touched since its copy was made.
pub fn is_unchanged(file: &Path, copy: &Path) -> bool {
    let (Ok(file), Ok(copy)) = (file.symlink_metadata(), copy.symlink_metadata()) else {
        return false;
    };
    let stamp = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
    let changed = |it: &Metadata| (it.ctime(), it.ctime_nsec());
    stamp(&file) == stamp(&copy) && changed(&file) < changed(&copy)
}

/// Whether the file's name stands for its content, so that git never changes it.
fn is_object(name: &Path) -> bool {
    let name = name.to_string_lossy();
    let below = name.strip_prefix("objects/").unwrap_or_default();
    refs::is_id(&below.replacen('/', "", 1))
        || below.starts_with("pack/") && (below.ends_with(".pack") || below.ends_with(".idx"))
}

/// Whether git replaces the file, but never deletes it.
fn is_permanent(name: &Path) -> bool {
    let names = ["index", "objects/info/alternates", "packed-refs"];
    names.iter().any(|it| name == Path::new(it))
}

/// Whether git could have written this.
fn is_sound(name: &Path, content: &[u8]) -> bool {
    let is_id = || refs::is_id(content.to_str_lossy().trim_end());
    match name.iter().next().and_then(|first| first.to_str()) {
        Some("index") => content.starts_with(b"DIRC"),
        Some("HEAD" | "refs") => content.starts_with(b"ref: refs/") || is_id(),
        Some("packed-refs") => content.starts_with(b"# pack-refs"),
        _ => true,
    }
}
