//! Removes a session from the database, and its text from the disk, even if that is full.

use rusqlite::{Connection, Result};

/// SQLite's number for the `auto_vacuum` mode that marks a removal in steps as unfinished.
const INCREMENTAL: u32 = 2;

/// Takes as much room in the write-ahead log as the session has in the database.
pub fn at_once(db: &Connection, key: i64) -> Result<()> {
    db.execute("DELETE FROM sessions WHERE key = ?1", [key])?;
    clear_log(db)
}

/// Takes little room, whatever the session's size. The session goes in one commit, and its
/// events after it.
pub fn in_steps(db: &Connection, key: i64) -> Result<()> {
    clear_log(db)?;
    db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA foreign_keys = OFF")?;
    let deleted = db.execute("DELETE FROM sessions WHERE key = ?1", [key]);
    db.execute_batch("PRAGMA foreign_keys = ON")?;
    deleted.and_then(|_| finish(db))
}

/// Completes a removal in steps, if one has begun.
pub fn finish(db: &Connection) -> Result<()> {
    if pragma(db, "auto_vacuum")? != INCREMENTAL {
        return Ok(());
    }
    // Zeroing a page takes room in the log, and the vacuum overwrites or cuts off each free one.
    db.execute_batch("PRAGMA secure_delete = FAST")?;
    let swept = sweep(db);
    db.execute_batch("PRAGMA secure_delete = ON")?;
    swept?;
    db.execute_batch("PRAGMA auto_vacuum = FULL")?;
    clear_log(db)
}

fn sweep(db: &Connection) -> Result<()> {
    for table in ["partials", "events"] {
        let some = format!(
            "DELETE FROM {table} WHERE rowid IN
             (SELECT rowid FROM {table} WHERE session NOT IN (SELECT key FROM sessions) LIMIT 64)"
        );
        while db.execute(&some, [])? > 0 {
            clear_log(db)?;
        }
    }
    while pragma(db, "freelist_count")? > 0 {
        db.pragma(None, "incremental_vacuum", 128, |_| Ok(()))?;
        clear_log(db)?;
    }
    Ok(())
}

fn clear_log(db: &Connection) -> Result<()> {
    db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
}

fn pragma(db: &Connection, name: &str) -> Result<u32> {
    db.pragma_query_value(None, name, |row| row.get(0))
}
