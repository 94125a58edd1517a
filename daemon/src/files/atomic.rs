//! Replaces a file in one step, so that nobody sees half of it, and keeps what is not content.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{DirBuilderExt, FileExt as _, MetadataExt, PermissionsExt, fchown},
    },
    path::Path,
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use xattr::FileExt;

/// What a file has beside its content. Its serde form is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    /// The user and the group.
    pub owner: Option<(u32, u32)>,
    /// Names and values, access control lists among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extended: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Attributes {
    /// Reads the attributes of a link itself, not of its target.
    pub fn of(path: &Path, metadata: &fs::Metadata) -> Self {
        let with_value = |name: std::ffi::OsString| {
            let value = xattr::get(path, &name).ok()??;
            Some((name.into_vec(), value))
        };
        let names = xattr::list(path).into_iter().flatten();
        let mut extended: Vec<_> = names.filter_map(with_value).collect();
        extended.sort();
        Self {
            mode: metadata.mode() & 0o7777,
            owner: Some((metadata.uid(), metadata.gid())),
            extended,
        }
    }

    /// Gives an open file or directory as many of these attributes as this user may.
    pub fn apply(&self, file: &File) -> io::Result<()> {
        if let Some((user, group)) = self.owner {
            _ = fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group)));
        }
        // A new file inherits its directory's default access list.
        for inherited in file.list_xattr().into_iter().flatten() {
            _ = file.remove_xattr(inherited);
        }
        for (name, value) in &self.extended {
            _ = file.set_xattr(std::ffi::OsStr::from_bytes(name), value);
        }
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// Replaces a file and keeps its attributes, or creates it and its directories under `umask`.
pub fn write(path: &Path, content: &[u8], umask: u32) -> io::Result<()> {
    let directory = parent(path)?;
    create_directories(directory, umask)?;
    match fs::metadata(path) {
        Ok(old) => rewrite(path, content, &old)?,
        Err(_) if has_default_acl(directory) => persist(draft(path, content, 0o666)?, path)?,
        Err(_) => {
            let draft = draft(path, content, 0o600)?;
            // Set afterwards, since the daemon's own umask applies to a creation.
            let permissions = Permissions::from_mode(!umask & 0o666);
            draft.as_file().set_permissions(permissions)?;
            persist(draft, path)?;
        }
    }
    File::open(directory)?.sync_all()
}

fn create_directories(directory: &Path, umask: u32) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    let above = parent(directory)?;
    create_directories(above, umask)?;
    let mut builder = DirBuilder::new();
    builder.recursive(true);
    if has_default_acl(above) {
        return builder.create(directory);
    }
    builder.mode(0o700).create(directory)?;
    let set_group = fs::metadata(directory)?.mode() & 0o2000;
    fs::set_permissions(
        directory,
        Permissions::from_mode(set_group | !umask & 0o777),
    )
}

/// Where a directory has a default access list, that list decides a new file's mode, and no umask does.
fn has_default_acl(directory: &Path) -> bool {
    xattr::get(directory, "system.posix_acl_default").is_ok_and(|list| list.is_some())
}

/// Writes in place if this user cannot give a new file the old one's owner and attributes.
fn rewrite(path: &Path, content: &[u8], old: &fs::Metadata) -> io::Result<()> {
    let attributes = Attributes::of(path, old);
    let draft = draft(path, content, 0o600)?;
    attributes.apply(draft.as_file())?;
    if Attributes::of(draft.path(), &draft.as_file().metadata()?) == attributes {
        return persist(draft, path);
    }
    drop(draft);
    if old.nlink() > 1 {
        let reason = "either its owner or its other hard links would change with it";
        return Err(io::Error::other(reason));
    }
    let file = File::options().write(true).open(path)?;
    // What needs new room goes first, so that a full disk leaves the old content whole.
    let (start, growth) = content.split_at(content.len().min(old.len() as usize));
    if let Err(error) = file.write_all_at(growth, start.len() as u64) {
        file.set_len(old.len())?;
        return Err(error);
    }
    file.write_all_at(start, 0)?;
    file.set_len(content.len() as u64)?;
    file.sync_all()
}

/// Puts a file with this content and these attributes in place of whatever file is there.
pub fn replace(path: &Path, content: impl Read, attributes: &Attributes) -> io::Result<()> {
    let draft = draft(path, content, 0o600)?;
    attributes.apply(draft.as_file())?;
    persist(draft, path)
}

fn draft(path: &Path, mut content: impl Read, mode: u32) -> io::Result<NamedTempFile> {
    let mut draft = tempfile::Builder::new()
        .prefix(".mm-")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(parent(path)?)?;
    io::copy(&mut content, draft.as_file_mut())?;
    Ok(draft)
}

fn persist(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

fn parent(path: &Path) -> io::Result<&Path> {
    path.parent().ok_or(io::ErrorKind::IsADirectory.into())
}
