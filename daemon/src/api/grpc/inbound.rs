//! From protobuf to the daemon's own types.

use std::{fs, path::PathBuf};

use mm_proto::v1 as pb;

use crate::{
    config::{Environment, McpServer},
    core::{
        choice::{Choice, Mode},
        error::{Error, Result},
        event::{Decision, Verdict},
        think::Effort,
    },
    session::Attachment,
    store::Purpose,
};

const MAX_NAME_CHARS: usize = 64;

pub struct Caller {
    pub name: String,
    pub environment: Environment,
    pub choice: Choice,
    pub mode: Option<Mode>,
    directory: String,
}

impl From<Option<pb::Caller>> for Caller {
    fn from(caller: Option<pb::Caller>) -> Self {
        let caller = caller.unwrap_or_default();
        let overrides = caller.overrides.unwrap_or_default();
        let environment = match caller.environment.is_empty() {
            true => Environment::login(),
            false => caller.environment.into_iter().collect(),
        };
        Self {
            name: client_name(&caller.name),
            environment: environment.with_umask(caller.umask),
            mode: mode(overrides.mode()),
            choice: Choice {
                profile: text(overrides.profile),
                provider: text(overrides.provider),
                base_url: text(overrides.base_url),
                model: text(overrides.model),
            },
            directory: caller.directory,
        }
    }
}

impl Caller {
    /// With symlinks resolved, so that one directory has one name.
    pub fn directory(&self) -> Result<PathBuf> {
        let named = text(self.directory.clone()).map(PathBuf::from);
        let path = named
            .or_else(|| self.environment.home())
            .unwrap_or_default();
        let invalid = |problem: &str| Error::Invalid(format!("directory {path:?}: {problem}"));
        if !path.is_absolute() {
            return Err(invalid("not an absolute path"));
        }
        match fs::canonicalize(&path) {
            Ok(real) if real.is_dir() => Ok(real),
            Ok(_) => Err(invalid("not a directory")),
            Err(error) => Err(invalid(&error.to_string())),
        }
    }
}

pub fn mode(mode: pb::Mode) -> Option<Mode> {
    match mode {
        pb::Mode::Unspecified => None,
        pb::Mode::Plan => Some(Mode::Plan),
        pb::Mode::Ask => Some(Mode::Ask),
        pb::Mode::Auto => Some(Mode::Auto),
        pb::Mode::Full => Some(Mode::Full),
    }
}

pub fn client_name(name: &str) -> String {
    let name = name
        .chars()
        .filter(|c| !c.is_control())
        .take(MAX_NAME_CHARS);
    text(name.collect()).unwrap_or_else(|| "client".into())
}

/// In protobuf an absent string is empty.
pub fn text(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

/// And an absent number is zero.
pub fn number(number: u64) -> Option<u64> {
    (number > 0).then_some(number)
}

pub fn attachment(attachment: pb::Attachment) -> (String, Attachment) {
    let content = match attachment.content {
        None if attachment.optional => Attachment::Mention,
        None => Attachment::File,
        Some(pb::attachment::Content::Text(text)) => Attachment::Text(text),
        Some(pb::attachment::Content::Image(bytes)) => Attachment::Image(bytes),
        Some(pb::attachment::Content::Data(bytes)) => Attachment::Data {
            bytes,
            optional: attachment.optional,
        },
    };
    (attachment.name, content)
}

pub fn purpose(purpose: pb::SessionPurpose) -> Option<Purpose> {
    match purpose {
        pb::SessionPurpose::Unspecified => None,
        pb::SessionPurpose::OneOff => Some(Purpose::OneOff),
        pb::SessionPurpose::Ephemeral => Some(Purpose::Ephemeral),
    }
}

pub fn verdict(request: pb::ApproveRequest) -> Result<Verdict> {
    let decision = match request.decision() {
        pb::Decision::Unspecified => return Err(Error::Invalid("the decision is missing".into())),
        pb::Decision::Withdrawn => {
            return Err(Error::Invalid(
                "only the daemon withdraws an approval".into(),
            ));
        }
        pb::Decision::Once => Decision::Once,
        pb::Decision::Session => Decision::Session,
        pb::Decision::Always => Decision::Always,
        pb::Decision::Deny => Decision::Deny,
    };
    Ok(Verdict {
        decision,
        reason: request.reason,
        client: client_name(&request.client_name),
    })
}

pub fn mcp_server(server: pb::McpServer) -> Result<(String, McpServer)> {
    if server.name.is_empty() || server.command.is_empty() == server.url.is_empty() {
        let message = "an MCP server needs a name, and either a command or a url";
        return Err(Error::Invalid(message.into()));
    }
    let settings = McpServer {
        command: text(server.command),
        args: server.args,
        env: server.environment.into_iter().collect(),
        cwd: text(server.cwd).map(PathBuf::from),
        url: text(server.url),
        headers: server.headers.into_iter().collect(),
        ..McpServer::default()
    };
    Ok((server.name, settings))
}

pub fn effort(level: i32) -> Option<Effort> {
    match pb::ReasoningLevel::try_from(level).ok()? {
        pb::ReasoningLevel::Unspecified => None,
        pb::ReasoningLevel::Low => Some(Effort::Low),
        pb::ReasoningLevel::Medium => Some(Effort::Medium),
        pb::ReasoningLevel::High => Some(Effort::High),
    }
}
