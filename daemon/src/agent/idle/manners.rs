//! When idle work stays off. Each function returns the reason, which `mm doctor` shows.

use crate::{agent::work::Work, config::Settings, models::resolve::Route};

pub fn against_preread(settings: &Settings, route: &Route) -> Option<&'static str> {
    against(settings.preread, "`preread` is false", route)
}

pub fn against_summaries(settings: &Settings, route: &Route) -> Option<&'static str> {
    if !settings.compaction {
        return Some("`compaction.enabled` is false");
    }
    against(
        settings.background_compaction,
        "`compaction.background` is false",
        route,
    )
}

/// A draft is text that the user has not chosen to send.
pub fn against_drafts(settings: &Settings, route: &Route) -> Option<&'static str> {
    match against_preread(settings, route) {
        None if settings.preread == Some(true) => None,
        None if !route.server.is_loopback() => Some("the server is on another machine"),
        None if on_battery() => Some("this machine is on battery"),
        reason => reason,
    }
}

/// The draft, or an empty one where it must not be sent.
pub(super) fn shareable_draft(work: &Work, draft: String) -> String {
    match draft.is_empty() || against_drafts(&work.settings, &work.route).is_some() {
        true => String::new(),
        false => draft,
    }
}

fn against(setting: Option<bool>, off: &'static str, route: &Route) -> Option<&'static str> {
    match setting {
        Some(true) => None,
        Some(false) => Some(off),
        None => route.server.costs_money(&route.model),
    }
}

#[cfg(not(target_os = "macos"))]
fn on_battery() -> bool {
    use std::fs;

    let supplies = fs::read_dir("/sys/class/power_supply")
        .into_iter()
        .flatten();
    supplies.flatten().any(|supply| {
        let says = |file, word| {
            fs::read_to_string(supply.path().join(file)).is_ok_and(|text| text.trim() == word)
        };
        // The battery of a mouse has the scope "Device".
        says("status", "Discharging") && !says("scope", "Device")
    })
}

#[cfg(target_os = "macos")]
fn on_battery() -> bool {
    let output = std::process::Command::new("/usr/bin/pmset")
        .args(["-g", "ps"])
        .output();
    output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("'Battery Power'"))
}
