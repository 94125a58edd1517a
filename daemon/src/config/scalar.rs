//! Single values as people type them, with errors that show a right one.

use std::{fmt, time::Duration};

use serde::{
    Deserializer,
    de::{self, Unexpected, Visitor},
};

use crate::core::think::{Effort, Think};

pub fn duration<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    value.deserialize_any(Word {
        expected: "a duration with its unit, such as 30s or 5m",
        parse: |word| humantime::parse_duration(word).ok(),
    })
}

pub fn tokens<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u32>, D::Error> {
    value.deserialize_any(Word {
        expected: "a number of tokens, such as 32768",
        parse: |word| word.parse().ok(),
    })
}

pub fn bytes<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u64>, D::Error> {
    value.deserialize_any(Word {
        expected: "a size with its unit, such as 500MB or 10GiB",
        parse: |word| {
            let has_unit = word == "0" || word.ends_with(char::is_alphabetic);
            let size = word.parse::<bytesize::ByteSize>().ok();
            size.filter(|_| has_unit).map(|size| size.0)
        },
    })
}

pub fn switch<'de, D: Deserializer<'de>>(value: D) -> Result<Option<bool>, D::Error> {
    value.deserialize_any(Word {
        expected: "true or false",
        parse: truth,
    })
}

pub fn think<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Think>, D::Error> {
    value.deserialize_any(Word {
        expected: "true or false, or the level low, medium or high",
        parse: |word| {
            let mut levels = Effort::ALL.into_iter();
            Think::of(
                truth(word),
                levels.find(|it| it.name().eq_ignore_ascii_case(word)),
            )
        },
    })
}

fn truth(word: &str) -> Option<bool> {
    match &*word.to_ascii_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// A visitor, since only an error raised inside one gets its key and line.
struct Word<T> {
    expected: &'static str,
    parse: fn(&str) -> Option<T>,
}

impl<T> Visitor<'_> for Word<T> {
    type Value = Option<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Self::Value, E> {
        let value = (self.parse)(word).map(Some);
        value.ok_or_else(|| E::invalid_value(Unexpected::Str(word), &self))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}
