//! Gets a page within bounds of size and time, and asks before a redirect leaves its host.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use mime::Mime;
use reqwest::{
    Client, Response,
    header::{ACCEPT, CONTENT_TYPE, LOCATION},
    redirect::Policy,
};
use tokio::{task::block_in_place, time::timeout};
use url::Url;

use crate::tools::{CallContext, permissions::rule::host_of, policy};

const MAX_BYTES: usize = 5 << 20;
const MAX_REDIRECTS: u32 = 10;
/// For each request, so that the wait for an approval does not count.
const TIME_LIMIT: Duration = Duration::from_secs(30);

enum Fetched {
    Body(Body),
    Redirect(Url),
}

pub struct Body {
    /// Where it was found.
    pub url: Url,
    pub kind: Option<Mime>,
    pub bytes: Vec<u8>,
}

pub fn check(url: &Url) -> anyhow::Result<()> {
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "only http and https can be read"
    );
    // Such a name would also make an approval look as if it were for another host.
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "it holds a user name or a password"
    );
    Ok(())
}

pub async fn get(mut url: Url, context: &CallContext) -> anyhow::Result<Body> {
    let builder = context
        .scope
        .environment
        .web_client()?
        .redirect(Policy::none());
    // Building a client reads the system's certificates.
    let client = block_in_place(|| builder.build())?;
    for _ in 0..=MAX_REDIRECTS {
        let fetched = timeout(TIME_LIMIT, request(&client, &url)).await;
        let next =
            match fetched.map_err(|_| anyhow!("it took over {} s", TIME_LIMIT.as_secs()))?? {
                Fetched::Body(body) => return Ok(body),
                Fetched::Redirect(next) => next,
            };
        check(&next).context("it redirects to a URL that is refused")?;
        let reason = format!("it redirects to another host: {next}");
        if host_of(&next) != host_of(&url)
            && let Some(approval) = policy::for_page(&next, &reason, &context.scope)
            && let Some(objection) = context.ask(approval.reason, approval.rules).await
        {
            bail!("it redirects to {next}, which was denied. {objection}");
        }
        url = next;
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

async fn request(client: &Client, url: &Url) -> anyhow::Result<Fetched> {
    let request = client.get(url.clone());
    let request = request.header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8");
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    if let Some(location) = response
        .headers()
        .get(LOCATION)
        .filter(|_| status.is_redirection())
    {
        let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
        return Ok(Fetched::Redirect(
            next.context("it redirects to something that is no URL")?,
        ));
    }
    ensure!(status.is_success(), "the server answered {status}");
    Ok(Fetched::Body(body(response).await?))
}

async fn body(mut response: Response) -> anyhow::Result<Body> {
    let kind = response.headers().get(CONTENT_TYPE);
    let kind = kind.and_then(|kind| kind.to_str().ok()?.parse().ok());
    let mut bytes = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(reqwest::Error::without_url)?
    {
        ensure!(bytes.len() + chunk.len() <= MAX_BYTES, "it is over 5 MiB");
        bytes.extend_from_slice(&chunk);
    }
    let url = response.url().clone();
    Ok(Body { url, kind, bytes })
}
