//! Which system prompt and tools a session's next request gets.

use std::sync::Arc;

use super::workspace::Workspace;
use crate::{
    core::{
        calls,
        context::{Conversation, notes},
        error::Result,
        event::{Setup, ToolStyle},
    },
    models::Model,
};

impl Workspace {
    /// The conversation with the setup that its next turn would have.
    pub async fn next_conversation(&self, model: &Model) -> Result<Conversation> {
        let (setup, _) = self.next_setup(model, true).await?;
        Ok(self.log().conversation().with_setup(&setup))
    }

    /// The saved setup where that will do, and any warnings from making a new one.
    pub(super) async fn next_setup(
        &self,
        model: &Model,
        wants_tools: bool,
    ) -> Result<(Arc<Setup>, Vec<String>)> {
        let suits = |style| style == ToolStyle::Text || style == model.tool_style();
        match self.log().setup() {
            None if !wants_tools => self.new_setup(model, ToolStyle::Omitted).await,
            Some(saved) if !wants_tools || suits(saved.style) => Ok((saved, Vec::new())),
            _ => self.new_setup(model, model.tool_style()).await,
        }
    }

    /// Today's system prompt and tools.
    pub async fn new_setup(
        &self,
        model: &Model,
        style: ToolStyle,
    ) -> Result<(Arc<Setup>, Vec<String>)> {
        let (tools, warnings) = match style {
            ToolStyle::Omitted => Default::default(),
            _ => self.toolbox().specs(&self.scope_of(model)?).await,
        };
        let built_in = match tools.is_empty() {
            true => notes::SYSTEM_WITHOUT_TOOLS,
            false => notes::SYSTEM,
        };
        let mut system = model
            .settings()
            .system_prompt
            .as_deref()
            .unwrap_or(built_in)
            .to_owned();
        system += &self
            .toolbox()
            .mcp_instructions(&tools, &self.scope_of(model)?);
        if style == ToolStyle::Text && !tools.is_empty() {
            system = system + "\n\n" + &calls::describe_tools(&tools);
        }
        let setup = Setup {
            profile: model.settings().profile.clone(),
            provider: model.server().provider().name.into(),
            base_url: model.server().url().to_string(),
            model: model.name().into(),
            system,
            tools: tools.into(),
            style,
        };
        Ok((Arc::new(setup), warnings))
    }
}
