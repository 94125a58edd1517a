//! What a model is said to be able to do: what the probe found, changed by what the user declares.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::names::{Model, same_name};
use crate::models::Probe;

/// A capability's name in `/api/show` and in the manifest. The user may declare it by either.
type Names = (Option<&'static str>, Option<&'static str>);

const KNOWN: [Names; 15] = [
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

/// The rows of `KNOWN` that a model has.
pub struct Capabilities(Vec<Names>);

impl Capabilities {
    pub fn new(
        model: &Model,
        probe: &Probe,
        declared: &BTreeMap<String, BTreeMap<String, bool>>,
    ) -> Self {
        let chats = probe.embedding != Some(true);
        let found = [
            ("completion", chats),
            ("streaming", chats),
            ("tools", probe.tools == Some(true)),
            ("vision", probe.vision == Some(true)),
            ("thinking", probe.thinking == Some(true)),
            ("embedding", !chats),
        ];
        // An alias has what its target has, and then its own.
        let declared = model.id.iter().chain([&model.name]).flat_map(|name| {
            let entries = declared.iter().filter(move |(key, _)| same_name(key, name));
            entries.flat_map(|(_, flags)| flags.iter().map(|(name, has)| (&**name, *has)))
        });
        let claims: Vec<_> = found.into_iter().chain(declared).collect();
        let has = |names: &Names| {
            let last = claims.iter().rfind(|(name, _)| is_among(name, names));
            last.is_some_and(|&(_, has)| has)
        };
        Self(KNOWN.into_iter().filter(has).collect())
    }

    pub fn for_show(&self) -> Vec<&'static str> {
        self.0.iter().filter_map(|&(name, _)| name).collect()
    }

    pub fn for_manifest(&self) -> Map<String, Value> {
        let names = self.0.iter().filter_map(|&(_, name)| name);
        names.map(|name| (name.into(), true.into())).collect()
    }
}

pub fn check_name(name: &str) -> Result<(), String> {
    if KNOWN.iter().any(|names| is_among(name, names)) {
        return Ok(());
    }
    let known = KNOWN.iter().filter_map(|(one, other)| one.or(*other));
    let known = known.collect::<Vec<_>>().join(", ");
    Err(format!(
        "gateway.capabilities: {name:?} is not one of {known}"
    ))
}

fn is_among(name: &str, (one, other): &Names) -> bool {
    (one.iter().chain(other)).any(|known| known.eq_ignore_ascii_case(name))
}
