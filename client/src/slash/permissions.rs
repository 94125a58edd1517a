//! `/permissions`.

use anyhow::{Result, bail};

use crate::session::{SessionHandle, rules};

const USAGE: &str = "/permissions revoke takes a number, a rule or `all`.";

pub async fn run(session: &SessionHandle, words: &str) -> Result<String> {
    match words.split_once(char::is_whitespace) {
        Some(("revoke", rule)) => {
            return Ok(rules::revoked(&session.revoke(&[rule.into()]).await?));
        }
        None if words.is_empty() => {}
        _ => bail!(USAGE),
    }
    let listed = session.rules().await?;
    let lines = rules::rows(&listed)
        .map(|[number, holds, rule]| format!("{number:>2}  {holds:8}  {rule}\n"));
    Ok(match listed.is_empty() {
        true => "No rule lets a call run without asking.".into(),
        false => String::from_iter(lines) + USAGE,
    })
}
