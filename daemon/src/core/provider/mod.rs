//! What differs between model servers, as data. `table` has a row for each kind of server.

mod row;
mod table;
mod urls;

pub use row::{LoadEffect, Loader, Mark, Names, Provider, Release};
pub use table::{ALL, BUILTIN, GENERIC, named};
