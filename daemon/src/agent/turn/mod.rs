//! One turn: ask the model, run its calls, and repeat until it answers without any.

mod actions;
mod cache_report;
mod end;
mod listen;
mod loops;
mod notify;
mod reply;
mod run;
mod server_wait;
mod thinking;

pub use run::{Asker, run};
