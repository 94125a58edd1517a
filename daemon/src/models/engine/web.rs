//! HTTP clients for downloads. Unlike a model server's, they use proxies and may follow redirects.

use std::time::Duration;

use reqwest::{Client, redirect::Policy};
use url::Url;

use super::model_files::off_runtime;
use crate::{
    config::Environment,
    core::error::{Error, Result},
    models::http::{cause, install_crypto},
};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);

/// Uses the caller's proxies. A token is not sent on when a redirect leads to another host.
pub async fn client(environment: &Environment, redirects: Policy) -> Result<Client> {
    let builder = (environment.web_client()?)
        .connect_timeout(CONNECT_LIMIT)
        .read_timeout(SILENCE_LIMIT)
        .redirect(redirects);
    install_crypto();
    // Building a client reads the system's certificates.
    off_runtime(move || builder.build().map_err(|it| Error::Blocked(cause(&it)))).await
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
