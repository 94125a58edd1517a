//! The `task` tool. Its output opens a sub-task, which the turn then carries out.

use anyhow::ensure;
use serde::Deserialize;

use super::{
    descriptor::Descriptor,
    parameter::{Kind::*, Role::*},
};
use crate::{
    core::context::notes,
    tools::{Action, CallContext, Matching},
};

pub const TASK: &str = "task";

pub const TOOL: Descriptor = Descriptor {
    name: TASK,
    other_names: "agent subagent subtask",
    description: "Do a sub-task that takes many steps, and keep only its result.",
    parameters: &[Required.of("prompt", Text, "task instructions")],
    rules: Matching::Name,
    prepare,
};

#[derive(Deserialize)]
struct Arguments {
    prompt: String,
}

fn prepare(arguments: &str, _: &CallContext) -> anyhow::Result<Action> {
    let Arguments { prompt } = TOOL.bind(arguments)?;
    ensure!(!prompt.trim().is_empty(), "The prompt is empty.");
    let open = |_: &CallContext| Ok(notes::SUBTASK.to_owned().into());
    Ok(Action::reading(prompt, None, None, open))
}
