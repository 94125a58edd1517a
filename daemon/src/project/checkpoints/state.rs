//! What is noted of files. The serde form of these types is part of the stored format.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use bstr::{ByteSlice, ByteVec};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::objects::Id;
use crate::files::{atomic::Attributes, stamp::Stamp};

/// The note for changes that a crash kept from being recorded in time.
pub const CRASHED: &str = "The daemon ended during a call, whose changes cannot be told from later \
    ones. `mm diff --turn` shows them all, and `git apply --reverse` takes such a patch back.";

/// A path from the project, or an absolute one outside it. It need not be UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Name(OsString);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Absent,
    File(Id, Attributes),
    /// The object holds the link's target.
    Link(Id, Attributes),
    Directory(Attributes),
    /// Something is there, but too large, secret or unreadable to save.
    Unsaved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// `None` if the file is so fresh that another change could leave the same stamp.
    pub stamp: Option<Stamp>,
    pub state: State,
}

pub type Snapshot = BTreeMap<Name, Entry>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub name: Name,
    pub before: State,
    pub after: State,
    /// Undo leaves the file alone: it may be the only copy of something, or somebody else's work.
    pub stays: bool,
}

/// What one call, undo or redo did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub changes: Vec<Change>,
    /// What the call changed that was not saved, for people.
    pub unsaved: Vec<String>,
    /// Sentences on what else undo does not take back.
    pub notes: Vec<String>,
    pub by_command: bool,
    /// The call removed something that was not saved, of which a new file may hold the only copy.
    pub removed_unsaved: bool,
}

impl Name {
    pub fn of(path: &Path, project: &Path) -> Self {
        Self(path.strip_prefix(project).unwrap_or(path).into())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(OsString::from_vec(bytes.into()))
    }

    pub fn as_path(&self) -> &Path {
        self.0.as_ref()
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_encoded_bytes()
    }

    pub fn within(&self, project: &Path) -> PathBuf {
        project.join(&self.0)
    }

    /// The directories above it, nearest first.
    pub fn parents(&self) -> impl Iterator<Item = Self> {
        let parents = self.as_path().ancestors().skip(1);
        parents.map(|parent| Self(parent.into()))
    }

    pub fn shown(&self) -> String {
        self.0.to_string_lossy().into()
    }
}

impl From<String> for Name {
    fn from(escaped: String) -> Self {
        Self(OsString::from_vec(Vec::unescape_bytes(escaped)))
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.as_bytes().escape_bytes().collect()
    }
}

impl State {
    pub fn object(&self) -> Option<&Id> {
        match self {
            Self::File(id, _) | Self::Link(id, _) => Some(id),
            _ => None,
        }
    }

    /// The owner and extended attributes do not count, since not every user can restore them.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one, a), Self::File(other, b)) => one == other && a.mode == b.mode,
            (Self::Link(one, _), Self::Link(other, _)) => one == other,
            (Self::Directory(a), Self::Directory(b)) => a.mode == b.mode,
            (Self::Absent, Self::Absent) => true,
            _ => false,
        }
    }
}

impl From<State> for Entry {
    fn from(state: State) -> Self {
        Self { stamp: None, state }
    }
}

impl Change {
    pub fn new(name: &Name, before: State, after: State, stays: bool) -> Self {
        let name = name.clone();
        Self {
            name,
            before,
            after,
            stays,
        }
    }

    /// Directories come and go with their files, and are not worth a word.
    pub fn is_of_a_file(&self) -> bool {
        self.before.object().or(self.after.object()).is_some()
    }
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.unsaved.is_empty() && self.notes.is_empty()
    }
}

/// Each file's state before the first record that changed it, and after the last.
pub fn net_changes(records: &[Record]) -> BTreeMap<&Name, (&State, &State)> {
    let mut files = BTreeMap::new();
    for change in records.iter().flat_map(|record| &record.changes) {
        let ends = (&change.before, &change.after);
        files.entry(&change.name).or_insert(ends).1 = &change.after;
    }
    files
}

/// What a snapshot says of a file.
pub fn state_in(snapshot: &Snapshot, name: &Name) -> State {
    snapshot
        .get(name)
        .map_or(State::Absent, |it| it.state.clone())
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        json => Ok(serde_json::from_slice(&json?)?),
    }
}
