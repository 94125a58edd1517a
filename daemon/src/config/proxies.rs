//! An HTTP client for the web, which goes through the caller's proxies and never the daemon's.

use reqwest::{Client, ClientBuilder, NoProxy, Proxy};

use super::environment::Environment;
use crate::core::error::{Error, Result};

impl Environment {
    pub fn web_client(&self) -> Result<ClientBuilder> {
        let variable = |name: &str| self.get(name).or(self.get(&name.to_uppercase()));
        let mut builder = Client::builder()
            .user_agent(concat!("mm/", env!("CARGO_PKG_VERSION")))
            .no_proxy();
        for (name, proxy) in [
            ("https_proxy", variable("https_proxy").map(Proxy::https)),
            ("http_proxy", variable("http_proxy").map(Proxy::http)),
            ("all_proxy", variable("all_proxy").map(Proxy::all)),
        ] {
            let Some(proxy) = proxy else { continue };
            let proxy = proxy.map_err(|_| Error::Blocked(format!("{name} is not a URL")))?;
            builder =
                builder.proxy(proxy.no_proxy(variable("no_proxy").and_then(NoProxy::from_string)));
        }
        Ok(builder)
    }
}
