//! `read` of a URL: fetches the page, and saves its text as a file for `read` to page through.

mod extract;
mod fetch;
mod saved;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use url::Url;

use crate::tools::{Action, CallContext, Output, policy};

const MAX_URL_BYTES: usize = 8 << 10;

/// Reading from the first line fetches the page, and later lines come from that same copy. `show`
/// gives the lines that the call asked for.
pub fn prepare(
    url: &str,
    first_line: usize,
    context: &CallContext,
    show: impl FnOnce(PathBuf, &CallContext) -> anyhow::Result<Output> + Send + Sync + 'static,
) -> anyhow::Result<Action> {
    ensure!(url.len() <= MAX_URL_BYTES, "The URL is over 8 KiB.");
    let mut url = Url::parse(url).with_context(|| format!("{url} is not a URL"))?;
    url.set_fragment(None);
    fetch::check(&url).context("Cannot read that URL")?;
    let file = saved::file_of(&url, context);
    if first_line > 1 && file.is_file() {
        let name = url.to_string();
        return Ok(Action::reading(name.clone(), None, None, move |context| {
            show(file, context).with_context(|| format!("Cannot read {name}"))
        }));
    }
    let approval = policy::for_page(&url, "it reads a page from the web", &context.scope);
    let mut action = Action::new(url.to_string(), approval, |context, _| {
        Box::pin(async move {
            let failure = format!("Cannot read {url}");
            let body = fetch::get(url, context).await.context(failure.clone())?;
            let show = move |context: &CallContext| {
                saved::write(&file, &extract::content(body)?)?;
                show(file, context)
            };
            context.clone().blocking(show).await.context(failure)
        })
    });
    action.may_write = false;
    Ok(action)
}
