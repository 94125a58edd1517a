//! Tests against real servers and other people's programs. `.ci/run setup` installs those, and
//! `cargo test --workspace --test real` runs the tests, which fail if one is missing.

mod api_page;
mod conversation;
mod editor;
mod engine;
mod first_run;
mod gateway;
mod quickstart;
mod reading_ahead;
mod reasoning;
mod server_habits;
mod servers;
mod template_check;
mod templates;
mod tools;
