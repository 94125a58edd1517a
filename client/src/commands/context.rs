//! What the commands that talk to the daemon share.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::{
    args::{Args, Target},
    daemon::Daemon,
    exit::UsageError,
    output,
    session::{SessionHandle, open::name_from_flags},
};

pub struct Context {
    pub daemon: Daemon,
    pub json: bool,
}

impl Context {
    pub async fn connect(args: &Args) -> Result<Self> {
        let (daemon, json) = (Daemon::connect(args).await?, args.json);
        Ok(Self { daemon, json })
    }

    /// The session that the argument or a flag names.
    pub async fn session(&self, target: Target) -> Result<SessionHandle> {
        match (target.name, name_from_flags(&self.daemon).await?) {
            (Some(name), None) | (None, Some(name)) => Ok(SessionHandle::new(&self.daemon, &name)),
            (Some(name), Some(_)) => bail!(UsageError(format!(
                "`{name}` names a session, and so does a flag; give only one of them"
            ))),
            (None, None) => bail!(UsageError(
                "name a session, or pass -c for the latest one of this directory".into()
            )),
        }
    }

    /// Says what was done, to a script or to a person.
    pub fn report(&self, document: &Value, text: &str) -> Result<()> {
        match self.json {
            true => output::json(document),
            false => output::line(text),
        }
    }
}
