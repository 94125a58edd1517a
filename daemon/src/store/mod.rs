//! The SQLite database. No other module sees SQL.

mod database;
mod events;
mod memos;
mod purposes;
mod removal;
mod reserve;
mod sessions;

pub use database::Store;
pub use events::{Found, Partial};
pub use memos::Memo;
pub use purposes::Purpose;
pub use sessions::{Digest, Row};
