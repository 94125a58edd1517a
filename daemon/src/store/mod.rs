//! The SQLite database. No other module sees SQL.

mod events;
mod memos;
mod removal;
mod reserve;
mod sessions;

use std::{
    fs::OpenOptions,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError, RwLock},
};

pub use events::{Found, Partial};
pub use memos::Memo;
use reserve::Reserve;
use rusqlite::Connection;
pub use sessions::{Digest, Row};

use crate::core::error::{Error, Result};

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
    connection: Mutex<Connection>,
    reserve: Reserve,
    /// Each search holds it for reading.
    searches: RwLock<()>,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join("sessions.db");
        // SQLite gives its other files the mode of this one.
        let mut options = OpenOptions::new();
        let created = options.append(true).create(true).mode(0o600).open(&path);
        created.map_err(|error| fault(&path, error))?;
        let connection = Connection::open(&path).map_err(|error| fault(&path, error))?;
        let store = Self {
            reserve: Reserve::open(directory).map_err(|error| fault(directory, error))?,
            path,
            connection: Mutex::new(connection),
            searches: RwLock::default(),
        };
        store.migrate().or_else(|_| {
            store.reserve.release(OPENING_BYTES);
            store.migrate()
        })?;
        if let Err(error) = store.with(|db| removal::finish(db)) {
            tracing::warn!(%error, "cannot finish removing a session");
        }
        store.reserve.fill();
        Ok(store)
    }

    fn migrate(&self) -> Result<()> {
        let version: u32 =
            self.with(|db| db.pragma_query_value(None, "user_version", |row| row.get(0)))?;
        let Some(pending) = MIGRATIONS.get(version as usize..) else {
            let problem = format!(
                "it has format {version}, from a newer mm; this one reads up to {}. Upgrade mm",
                MIGRATIONS.len()
            );
            return Err(fault(&self.path, problem));
        };
        self.with(|db| {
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
        })
    }

    /// Synchronous, so that a cancelled task cannot stop between a commit and what follows from it.
    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        // A panic rolls its transaction back, so the connection stays usable.
        let connection = self.connection.lock();
        let mut connection = connection.unwrap_or_else(PoisonError::into_inner);
        work(&mut connection).map_err(|error| fault(&self.path, error))
    }
}

fn fault(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Storage(format!("cannot use {}: {problem}", path.display()))
}

fn to_json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn from_json<T: serde::de::DeserializeOwned>(
    row: &rusqlite::Row,
    column: usize,
) -> rusqlite::Result<T> {
    let value = row.get_ref(column)?;
    serde_json::from_str(value.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, value.data_type(), error.into())
    })
}
