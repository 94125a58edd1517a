//! What a client can have done between turns: compact, or switch models.

use std::sync::Arc;

use super::{handle::Session, task::Stoppable};
use crate::{
    agent::compaction,
    config::Environment,
    core::{
        choice::Choice,
        error::Result,
        event::{Compacted, Event, Severity},
    },
};

/// What a switch costs.
pub struct Switch {
    pub model: String,
    pub reread_tokens: u32,
    pub window: Option<u32>,
    pub compacts: bool,
}

impl Session {
    pub async fn compact(&self, environment: &Environment, focus: String) -> Result<Compacted> {
        self.maintain(
            environment,
            Stoppable::Yes,
            async move |agent, environment| {
                compaction::compact(&agent, &environment, None, &focus).await
            },
        )
        .await
    }

    /// Applies the flags that a session is opened with, if they change anything.
    pub async fn choose(&self, environment: &Environment, flags: &Choice) -> Result<()> {
        let current = self.log().choice();
        let choice = current.overridden(flags);
        match self.log().last_setup() {
            _ if choice == current => Ok(()),
            Some(_) => self.switch(environment, flags, false).await.map(drop),
            None => {
                self.write(|log| log.append_to(0, Event::Chose(choice)).map(drop))
                    .await
            }
        }
    }

    pub async fn switch(
        &self,
        environment: &Environment,
        flags: &Choice,
        dry_run: bool,
    ) -> Result<Switch> {
        let workspace = self.workspace();
        let choice = self.log().choice().overridden(flags);
        let settings = Arc::new(workspace.settings_with(environment, &choice)?);
        let model = workspace.chosen_model(&settings).await?;
        let (setup, warnings) = workspace.new_setup(&model, model.tool_style()).await?;

        let conversation = self.log().conversation();
        let unchanged = conversation.setup() == Some(&setup);
        let tokens = conversation.with_setup(&setup).tokens();
        let too_small = model
            .budget()
            .filter(|budget| settings.compaction && tokens > budget.limit());
        let switch = Switch {
            model: model.name().into(),
            reread_tokens: if unchanged { 0 } else { tokens },
            window: model.window(),
            compacts: too_small.is_some(),
        };
        if dry_run {
            return Ok(switch);
        }
        self.maintain(
            environment,
            Stoppable::Yes,
            async move |agent, environment| {
                let log = agent.log();
                // The old model still has the history cached, and room for it.
                if too_small.is_some()
                    && let Err(error) =
                        compaction::compact(&agent, &environment, too_small, "").await
                {
                    log.notice(Severity::Warning, error.to_string())?;
                }
                if !(unchanged && log.choice() == choice) {
                    log.append(Event::Chose(choice))?;
                    log.append(Event::Configured(setup))?;
                }
                agent.announce(&model);
                for warning in warnings {
                    log.notice(Severity::Warning, warning)?;
                }
                Ok(switch)
            },
        )
        .await
    }
}
