//! Removes a session from the database, and its text from the disk, even if that is full.
//!
//! One commit takes the session's row away and leaves a memo of the kind `removed`. Its events then
//! go in steps, between which other sessions commit. After a crash, the memo says to go on.

use std::thread;

use rusqlite::{Connection, OptionalExtension};

use super::database::{Sql, Store, pragma, with_pragma};
use crate::core::error::Result;

const SOME_EVENTS: &str = "DELETE FROM events WHERE rowid IN
    (SELECT rowid FROM events WHERE session = ?1 ORDER BY number DESC LIMIT ?2)";
/// Short enough that another session's commit hardly waits.
const EVENTS_IN_SHORT_STEP: u32 = 32;
/// Quicker in all. The pages that one step changes still fit the reserve of a full disk.
const EVENTS_IN_LONG_STEP: u32 = 1024;

impl Store {
    /// From now on nothing finds the session. `erase_removed` takes its text off the disk.
    pub fn remove_session(&self, key: i64) -> Result<()> {
        let remove = |db: &Connection| {
            let db = db.unchecked_transaction()?;
            db.execute("DELETE FROM sessions WHERE key = ?1", [key])?;
            db.execute("DELETE FROM partials WHERE session = ?1", [key])?;
            let purpose = "DELETE FROM memos WHERE kind = 'purpose' AND subject = ?1";
            db.execute(purpose, [key.to_string()])?;
            db.execute("REPLACE INTO memos VALUES ('removed', ?1, 'null')", [key])?;
            db.commit()
        };
        self.write(|db| {
            with_pragma(db, "foreign_keys", ["OFF", "ON"], |db| {
                self.with_room(db, remove)
            })
        })
    }

    pub fn erase_removed(&self, others_are_busy: impl Fn() -> bool) -> Result<()> {
        let mut erased = Ok(true);
        while let Ok(true) = erased {
            let events = match others_are_busy() {
                true => EVENTS_IN_SHORT_STEP,
                false => EVENTS_IN_LONG_STEP,
            };
            erased = self.write(|db| self.erase_some(db, events));
            // On few cores, an answer's tokens would wait for the end of this thread's time slice.
            thread::yield_now();
        }
        self.reserve.fill();
        erased.map(drop)
    }

    /// One step. False if nothing was left to do.
    fn erase_some(&self, db: &mut Connection, events: u32) -> Sql<bool> {
        let next = "SELECT subject FROM memos WHERE kind = 'removed' ORDER BY rowid DESC";
        let next = db.query_row(next, [], |row| row.get::<_, String>(0));
        let Some(key) = next.optional()? else {
            return Ok(false);
        };
        // Zeroing pages, or moving them all in one commit, would take as much room in the write-ahead
        // log as the events have. The vacuum overwrites or cuts off each free page instead.
        let erase = |db: &Connection| {
            db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
            db.execute(SOME_EVENTS, (&key, events))?;
            while pragma(db, "freelist_count")? > 0 {
                self.with_room(db, |db| {
                    db.pragma(None, "incremental_vacuum", 128, |_| Ok(()))
                })?;
            }
            db.execute_batch("PRAGMA auto_vacuum = FULL")
        };
        with_pragma(db, "secure_delete", ["FAST", "ON"], |db| {
            self.with_room(db, erase)
        })?;
        let remains = "SELECT 1 FROM events WHERE session = ?1";
        if !db.prepare(remains)?.exists([&key])? {
            clear_log(db)?;
            let memo = "DELETE FROM memos WHERE kind = 'removed' AND subject = ?1";
            db.execute(memo, [&key])?;
        }
        Ok(true)
    }

    /// If `work` fails, frees what room there is to free, and tries once more.
    fn with_room(&self, db: &Connection, work: impl Fn(&Connection) -> Sql<()>) -> Sql<()> {
        work(db).or_else(|_| {
            self.reserve.release(u64::MAX);
            clear_log(db)?;
            work(db)
        })
    }
}

/// Moves the write-ahead log into the database and empties it, once running queries have ended.
fn clear_log(db: &Connection) -> Sql<()> {
    db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
}
