//! The table of sessions.

use std::{cmp::Reverse, path::PathBuf};

use rusqlite::{Connection, OptionalExtension, params};

use super::database::{Sql, Store};
use crate::core::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub key: i64,
    pub id: String,
    pub name: String,
    pub directory: PathBuf,
    pub created_ms: i64,
    pub digest: Digest,
}

/// What a list shows of a session's log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Digest {
    pub updated_ms: i64,
    pub last_event: u64,
    pub title: String,
    pub profile: String,
    pub model: String,
    pub queued: bool,
    pub failed: bool,
}

const SELECT: &str = "SELECT key, id, name, directory, created_ms,
    updated_ms, last_event, title, profile, model, queued, failed FROM sessions";

impl Store {
    /// `copy` names a session and the last of its events that the new one starts with.
    pub fn create_session(
        &self,
        name: Option<&str>,
        directory: &str,
        now_ms: i64,
        copy: Option<(i64, u64)>,
    ) -> Result<Row> {
        let created = self.write(|db| {
            let db = db.transaction()?;
            let id = loop {
                let id = format!("{:08x}", uuid::Uuid::new_v4().as_fields().0);
                if find(&db, &id)?.is_none() {
                    break id;
                }
            };
            let name = name.unwrap_or(&id);
            if find(&db, name)?.is_some() {
                return Ok(None);
            }
            db.prepare_cached(
                "INSERT INTO sessions (id, name, directory, created_ms, updated_ms)
                 VALUES (?1, ?2, ?3, ?4, ?4)",
            )?
            .execute(params![id, name, directory, now_ms])?;
            if let Some((source, last)) = copy {
                // The join leaves out a source whose removal is under way.
                db.execute(
                    "INSERT INTO events SELECT ?1, number, time_ms, turn, body
                     FROM events JOIN sessions ON key = session WHERE key = ?2 AND number <= ?3",
                    params![db.last_insert_rowid(), source, last],
                )?;
            }
            let row = find(&db, &id)?;
            db.commit()?;
            Ok(row)
        })?;
        created.ok_or_else(|| taken(name.unwrap_or_default()))
    }

    pub fn session(&self, name_or_id: &str) -> Result<Row> {
        let row = self.read(|db| find(db, name_or_id))?;
        row.ok_or_else(|| Error::no_session(name_or_id))
    }

    /// The most recently used first.
    pub fn sessions(&self, directory: Option<&str>) -> Result<Vec<Row>> {
        let mut rows: Vec<Row> = self.read(|db| {
            let mut statement =
                db.prepare_cached(&format!("{SELECT} WHERE ?1 IS NULL OR directory = ?1"))?;
            statement.query_map([directory], read_row)?.collect()
        })?;
        // SQLite's sorter would copy each row.
        rows.sort_unstable_by_key(|row| Reverse((row.digest.updated_ms, row.key)));
        Ok(rows)
    }

    pub fn rename_session(&self, key: i64, name: &str) -> Result<()> {
        let renamed = self.write(|db| {
            if find(db, name)?.is_some_and(|other| other.key != key) {
                return Ok(false);
            }
            let update = "UPDATE sessions SET name = ?2 WHERE key = ?1";
            db.execute(update, params![key, name]).map(|_| true)
        })?;
        renamed.then_some(()).ok_or_else(|| taken(name))
    }
}

impl Row {
    /// Whether the session was opened and left without a name or a question.
    pub fn is_blank(&self) -> bool {
        self.name == self.id && self.digest.title.is_empty()
    }
}

pub(super) fn update_digest(db: &Connection, key: i64, digest: &Digest) -> Sql<()> {
    db.prepare_cached(
        "UPDATE sessions SET updated_ms = ?2, last_event = ?3, title = ?4, profile = ?5,
         model = ?6, queued = ?7, failed = ?8 WHERE key = ?1",
    )?
    .execute(params![
        key,
        digest.updated_ms,
        digest.last_event,
        digest.title,
        digest.profile,
        digest.model,
        digest.queued,
        digest.failed,
    ])
    .map(drop)
}

fn find(db: &Connection, name_or_id: &str) -> Sql<Option<Row>> {
    db.prepare_cached(&format!("{SELECT} WHERE id = ?1 OR name = ?1"))?
        .query_row([name_or_id], read_row)
        .optional()
}

fn read_row(row: &rusqlite::Row) -> Sql<Row> {
    Ok(Row {
        key: row.get(0)?,
        id: row.get(1)?,
        name: row.get(2)?,
        directory: row.get::<_, String>(3)?.into(),
        created_ms: row.get(4)?,
        digest: Digest {
            updated_ms: row.get(5)?,
            last_event: row.get(6)?,
            title: row.get(7)?,
            profile: row.get(8)?,
            model: row.get(9)?,
            queued: row.get(10)?,
            failed: row.get(11)?,
        },
    })
}

fn taken(name: &str) -> Error {
    Error::Exists(format!("a session named {name:?} exists already"))
}
