//! One turn: ask the model, run its calls, and repeat until it answers without any.

mod actions;
mod cache_report;
mod check;
mod end;
mod listen;
mod loops;
mod notify;
mod reply;
mod run;
mod schema;
mod server_wait;
mod steps;
mod test_files;
mod thinking;
mod until;

pub use run::{Asker, run};
pub use schema::parse_schema;
pub use until::parse_until;
