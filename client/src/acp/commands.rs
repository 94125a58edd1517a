//! The slash commands that an editor offers. The daemon expands the user's own.

use agent_client_protocol::v1::schema as acp;
use anyhow::Result;
use mm_proto::v1::{
    Caller, CompactRequest, DiffRequest, ListCommandsRequest, RedoRequest, UndoRequest,
};

use crate::{daemon::Daemon, export::fenced};

pub enum Builtin {
    Compact { focus: String },
    Diff,
    Undo,
    Redo,
}

impl Builtin {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        match text.split_once(char::is_whitespace).unwrap_or((text, "")) {
            ("/compact", focus) => Some(Self::Compact {
                focus: focus.trim().into(),
            }),
            ("/diff", "") => Some(Self::Diff),
            ("/undo", "") => Some(Self::Undo),
            ("/redo", "") => Some(Self::Redo),
            _ => None,
        }
    }

    /// Returns what to show, unless the log will say it.
    pub async fn run(
        self,
        daemon: &Daemon,
        session: String,
        caller: Option<Caller>,
    ) -> Result<Option<String>> {
        let mut rpc = daemon.rpc();
        match self {
            Self::Compact { focus } => drop(
                rpc.compact(CompactRequest {
                    session,
                    caller,
                    focus,
                })
                .await?,
            ),
            Self::Undo => drop(rpc.undo(UndoRequest { session, caller }).await?),
            Self::Redo => drop(rpc.redo(RedoRequest { session, caller }).await?),
            Self::Diff => {
                let reply = rpc
                    .diff(DiffRequest {
                        session,
                        caller,
                        ..DiffRequest::default()
                    })
                    .await?;
                return Ok(Some(match &*reply.into_inner().diff {
                    "" => "No turn has changed a file.".into(),
                    diff => fenced("diff", diff),
                }));
            }
        }
        Ok(None)
    }
}

pub async fn available(daemon: &Daemon, caller: Option<Caller>) -> Result<acp::SessionUpdate> {
    let with_input = |name: &str, description: &str, hint: &str| {
        let input = acp::UnstructuredCommandInput::new(hint);
        acp::AvailableCommand::new(name, description)
            .input(acp::AvailableCommandInput::Unstructured(input))
    };
    let mut commands = vec![
        with_input(
            "compact",
            "Summarise the older history now",
            "what to dwell on",
        ),
        acp::AvailableCommand::new("diff", "Show what the latest turn with changes did"),
        acp::AvailableCommand::new("undo", "Restore the files that it touched"),
        acp::AvailableCommand::new("redo", "Take back the latest undo"),
    ];
    let reply = daemon
        .rpc()
        .list_commands(ListCommandsRequest { caller })
        .await?;
    let custom = reply.into_inner().commands.into_iter();
    commands.extend(custom.map(|it| with_input(&it.name, &it.description, "arguments")));
    Ok(acp::SessionUpdate::AvailableCommandsUpdate(
        acp::AvailableCommandsUpdate::new(commands),
    ))
}
