//! When idle work stays off. Each function returns the reason, which `mm doctor` shows.

use tokio::task::block_in_place;

use crate::models::Model;

pub fn against_preread(model: &Model) -> Option<&'static str> {
    against(model.settings().preread, "`preread` is false", model)
}

pub fn against_summaries(model: &Model) -> Option<&'static str> {
    if !model.settings().compaction {
        return Some("`compaction.enabled` is false");
    }
    against(
        model.settings().background_compaction,
        "`compaction.background` is false",
        model,
    )
}

/// A draft is text that the user has not chosen to send.
pub fn against_drafts(model: &Model) -> Option<&'static str> {
    match against_preread(model) {
        None if model.settings().preread == Some(true) => None,
        None if !model.server().is_loopback() => Some("the server is on another machine"),
        None if block_in_place(on_battery) => Some("this machine is on battery"),
        reason => reason,
    }
}

fn against(setting: Option<bool>, off: &'static str, model: &Model) -> Option<&'static str> {
    match setting {
        Some(true) => None,
        Some(false) => Some(off),
        None => model.server().costs_money(model.name()),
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
