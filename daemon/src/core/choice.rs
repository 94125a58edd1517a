//! What the user picks for a session: a model and a mode.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::provider;

/// The flags that pick a model. A session remembers them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// An empty name means no profile, not even the default one.
    pub profile: Option<String>,
    pub provider: Option<String>,
    pub base_url: Option<String>,
    pub model: Option<String>,
}

impl Choice {
    /// A profile starts afresh, and another provider leaves the old one's URL and model behind.
    pub fn overridden(&self, flags: &Self) -> Self {
        let differs = |flag: &Option<_>, old| flag.is_some() && flag != old;
        let mut choice = self.clone();
        if differs(&flags.profile, &self.profile) {
            choice = Self::default();
        } else if differs(&flags.provider, &self.provider)
            && (self.provider.is_some() || (self.base_url.is_some() && flags.names_engine()))
        {
            (choice.base_url, choice.model) = (None, None);
        } else if self.names_engine() && flags.base_url.is_some() {
            (choice.provider, choice.model) = (None, None);
        }
        Self {
            profile: flags.profile.clone().or(choice.profile),
            provider: flags.provider.clone().or(choice.provider),
            base_url: flags.base_url.clone().or(choice.base_url),
            model: flags.model.clone().or(choice.model),
        }
    }

    /// The built-in engine has no URL.
    fn names_engine(&self) -> bool {
        self.provider
            .as_deref()
            .and_then(provider::named)
            .is_some_and(|row| row.supervised)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Reading only. Nothing may change, whatever the rules say.
    Plan,
    /// Reading and searching inside the project.
    #[default]
    Ask,
    /// Also edits inside the project, and commands in a sandbox.
    Auto,
    /// Everything.
    Full,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Ask => "ask",
            Self::Auto => "auto",
            Self::Full => "full",
        }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut modes = [Self::Plan, Self::Ask, Self::Auto, Self::Full].into_iter();
        let mode = modes.find(|mode| mode.name().eq_ignore_ascii_case(text.trim()));
        mode.ok_or_else(|| format!("unknown mode {text:?}: use ask, auto, full or plan"))
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(de::Error::custom)
    }
}
