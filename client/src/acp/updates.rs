//! Turns a session's log into the updates that an editor draws.

use std::{collections::HashMap, path::PathBuf};

use agent_client_protocol::v1::schema::{
    self as acp, SessionUpdate, ToolCallStatus, ToolCallUpdateFields,
};
use mm_proto::v1::{
    Action, AnswerEnd, CustomCommand, Event, RewoundPart, Session, ToolStatus, event::Kind,
};

use super::{
    tool_call::{self, update},
    writing::Writing,
};
use crate::{
    approval::Approval,
    export::{fenced, quoted},
    item::{Item, extend_output},
    render::{changes, mode, rewind, safe, undo},
    slash::COMMANDS,
};

#[derive(Default)]
pub struct EditorUpdates {
    /// The calls that have been announced and have not finished, by the model's id.
    calls: HashMap<String, AnnouncedCall>,
    writing: Writing,
    /// The editor's ids for the latest answer's calls, which it saw being written.
    written: HashMap<String, acp::ToolCallId>,
    last_event: u64,
    directory: PathBuf,
    title: String,
    usage: (u32, u32),
}

struct AnnouncedCall {
    id: acp::ToolCallId,
    output: String,
}

impl EditorUpdates {
    pub fn new(session: &Session) -> Self {
        Self {
            directory: session.directory.clone().into(),
            ..Self::default()
        }
    }

    pub fn of(&mut self, item: &Item) -> Vec<SessionUpdate> {
        let mut updates = Vec::new();
        match item {
            Item::Event(event) => self.event(event, &mut updates),
            Item::Delta(delta) => {
                if !delta.reasoning.is_empty() {
                    updates.push(SessionUpdate::AgentThoughtChunk(chunk(&delta.reasoning)));
                }
                if !delta.text.is_empty() {
                    updates.push(message(&delta.text));
                }
            }
            Item::CallDelta(delta) => updates.push(self.writing.push(delta, self.last_event)),
            Item::ToolOutput(output) => {
                if let Some(call) = self.calls.get_mut(&output.call_id) {
                    extend_output(&mut call.output, &output.text);
                    let fields =
                        ToolCallUpdateFields::new().content(vec![fenced("", &call.output).into()]);
                    updates.push(update(call.id.clone(), fields));
                }
            }
            Item::Session(session) => self.session(session, &mut updates),
            Item::Disconnected => _ = self.writing.finish(&[], &mut updates),
        }
        updates
    }

    /// The editor must have had the update for the approval's event.
    pub fn permission_request(
        &self,
        session: acp::SessionId,
        approval: &Approval,
    ) -> acp::RequestPermissionRequest {
        use acp::{PermissionOption, PermissionOptionKind::*};
        let action = approval.asked.action.clone().unwrap_or_default();
        let mut call = tool_call::describe(self.calls[&action.call_id].id.clone(), &action);
        if !approval.asked.reason.is_empty() {
            let reason = safe::visible(&approval.asked.reason);
            call.content
                .push(format!("Needs approval: {reason}").into());
        }
        let mut options = vec![PermissionOption::new("once", "Allow once", AllowOnce)];
        let lasting = [
            ("always", approval.always()),
            ("session", approval.for_session()),
        ];
        for (id, label) in lasting {
            if let Some(mut label) = label {
                label[..1].make_ascii_uppercase();
                options.push(PermissionOption::new(id, label, AllowAlways));
            }
        }
        options.push(PermissionOption::new("deny", "Deny", RejectOnce));
        acp::RequestPermissionRequest::new(session, call.into(), options)
    }

