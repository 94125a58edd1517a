//! Marks on the sessions that no person means to come back to. Each is a memo under the session's key.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{
    Memo,
    database::{Store, from_json},
};
use crate::core::error::Result;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// It was made for a script's question.
    OneOff,
    /// It is not listed, and goes with its last client.
    Ephemeral,
}

impl Memo for Purpose {
    const KIND: &'static str = "purpose";
}

impl Store {
    pub fn purpose(&self, session: i64) -> Result<Option<Purpose>> {
        self.recall(&session.to_string())
    }

    pub fn set_purpose(&self, session: i64, purpose: Option<Purpose>) -> Result<()> {
        match purpose {
            Some(purpose) => self.remember(&session.to_string(), &purpose),
            None => self.forget::<Purpose>(&session.to_string()).map(drop),
        }
    }

    /// By the keys of the sessions that have one.
    pub fn purposes(&self) -> Result<HashMap<i64, Purpose>> {
        self.read(|db| {
            db.prepare_cached("SELECT CAST(subject AS INTEGER), value FROM memos WHERE kind = ?1")?
                .query_map([Purpose::KIND], |row| Ok((row.get(0)?, from_json(row, 1)?)))?
                .collect()
        })
    }

    /// The ids of the ephemeral sessions.
    pub fn ephemeral_sessions(&self) -> Result<Vec<String>> {
        let query = r#"SELECT id FROM memos JOIN sessions ON key = CAST(subject AS INTEGER)
            WHERE kind = ?1 AND value = '"ephemeral"'"#;
        self.read(|db| {
            db.prepare(query)?
                .query_map([Purpose::KIND], |row| row.get(0))?
                .collect()
        })
    }
}
