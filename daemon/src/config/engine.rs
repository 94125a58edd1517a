//! The `engine` section: how mmd gets and runs its own llama-server.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::scalar;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Engine {
    /// The llama-server to run. Otherwise one on the PATH, or the one that `mm setup` downloads.
    pub command: Option<String>,
    /// More arguments for it. They win over mm's own.
    pub args: Vec<String>,
    /// How long it may sit unused before it stops, such as 15m.
    #[serde(deserialize_with = "idle")]
    #[schemars(with = "Option<String>")]
    pub idle: Duration,
    /// The most disk that saved caches may take, such as 10GiB.
    #[serde(deserialize_with = "cache_size")]
    #[schemars(with = "Option<String>")]
    pub cache_size: u64,
    /// How much main memory the model may take, such as 12GiB. By default about three quarters.
    #[serde(deserialize_with = "scalar::bytes")]
    #[schemars(with = "Option<String>")]
    pub memory: Option<u64>,
    /// A URL that serves llama.cpp's release archives as TAG/FILE, in place of GitHub.
    pub mirror: Option<String>,
    /// The SHA-256 of the mirror's archive, if that is your own build and not the official one.
    pub sha256: Option<String>,
}

const IDLE: Duration = Duration::from_secs(15 * 60);
const CACHE_SIZE: u64 = 10 << 30;

impl Default for Engine {
    fn default() -> Self {
        Self {
            command: None,
            args: Vec::new(),
            idle: IDLE,
            cache_size: CACHE_SIZE,
            memory: None,
            mirror: None,
            sha256: None,
        }
    }
}

impl Engine {
    pub(super) fn check(&self) -> Result<(), String> {
        let is_web = |url: url::Url| matches!(url.scheme(), "http" | "https");
        if !(self.mirror.as_deref()).is_none_or(|mirror| mirror.parse().is_ok_and(is_web)) {
            return Err("engine.mirror is a URL that starts with https:// or http://".into());
        }
        match &self.sha256 {
            Some(_) if self.mirror.is_none() => Err("engine.sha256 needs engine.mirror".into()),
            Some(sum) if sum.len() != 64 || !sum.bytes().all(|it| it.is_ascii_hexdigit()) => {
                Err("engine.sha256 is 64 hexadecimal digits".into())
            }
            _ => Ok(()),
        }
    }
}

fn idle<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    Ok(scalar::duration(value)?.unwrap_or(IDLE))
}

fn cache_size<'de, D: serde::Deserializer<'de>>(value: D) -> Result<u64, D::Error> {
    Ok(scalar::bytes(value)?.unwrap_or(CACHE_SIZE))
}
