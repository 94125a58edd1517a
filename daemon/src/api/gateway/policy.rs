//! The gateway's settings, checked.

use std::{net::SocketAddr, sync::Arc};

use url::Url;

use super::translate::capabilities;
use crate::config::Settings;

/// The Ollama whose replies the gateway's are compared with. Clients refuse old versions.
const OLLAMA_VERSION: &str = "0.24.0";

pub struct Policy {
    pub settings: Arc<Settings>,
    /// What clients must send.
    pub key: Option<String>,
    pub public_url: Option<Url>,
}

/// The address that a listener is bound to.
#[derive(Clone)]
pub struct Binding {
    /// The `listen` setting that it was opened for.
    pub written: String,
    pub address: SocketAddr,
}

impl Policy {
    pub fn new(settings: Settings) -> Result<Self, String> {
        if let Some(fault) = &settings.gateway.fault {
            return Err(fault.clone());
        }
        let mut policy = Self {
            settings: Arc::new(settings),
            key: None,
            public_url: None,
        };
        if policy.listen().is_some() {
            policy.check()?;
        }
        Ok(policy)
    }

    fn check(&mut self) -> Result<(), String> {
        let gateway = &self.settings.gateway;
        if let Some(variable) = &gateway.api_key_env {
            let key = self.settings.environment.get(variable).map(str::trim);
            // The name is not quoted, in case it is the key itself.
            let key = key.filter(|key| !key.is_empty()).ok_or(
                "the variable that gateway.api_key_env names is not set for mmd: \
                 export it, then restart the daemon",
            )?;
            self.key = Some(key.to_owned());
        }
        if let Some(written) = &gateway.public_url {
            let url = plain_url(written).ok_or(
                "gateway.public_url must be an http(s) URL with no user, query or fragment",
            )?;
            self.public_url = Some(url);
        }
        let parts: Vec<_> = self.version().split('.').map(str::parse::<u32>).collect();
        if !matches!(parts[..], [Ok(_), Ok(_), Ok(_)]) {
            return Err(format!("gateway.version must look like {OLLAMA_VERSION}"));
        }
        let mut declared = gateway.capabilities.values().flat_map(|it| it.keys());
        declared.try_for_each(|name| capabilities::check_name(name))
    }

    pub fn listen(&self) -> Option<&str> {
        let written = self.settings.gateway.listen.as_deref()?.trim();
        (!written.is_empty()).then_some(written)
    }

    pub fn version(&self) -> &str {
        let written = self.settings.gateway.version.as_deref();
        written.unwrap_or(OLLAMA_VERSION)
    }

    pub fn may_serve(&self, address: SocketAddr) -> Result<(), String> {
        if self.key.is_some() || address.ip().is_loopback() {
            return Ok(());
        }
        Err(format!(
            "other machines can reach {address}, so it needs gateway.api_key_env"
        ))
    }
}

/// A URL that may stand in the manifest.
pub fn plain_url(written: &str) -> Option<Url> {
    let url = Url::parse(written).ok()?;
    let is_plain = matches!(url.scheme(), "http" | "https") && !written.contains(['@', '?', '#']);
    is_plain.then_some(url)
}