    fn event(&mut self, event: &Event, updates: &mut Vec<SessionUpdate>) {
        self.last_event = event.number;
        let Some(kind) = &event.kind else { return };
        if let Kind::Answer(answer) = kind {
            let made = (answer.end() != AnswerEnd::Discarded).then_some(&answer.calls[..]);
            let pairs = self.writing.finish(made.unwrap_or_default(), updates);
            self.written = HashMap::from_iter(pairs);
        }
        let mut announce = |action: &Option<Action>| {
            let action = action.clone().unwrap_or_default();
            let call = self.calls.entry(action.call_id.clone()).or_insert_with(|| {
                // Models use the same ids again, but editors need one for each call of a session.
                let fresh = acp::ToolCallId::new(format!("call-{}", event.number));
                let written = self.written.remove(&action.call_id);
                let id = written.clone().unwrap_or(fresh);
                let (call, output) = (tool_call::describe(id.clone(), &action), String::new());
                updates.push(match written {
                    Some(_) => SessionUpdate::ToolCallUpdate(call.into()),
                    None => SessionUpdate::ToolCall(call),
                });
                AnnouncedCall { id, output }
            });
            (call.id.clone(), action)
        };
        let next = match kind {
            Kind::Asked(it) => {
                let text = it.question.as_ref().map_or("", |question| &question.text);
                SessionUpdate::UserMessageChunk(chunk(text))
            }
            Kind::Answer(it) if it.end() == AnswerEnd::Discarded => {
                aside("That answer broke off and was discarded.")
            }
            Kind::ApprovalAsked(it) => {
                announce(&it.action);
                return;
            }
            Kind::ToolStarted(it) => {
                let fields = ToolCallUpdateFields::new().status(ToolCallStatus::InProgress);
                update(announce(&it.action).0, fields)
            }
            Kind::ToolFinished(it) => {
                let (id, action) = announce(&it.action);
                self.calls.remove(&action.call_id);
                let described = tool_call::describe(id.clone(), &action);
                let mut content = described.content;
                let status = match it.status() {
                    ToolStatus::Ok => ToolCallStatus::Completed,
                    _ => ToolCallStatus::Failed,
                };
                if content.is_empty() || it.status() != ToolStatus::Ok {
                    content = vec![fenced("", &it.output).into()];
                }
                content.extend(tool_call::changes(&action, &self.directory));
                let fields = ToolCallUpdateFields::new().status(status).content(content);
                update(id, fields.locations(described.locations))
            }
            Kind::TurnEnded(it) if !it.message.is_empty() => aside(&it.message),
            Kind::ModeChanged(it) => aside(&mode::changed(it)),
            Kind::Notice(it) => aside(&it.text),
            Kind::Compacted(it) if !it.background => aside(&format!(
                "Compacted from {} to {} tokens.",
                it.tokens_before, it.tokens_after
            )),
            Kind::CommandRan(it) => {
                let transcript = fenced("console", &format!("$ {}\n{}", it.command, it.output));
                SessionUpdate::UserMessageChunk(chunk(&transcript))
            }
            Kind::Undone(it) | Kind::Redone(it) => aside(&undo::text(it)),
            Kind::Rewound(it) if it.part() != RewoundPart::Subtask => aside(&rewind::rewound(it)),
            Kind::Checked(it) => aside(&rewind::checked(it)),
            _ => return,
        };
        updates.push(next);
    }

    fn session(&mut self, session: &Session, updates: &mut Vec<SessionUpdate>) {
        if session.title != self.title {
            self.title.clone_from(&session.title);
            let info = acp::SessionInfoUpdate::new().title(session.title.clone());
            updates.push(SessionUpdate::SessionInfoUpdate(info));
        }
        let usage = (session.context_tokens, session.window);
        if session.window > 0 && usage != self.usage {
            self.usage = usage;
            let usage = acp::UsageUpdate::new(usage.0.into(), usage.1.into());
            updates.push(SessionUpdate::UsageUpdate(usage));
        }
    }
}

/// The slash commands that the editor offers.
pub fn commands(custom: &[CustomCommand]) -> SessionUpdate {
    let command = |name: &str, summary: &str, hint: &str| {
        let input =
            acp::AvailableCommandInput::Unstructured(acp::UnstructuredCommandInput::new(hint));
        acp::AvailableCommand::new(name, summary).input((!hint.is_empty()).then_some(input))
    };
    let built_in = COMMANDS.iter().filter(|it| it.in_editor().is_some());
    let mut all = Vec::from_iter(built_in.map(|it| command(it.name, it.summary, it.argument)));
    for it in custom {
        all.push(command(&it.name, &it.description, "arguments"));
    }
    SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(all))
}

/// The files that a turn changed, if `item` is the end of one that did.
pub fn changed_files(item: &Item) -> Option<SessionUpdate> {
    let (_, Kind::TurnEnded(ended)) = item.event()? else {
        return None;
    };
    let list = fenced("", &changes::text(ended.changes.as_ref()?));
    Some(message(&format!("\n\n{list}\n")))
}

pub fn message(text: &str) -> SessionUpdate {
    SessionUpdate::AgentMessageChunk(chunk(text))
}

/// Words of mm's own, set apart from the model's.
pub fn aside(text: &str) -> SessionUpdate {
    message(&format!("\n\n{}\n\n", quoted(text)))
}

fn chunk(text: &str) -> acp::ContentChunk {
    acp::ContentChunk::new(text.into())
}
