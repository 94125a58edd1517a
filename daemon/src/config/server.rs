//! Which server the settings name, and whether the key may go there.

use url::Url;

use super::Layer;
use crate::core::provider::{self, Provider};

#[derive(Clone, Default)]
pub struct ServerSettings {
    pub provider: Option<&'static Provider>,
    /// As written: what it lacks depends on the provider, which may still be unknown.
    pub base_url: Option<String>,
    /// `None` leaves it to the provider.
    pub fallback: Option<String>,
    pub api_key_env: Option<String>,
    /// The variable of a key that was configured for another server than this one.
    pub withheld_key: Option<String>,
    /// The usual URL of the provider that the key was configured with.
    key_home: Option<&'static str>,
}

/// Who set a URL.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setter {
    File,
    /// A flag or a variable: the user, for this run.
    Run,
    /// The provider's own variable, which says where that very server is.
    Host,
}

impl ServerSettings {
    pub fn names_a_server(&self) -> bool {
        self.provider.is_some() || self.base_url.is_some()
    }

    pub(super) fn apply(&mut self, layer: &Layer, setter: Setter) -> Result<(), String> {
        if let Some(name) = &layer.provider {
            self.set_provider(name)?;
            if layer.base_url.is_some() && self.provider.is_some_and(|row| row.supervised) {
                return Err(format!(
                    "the provider {name} has no URL: give it or base_url, not both"
                ));
            }
        }
        if let Some(url) = &layer.base_url {
            self.set_url(url, setter);
        }
        if layer.fallback.is_some() {
            // Only the layer that names the key may say where else it goes.
            if layer.fallback != self.fallback && layer.fallback.as_deref() != Some("") {
                self.withhold_key();
            }
            self.fallback.clone_from(&layer.fallback);
        }
        if layer.api_key_env.is_some() {
            self.api_key_env.clone_from(&layer.api_key_env);
            self.withheld_key = None;
            self.key_home = self.provider.and_then(|provider| provider.default_url);
        }
        Ok(())
    }

    fn set_provider(&mut self, name: &str) -> Result<(), String> {
        let provider = provider::named(name).ok_or_else(|| {
            let known: Vec<_> = provider::ALL.iter().map(|row| row.name).collect();
            format!("unknown provider {name:?}: use one of {}", known.join(", "))
        })?;
        let differs = self.provider.is_some_and(|old| old.name != provider.name);
        // Another kind of server is not at the old one's address.
        if provider.supervised || (differs && provider.default_url.is_some()) {
            self.base_url = None;
            self.fallback.take_if(|fallback| !fallback.is_empty());
            self.withhold_key();
        }
        self.provider = Some(provider);
        Ok(())
    }

    pub(super) fn set_url(&mut self, url: &str, setter: Setter) {
        let moves = match (self.base_url.as_deref(), setter) {
            (Some(old), _) => !same_server(old, url),
            (None, Setter::File) => true,
            // A key that was configured with no server at all follows the user.
            (None, Setter::Run) => self.key_home.is_some_and(|home| !same_server(home, url)),
            (None, Setter::Host) => false,
        };
        if moves {
            self.withhold_key();
            self.fallback.take_if(|fallback| !fallback.is_empty());
        }
        if setter != Setter::File {
            self.fallback = Some(String::new());
        }
        // Whoever names a URL means a server of their own.
        self.provider.take_if(|provider| provider.supervised);
        self.base_url = Some(url.to_owned());
    }

    fn withhold_key(&mut self) {
        self.withheld_key = self.api_key_env.take().or(self.withheld_key.take());
    }
}

fn same_server(one: &str, other: &str) -> bool {
    let origin = |url: &str| {
        let mut url = Url::parse(url).ok()?;
        if url.host_str() == Some("localhost") {
            url.set_host(Some("127.0.0.1")).ok()?;
        }
        Some(url.origin())
    };
    one == other || origin(one).is_some_and(|first| Some(first) == origin(other))
}
