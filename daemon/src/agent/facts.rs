//! Gathers what the model is told about the project and the day.

use std::fs;

use jiff::{Timestamp, tz::TimeZone};
use tokio::task::block_in_place;

use super::workspace::Workspace;
use crate::{
    config::{Environment, Settings},
    core::event::Facts,
    project::{self, User},
};

impl Workspace {
    /// The facts as they are now, and any warnings from reading them.
    pub fn facts(&self, settings: &Settings, with_tools: bool) -> (Facts, Vec<String>) {
        let directory = self.log().directory();
        let user = User::new(&settings.user_directory, &settings.environment);
        let (instructions, zone) = block_in_place(|| {
            let zone = time_zone(&settings.environment).unwrap_or(TimeZone::UTC);
            (project::instructions(directory, &user), zone)
        });
        let has_tools = with_tools && settings.tools.as_ref().is_none_or(|it| !it.is_empty());
        let overview = (has_tools && !self.log().conversation().has_told_facts()).then(|| {
            let bytes = self.budget().overview_bytes();
            block_in_place(|| project::overview(directory, &settings.environment, bytes))
        });
        let facts = Facts {
            directory: directory.into(),
            instructions: instructions.text,
            overview: overview.unwrap_or_default(),
            date: zone.to_datetime(Timestamp::now()).date().to_string(),
            mode: settings.mode,
            saved_in: Some(self.saved_questions()),
        };
        (facts, instructions.warnings)
    }
}

/// The caller's. `TimeZone::system` would follow the daemon's own `TZ`.
fn time_zone(environment: &Environment) -> Option<TimeZone> {
    let name = environment.get("TZ").unwrap_or("/etc/localtime");
    let name = name.trim_start_matches(':');
    let zone = match name.starts_with('/') {
        true => TimeZone::tzif(name, &fs::read(name).ok()?),
        false => TimeZone::get(name).or_else(|_| TimeZone::posix(name)),
    };
    zone.ok()
}
