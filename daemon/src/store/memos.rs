//! Small things that outlive the daemon and belong to no session.

use rusqlite::OptionalExtension;
use serde::{Serialize, de::DeserializeOwned};

use super::database::{Store, from_json, to_json};
use crate::{
    config::{ProjectFile, Trust},
    core::error::Result,
};

/// Its serde form is part of the stored format.
pub trait Memo: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

/// The text of a project file as the user accepted it.
#[derive(serde::Serialize, serde::Deserialize)]
struct Trusted(String);

impl Memo for Trusted {
    const KIND: &'static str = "trusted";
}

impl Store {
    pub fn recall<M: Memo>(&self, subject: &str) -> Result<Option<M>> {
        self.read(|db| {
            db.prepare_cached("SELECT value FROM memos WHERE kind = ?1 AND subject = ?2")?
                .query_row([M::KIND, subject], |row| from_json(row, 0))
                .optional()
        })
    }

    pub fn remember<M: Memo>(&self, subject: &str, memo: &M) -> Result<()> {
        self.write(|db| {
            let values = [M::KIND, subject, &to_json(memo)?];
            db.execute("REPLACE INTO memos VALUES (?1, ?2, ?3)", values)
                .map(drop)
        })
    }

    /// Returns whether there was such a memo.
    pub fn forget<M: Memo>(&self, subject: &str) -> Result<bool> {
        let delete = "DELETE FROM memos WHERE kind = ?1 AND subject = ?2";
        self.write(|db| Ok(db.execute(delete, [M::KIND, subject])? > 0))
    }

    pub fn trust(&self, file: &ProjectFile) -> Result<()> {
        self.remember(&file.path.to_string_lossy(), &Trusted(file.text.clone()))
    }
}

impl Trust for Store {
    fn trusts(&self, file: &ProjectFile) -> Result<bool> {
        let trusted: Option<Trusted> = self.recall(&file.path.to_string_lossy())?;
        Ok(trusted.is_some_and(|Trusted(text)| text == file.text))
    }
}
