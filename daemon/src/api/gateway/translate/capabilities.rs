//! What a model is said to be able to do: what the probe found, changed by what the user declares.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::names::{Model, same_name};
use crate::models::Probe;

/// Each capability's name in `/api/show` and in the manifest. The user may declare it by either.
const KNOWN: [(Option<&str>, Option<&str>); 15] = [
    (Some("completion"), Some("chat")),
    (Some("tools"), Some("tools_native")),
    (Some("vision"), Some("image_input")),
    (Some("thinking"), None),
    (Some("embedding"), None),
    (Some("insert"), None),
    (None, Some("streaming")),
    (None, Some("system_prompt")),
    (None, Some("tools_hermes")),
    (None, Some("temperature")),
    (None, Some("response_size")),
    (None, Some("response_format_json_object")),
    (None, Some("response_format_json_schema")),
    (None, Some("seed")),
    (None, Some("reasoning_effort")),
];

/// One flag for each row of `KNOWN`.
pub struct Capabilities([bool; KNOWN.len()]);

impl Capabilities {
    pub fn new(
        model: &Model,
        probe: &Probe,
        declared: &BTreeMap<String, BTreeMap<String, bool>>,
    ) -> Self {
        let chats = Some(probe.embedding != Some(true));
        let found = [
            ("completion", chats),
            ("streaming", chats),
            ("tools", probe.tools),
            ("vision", probe.vision),
            ("thinking", probe.thinking),
            ("embedding", probe.embedding),
        ];
        let found = found
            .into_iter()
            .map(|(name, has)| (name, has == Some(true)));
        // An alias has what its target has, and then its own.
        let declared = model.id.iter().chain([&model.name]).flat_map(|name| {
            let entries = declared.iter().filter(move |(key, _)| same_name(key, name));
            entries.flat_map(|(_, flags)| flags.iter().map(|(name, has)| (&**name, *has)))
        });
        let mut flags = [false; KNOWN.len()];
        for (name, has) in found.chain(declared) {
            if let Some(row) = row(name) {
                flags[row] = has;
            }
        }
        Self(flags)
    }

    pub fn for_show(&self) -> Vec<&'static str> {
        self.held().filter_map(|(name, _)| name).collect()
    }

    pub fn for_manifest(&self) -> Map<String, Value> {
        let names = self.held().filter_map(|(_, name)| name);
        names.map(|name| (name.into(), true.into())).collect()
    }

    fn held(&self) -> impl Iterator<Item = (Option<&'static str>, Option<&'static str>)> {
        KNOWN
            .into_iter()
            .zip(self.0)
            .filter_map(|(names, has)| has.then_some(names))
    }
}

pub fn check_name(name: &str) -> Result<(), String> {
    row(name).map(drop).ok_or_else(|| {
        let known: Vec<_> = KNOWN
            .iter()
            .filter_map(|(one, other)| one.or(*other))
            .collect();
        format!(
            "gateway.capabilities: {name:?} is not one of {}",
            known.join(", ")
        )
    })
}

fn row(name: &str) -> Option<usize> {
    let is_it = |known: &&str| known.eq_ignore_ascii_case(name);
    KNOWN
        .iter()
        .position(|(one, other)| one.iter().chain(other).any(is_it))
}
