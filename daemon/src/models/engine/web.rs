//! The HTTP client for downloads. Unlike a model server's, it follows redirects.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, redirect::Policy};
use url::Url;

use super::model_files::off_runtime;
use crate::models::http::{cause, install_crypto};
use crate::{
    config::Environment,
    core::error::{Error, Result},
};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

pub struct Web {
    client: Client,
    /// Follows no redirect, for headers that only the first answer has.
    direct: Client,
    token: Option<String>,
}

impl Web {
    /// Uses the caller's proxies. The token is not sent on when a redirect leads to another host.
    pub async fn new(environment: &Environment, token: Option<String>) -> Result<Self> {
        let environment = environment.clone();
        let client = move |redirects| {
            let builder = (environment.web_client()?)
                .connect_timeout(CONNECT_LIMIT)
                .read_timeout(SILENCE_LIMIT)
                .redirect(redirects);
            builder.build().map_err(|it| Error::Blocked(cause(&it)))
        };
        install_crypto();
        // Building a client reads the system's certificates.
        off_runtime(move || {
            Ok(Self {
                client: client(Policy::default())?,
                direct: client(Policy::none())?,
                token,
            })
        })
        .await
    }

    pub fn get(&self, url: &Url) -> RequestBuilder {
        self.signed(self.client.get(url.clone()))
    }

    pub fn head(&self, url: &Url) -> RequestBuilder {
        self.signed(self.direct.head(url.clone()))
    }

    fn signed(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }
}

/// `base` with more segments, each of which is escaped.
pub fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// All that messages say of a URL, since the rest may hold a password.
pub fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default()
}
