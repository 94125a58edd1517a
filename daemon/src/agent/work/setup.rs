//! Which system prompt and tools a session's next request gets, and whether it may go where it would.

use std::sync::Arc;

use url::Url;

use super::Work;
use crate::core::{
    calls,
    context::{Conversation, notes},
    error::{Error, Result},
    event::{Setup, ToolStyle},
};

impl Work {
    /// The conversation with the setup that its next turn would have.
    pub async fn conversation(&self) -> Result<Conversation> {
        let (setup, _) = self.next_setup(true).await?;
        Ok(self.log().conversation().with_setup(&setup))
    }

    /// The saved setup where that will do, and any warnings from making a new one.
    pub async fn next_setup(&self, wants_tools: bool) -> Result<(Arc<Setup>, Vec<String>)> {
        self.check_destination()?;
        let saved = self.log().read(|state| state.conversation.setup().cloned());
        match saved {
            None if !wants_tools => self.new_setup(ToolStyle::Omitted).await,
            Some(saved) if !wants_tools || self.suits(saved.style) => Ok((saved, Vec::new())),
            _ => self.new_setup(self.tool_style()).await,
        }
    }

    /// A session follows the settings to another local server, but its history goes to a hosted one
    /// only if the user says so.
    pub fn check_destination(&self) -> Result<()> {
        let saved = self.log().read(|state| state.conversation.setup().cloned());
        let (server, url) = (&self.route.server, self.route.server.url());
        let stays = |setup: &Arc<Setup>| {
            Url::parse(&setup.base_url).is_ok_and(|old| old.host() == url.host())
        };
        match saved.filter(|setup| !stays(setup)) {
            Some(setup) if !server.is_loopback() && server.costs_money(&setup.model).is_some() => {
                Err(Error::Blocked(format!(
                    "this session ran on {}, but the settings now name {url}: \
                     pass --base-url with one of the two, or use /model",
                    setup.base_url
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn tool_style(&self) -> ToolStyle {
        match self.probe.tools {
            Some(false) => ToolStyle::Text,
            Some(true) | None => ToolStyle::Native,
        }
    }

    /// Today's system prompt and tools.
    pub async fn new_setup(&self, style: ToolStyle) -> Result<(Arc<Setup>, Vec<String>)> {
        let (tools, warnings) = match style {
            ToolStyle::Omitted => Default::default(),
            _ => self.workspace.toolbox.specs(&self.scope()?).await,
        };
        let built_in = match tools.is_empty() {
            true => notes::SYSTEM_WITHOUT_TOOLS,
            false => notes::SYSTEM,
        };
        let mut system = self
            .settings
            .system_prompt
            .as_deref()
            .unwrap_or(built_in)
            .to_owned();
        if style == ToolStyle::Text && !tools.is_empty() {
            system = system + "\n\n" + &calls::describe_tools(&tools);
        }
        let setup = Setup {
            profile: self.settings.profile.clone(),
            provider: self.route.server.provider().name.into(),
            base_url: self.route.server.url().to_string(),
            model: self.route.model.clone(),
            system,
            tools: tools.into(),
            style,
        };
        Ok((Arc::new(setup), warnings))
    }

    fn suits(&self, style: ToolStyle) -> bool {
        style == ToolStyle::Text || style == self.tool_style()
    }
}
