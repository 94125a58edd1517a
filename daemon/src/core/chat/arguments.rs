//! A call's arguments as the model wrote them, and the names that other agents give them.
//!
//! Values stay JSON text, since parsing would respell `1.10` and round a long integer.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// Names that mean the same for any tool, as [`folded`] leaves them.
const OTHER_NAMES: [(&str, &str); 7] = [
    ("command", "cmd script"),
    (
        "path",
        "file filepath filename absolutepath targetfile dir directory",
    ),
    ("content", "contents text filetext"),
    ("old", "oldstring oldstr oldtext search find"),
    ("new", "newstring newstr newtext replace replacement"),
    ("all", "replaceall"),
    ("pattern", "query regex"),
];

/// The members of a JSON object in their order, repeated names too.
#[derive(Default)]
pub struct Arguments(pub Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Arguments {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl Arguments {
    pub fn to_json(&self) -> String {
        let mut json = Vec::new();
        let members = self.0.iter().map(|(name, value)| (name, value));
        let written = serde_json::Serializer::new(&mut json).collect_map(members);
        written.expect("the names are strings");
        String::from_utf8(json).expect("JSON is UTF-8")
    }
}

/// What a call is about, going by its arguments' names alone.
pub fn subject(json: &str) -> Option<String> {
    let Arguments(given) = serde_json::from_str(json).ok()?;
    let named = |name| given.iter().find(|(written, _)| means(written, name));
    let (_, value) = ["command", "pattern", "path"].into_iter().find_map(named)?;
    string(value)
}

pub fn string(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).ok()
}

pub fn quoted(text: &str) -> Box<RawValue> {
    serde_json::value::to_raw_value(text).expect("any string is JSON")
}

pub fn is_number(value: &RawValue) -> bool {
    (value.get()).starts_with(|c: char| c == '-' || c.is_ascii_digit())
}

/// Whether it is a number written without a fraction or an exponent.
pub fn is_integer(value: &RawValue) -> bool {
    is_number(value) && !value.get().contains(['.', 'e', 'E'])
}

/// Whether `written` is this argument's name, here or in another agent.
pub fn means(written: &str, name: &str) -> bool {
    let others = OTHER_NAMES.iter().find(|(usual, _)| *usual == name);
    folded(written) == folded(name) || others.is_some_and(|(_, others)| is_among(written, others))
}

/// `names` are folded, with spaces between them.
pub fn is_among(written: &str, names: &str) -> bool {
    let written = folded(written);
    names.split_whitespace().any(|name| name == written)
}

/// `old_string`, `oldString` and `Old-String` are one name.
pub fn folded(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_lowercase()
}
