//! The `check` setting: a command that runs after the last edit of a step, under the mode's rules.

use serde_json::json;

use crate::{
    agent::session_agent::Agent,
    core::{
        calls::{self, Gathered},
        chat::{Call, ToolSpec},
        context::notes,
        error::Result,
        event::{Severity, ToolStatus},
    },
    log::Writer,
    tools::{Action, Scope},
};

const EDITING_TOOLS: [&str; 2] = ["edit", "write"];
const SECONDS: u32 = 600;

/// Follows the calls of a turn.
#[derive(Default)]
pub struct Check {
    command: String,
    /// How many calls of the step are still to come, up to the last one that edits.
    calls_left: usize,
    has_edited: bool,
    /// The user is not asked again in this turn.
    was_denied: bool,
}

impl Check {
    pub fn begin_step(&mut self, command: Option<&str>, step: &[Gathered], tools: &[ToolSpec]) {
        let edits = |it: &Gathered| {
            calls::normalise(&it.call, tools).is_ok_and(|it| EDITING_TOOLS.contains(&&*it.name))
        };
        self.command = command.unwrap_or_default().trim().into();
        self.has_edited = false;
        self.calls_left = match self.command.is_empty() || self.was_denied {
            true => 0,
            false => step.iter().rposition(edits).map_or(0, |index| index + 1),
        };
    }

    /// The command, if it is due now that this call has ended.
    pub fn after_call(&mut self, tool: &str, status: ToolStatus) -> Option<&str> {
        self.has_edited |= status == ToolStatus::Ok && EDITING_TOOLS.contains(&tool);
        let is_last_edit = self.calls_left == 1;
        self.calls_left = self.calls_left.saturating_sub(1);
        (is_last_edit && self.has_edited).then_some(&self.command)
    }

    /// Tells the user how it went, and returns what is to be added to the edit's result.
    pub fn report(&mut self, log: &Writer, status: ToolStatus, output: &str) -> Result<String> {
        let command = &self.command;
        Ok(match status {
            ToolStatus::Ok => {
                log.notice(Severity::Info, format!("`{command}` passes"))?;
                notes::EDITS_PASS.into()
            }
            ToolStatus::Failed => {
                log.notice(
                    Severity::Warning,
                    format!("`{command}` fails; telling the model"),
                )?;
                notes::edits_fail(command, output)
            }
            ToolStatus::Denied | ToolStatus::Interrupted => {
                self.was_denied = true;
                String::new()
            }
        })
    }
}

pub async fn prepare(command: &str, agent: &Agent, scope: &Scope) -> Result<Action, String> {
    let mut action = prepare_command(command, agent, scope).await?;
    if let Some(approval) = &mut action.approval {
        approval.reason = format!("this is your `check` setting, and {}", approval.reason);
    }
    Ok(action)
}

/// Prepares a command of the user's like one of the model's, also where that is not offered `bash`.
pub async fn prepare_command(
    command: &str,
    agent: &Agent,
    scope: &Scope,
) -> Result<Action, String> {
    let call = Call {
        id: String::new(),
        name: "bash".into(),
        arguments: json!({"command": command, "timeout": SECONDS}).to_string(),
    };
    let scope = Scope {
        builtin: None,
        ..scope.clone()
    };
    agent.workspace().toolbox().prepare(call, &scope).await
}
