//! The sessions' logs.

use rusqlite::{Connection, OptionalExtension, params};

use super::{
    Digest, Row,
    database::{Sql, Store, from_json, to_json, with_pragma},
    sessions::update_digest,
};
use crate::core::{
    calls::Shown,
    error::Result,
    event::{Event, Record},
};

/// A page of events ends once it holds this much, which bounds what a slow reader keeps in memory.
const PAGE_BYTES: usize = 256 << 10;

/// The answer under way.
pub type Partial = Shown;

pub struct Found {
    pub session: Row,
    pub event: u64,
    pub excerpt: String,
}

impl Store {
    pub fn append(&self, session: i64, record: &Record, digest: &Digest) -> Result<()> {
        // Any commit survives a killed daemon. These are also flushed, with all before them.
        let flush = matches!(record.event, Event::Queued(_) | Event::TurnEnded { .. });
        let insert = |db: &mut Connection| {
            let db = db.transaction()?;
            let body = to_json(&record.event)?;
            let values = params![session, record.number, record.time_ms, record.turn, body];
            db.prepare_cached("INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5)")?
                .execute(values)?;
            if matches!(record.event, Event::Answer(_)) {
                db.prepare_cached("DELETE FROM partials WHERE session = ?1")?
                    .execute([session])?;
            }
            update_digest(&db, session, digest)?;
            db.commit()
        };
        self.write(|db| match flush {
            true => with_pragma(db, "synchronous", ["FULL", "NORMAL"], insert),
            false => insert(db),
        })
    }

    /// The next page of events. It is empty at the end of the log.
    pub fn events_after(&self, session: i64, after: u64) -> Result<Vec<Record>> {
        self.read(|db| {
            let mut statement = db.prepare_cached(
                "SELECT number, time_ms, turn, body FROM events
                 WHERE session = ?1 AND number > ?2 ORDER BY number",
            )?;
            let mut rows = statement.query(params![session, after])?;
            let (mut page, mut bytes) = (Vec::new(), 0);
            while bytes < PAGE_BYTES
                && let Some(row) = rows.next()?
            {
                bytes += row.get_ref(3)?.as_bytes()?.len();
                page.push(Record {
                    number: row.get(0)?,
                    time_ms: row.get(1)?,
                    turn: row.get(2)?,
                    event: from_json(row, 3)?,
                });
            }
            Ok(page)
        })
    }

    pub fn event(&self, session: i64, number: u64) -> Result<Event> {
        self.read(|db| {
            db.prepare_cached("SELECT body FROM events WHERE session = ?1 AND number = ?2")?
                .query_row(params![session, number], |row| from_json(row, 0))
        })
    }

    /// Visits each event after a number, with one page in memory at a time.
    pub fn visit(&self, session: i64, mut after: u64, mut each: impl FnMut(&Record)) -> Result<()> {
        loop {
            let page = self.events_after(session, after)?;
            page.iter().for_each(&mut each);
            match page.last() {
                Some(last) => after = last.number,
                None => return Ok(()),
            }
        }
    }

    /// Returns false rather than wait for another write, which would hold up the answer's tokens.
    pub fn try_save_partial(&self, session: i64, partial: &Partial) -> Result<bool> {
        if self.is_writing() {
            return Ok(false);
        }
        self.write(|db| {
            db.prepare_cached("REPLACE INTO partials VALUES (?1, ?2, ?3)")?
                .execute(params![session, partial.text, partial.reasoning])
                .map(|_| true)
        })
    }

    pub fn partial(&self, session: i64) -> Result<Partial> {
        let read = |row: &rusqlite::Row| {
            Ok(Partial {
                text: row.get(0)?,
                reasoning: row.get(1)?,
            })
        };
        let query = "SELECT text, reasoning FROM partials WHERE session = ?1";
        let partial = self.read(|db| db.query_row(query, [session], read).optional())?;
        Ok(partial.unwrap_or_default())
    }

    /// The latest match in each session. Each has a query of its own, so a removal waits for one at most.
    pub fn search(&self, text: &str) -> Result<Vec<Found>> {
        let sessions = self.sessions(None)?.into_iter();
        self.scan(|db| {
            // As in a removal, other threads get their turn between the steps.
            let sessions = sessions.inspect(|_| std::thread::yield_now());
            let found = sessions.filter_map(|row| search(db, row, text).transpose());
            found.collect()
        })
    }
}

fn search(db: &Connection, session: Row, text: &str) -> Sql<Option<Found>> {
    // SQL narrows by the text as JSON spells it; the parsed event decides.
    let quoted = to_json(&text)?;
    let literal = quoted[1..quoted.len() - 1].replace('!', "!!");
    let pattern = format!("%{}%", literal.replace('%', "!%").replace('_', "!_"));
    let mut statement = db.prepare_cached(
        "SELECT number, body FROM events WHERE session = ?1 AND body LIKE ?2 ESCAPE '!'
         ORDER BY number DESC",
    )?;
    let mut rows = statement.query(params![session.key, pattern])?;
    while let Some(row) = rows.next()? {
        let event: Event = from_json(row, 1)?;
        let mut fields = event.searchable().into_iter();
        if let Some(excerpt) = fields.find_map(|field| excerpt(field, text)) {
            let event = row.get(0)?;
            return Ok(Some(Found {
                session,
                event,
                excerpt,
            }));
        }
    }
    Ok(None)
}

fn excerpt(field: &str, text: &str) -> Option<String> {
    const MARGIN: usize = 40;
    let at = field
        .to_ascii_lowercase()
        .find(&text.to_ascii_lowercase())?;
    let start = field.floor_char_boundary(at.saturating_sub(MARGIN));
    let end = field.ceil_char_boundary(at + text.len() + MARGIN);
    let words: Vec<_> = field[start..end].split_whitespace().collect();
    Some(words.join(" "))
}
