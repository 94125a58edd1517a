//! Opens the database, and lends its connections.
//!
//! Every call is synchronous, so that a cancelled task cannot stop between a commit and what
//! follows from it. The runtime's other tasks move to another thread meanwhile.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use parking_lot::FairMutex;
use rusqlite::{Connection, OpenFlags};
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::block_in_place;

use super::reserve::Reserve;
use crate::{
    core::error::{Error, Result},
    files::path::open_private,
};

/// Entry N takes a database from format version N to N + 1. Released entries never change.
const MIGRATIONS: &[&str] = &[
    include_str!("schema.sql"),
    // Format 2 has the same tables, and events that a reader of format 1 does not know.
    "",
];

/// What SQLite needs on a full disk to open the database, for the files beside it.
const OPENING_BYTES: u64 = 128 << 10;

pub struct Store {
    path: PathBuf,
    /// Dropped before the writer, which clears the write-ahead log only if it is the last to close.
    reader: FairMutex<Connection>,
    /// Fair, so that a waiting commit goes before the next step of a removal.
    writer: FairMutex<Connection>,
    pub(super) reserve: Reserve,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join("sessions.db");
        let open = || {
            // SQLite gives its other files the mode of this one.
            open_private(&path)?;
            let reserve = Reserve::open(directory)?;
            let mut writer = Connection::open(&path)?;
            migrate(&mut writer).or_else(|_| {
                reserve.release(OPENING_BYTES);
                migrate(&mut writer)
            })?;
            anyhow::Ok(Self {
                path: path.clone(),
                reader: open_reader(&path)?.into(),
                writer: writer.into(),
                reserve,
            })
        };
        let store = open().map_err(|error| fault(&path, error))?;
        if let Err(error) = store.erase_removed(|| false) {
            tracing::warn!(%error, "cannot finish removing a session");
        }
        Ok(store)
    }

    pub(super) fn write<T>(&self, work: impl FnOnce(&mut Connection) -> Sql<T>) -> Result<T> {
        self.off_runtime(|| work(&mut self.writer.lock()))
    }

    pub(super) fn is_writing(&self) -> bool {
        self.writer.is_locked()
    }

    /// For short queries. They never wait for a write.
    pub(super) fn read<T>(&self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        self.off_runtime(|| work(&self.reader.lock()))
    }

    /// For a read of any length, on a connection of its own.
    pub(super) fn scan<T>(&self, work: impl FnOnce(&Connection) -> Sql<T>) -> Result<T> {
        self.off_runtime(|| work(&open_reader(&self.path)?))
    }

    fn off_runtime<T>(&self, work: impl FnOnce() -> Sql<T>) -> Result<T> {
        block_in_place(work).map_err(|error| fault(&self.path, error))
    }
}

pub type Sql<T> = rusqlite::Result<T>;

fn open_reader(path: &Path) -> Sql<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // Every commit empties a reader's cache, so a large one would only cost memory.
    db.execute_batch("PRAGMA cache_size = 32")?;
    Ok(db)
}

fn migrate(db: &mut Connection) -> anyhow::Result<()> {
    let version = pragma(db, "user_version")?;
    let Some(pending) = MIGRATIONS.get(version as usize..) else {
        anyhow::bail!(
            "it has format {version}, from a newer mm; this one reads up to {}. Upgrade mm",
            MIGRATIONS.len()
        );
    };
    db.execute_batch("PRAGMA synchronous = NORMAL")?;
    if version == 0 {
        db.execute_batch("PRAGMA auto_vacuum = FULL")?;
    }
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON",
    )?;
    for (migration, version) in pending.iter().zip(version + 1..) {
        let transaction = db.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

pub fn pragma(db: &Connection, name: &str) -> Sql<u32> {
    db.pragma_query_value(None, name, |row| row.get(0))
}

/// Does `work` with a pragma set to `during`. It is `after` again in any case.
pub fn with_pragma(
    db: &mut Connection,
    name: &str,
    [during, after]: [&str; 2],
    work: impl FnOnce(&mut Connection) -> Sql<()>,
) -> Sql<()> {
    db.pragma_update(None, name, during)?;
    let done = work(db);
    db.pragma_update(None, name, after).and(done)
}

fn fault(path: &Path, problem: impl Display) -> Error {
    Error::Storage(format!("cannot use {}: {problem}", path.display()))
}

pub fn to_json(value: &impl Serialize) -> Sql<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

pub fn from_json<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> Sql<T> {
    let value = row.get_ref(column)?;
    serde_json::from_str(value.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, value.data_type(), error.into())
    })
}
