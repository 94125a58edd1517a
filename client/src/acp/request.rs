//! What an editor sends, in the daemon's terms, and how it is told of a failure.

use std::path::PathBuf;

use agent_client_protocol::{
    Client, Error, ErrorCode,
    v1::{ConnectionTo, schema as acp},
};
use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use mm_proto::v1::{Attachment, McpServer, attachment::Content};
use url::Url;

use crate::{
    attach,
    daemon::explain,
    exit::{Exit, UsageError},
};

pub type EditorConnection = ConnectionTo<Client>;

/// Editors show an error's message, and few show its data.
pub fn failure(error: anyhow::Error) -> Error {
    let code = match Exit::of(&error) {
        Exit::Usage => ErrorCode::INVALID_PARAMS,
        _ => ErrorCode::INTERNAL_ERROR,
    };
    Error::new(code, explain(error))
}

/// The text names each attachment where the user mentioned it.
pub fn question(blocks: Vec<acp::ContentBlock>) -> Result<(String, Vec<Attachment>)> {
    let mut text = String::new();
    let mut attachments = Vec::new();
    for block in blocks {
        let (uri, content) = match block {
            acp::ContentBlock::Text(it) => {
                append(&mut text, &it.text);
                continue;
            }
            acp::ContentBlock::Image(it) => (it.uri.unwrap_or("image".into()), decode(&it.data)?),
            acp::ContentBlock::ResourceLink(it) => {
                // A directory, a web page or a binary file stays a mention.
                let file = local_path(&it.uri).filter(|path| path.is_file());
                if let Some(mut attachment) = file.and_then(|path| attach::file(&path).ok()) {
                    attachment.optional = true;
                    attachments.push(attachment);
                }
                append(&mut text, &label(it.uri));
                continue;
            }
            acp::ContentBlock::Resource(it) => match it.resource {
                acp::EmbeddedResourceResource::TextResourceContents(it) => {
                    (it.uri, Content::Text(it.text))
                }
                acp::EmbeddedResourceResource::BlobResourceContents(it) => {
                    (it.uri, decode(&it.blob)?)
                }
                _ => bail!(UsageError("mm cannot read this kind of resource".into())),
            },
            _ => bail!(UsageError("mm reads only text, files and images".into())),
        };
        let name = label(uri);
        append(&mut text, &name);
        attachments.push(attach::named(&name, content));
    }
    Ok((text, attachments))
}

fn append(text: &mut String, more: &str) {
    if text.ends_with(|c: char| !c.is_whitespace()) && !more.starts_with(char::is_whitespace) {
        text.push(' ');
    }
    text.push_str(more);
}

fn decode(data: &str) -> Result<Content> {
    let bytes = BASE64_STANDARD.decode(data).map(Content::Data);
    bytes.context("cannot read an attachment")
}

fn local_path(uri: &str) -> Option<PathBuf> {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file")?;
    url.to_file_path().ok()
}

/// A path that the model can give to tools, with the lines of a selection after it.
fn label(uri: String) -> String {
    match (local_path(&uri), uri.split_once('#')) {
        (Some(path), Some((_, lines))) => format!("{}#{lines}", path.display()),
        (Some(path), None) => path.display().to_string(),
        (None, _) => uri,
    }
}

pub fn mcp_server(server: acp::McpServer) -> Result<McpServer> {
    Ok(match server {
        acp::McpServer::Stdio(it) => McpServer {
            name: it.name,
            command: it.command.to_string_lossy().into(),
            args: it.args,
            environment: it.env.into_iter().map(|it| (it.name, it.value)).collect(),
            ..McpServer::default()
        },
        acp::McpServer::Http(it) => McpServer {
            name: it.name,
            url: it.url,
            headers: it.headers.into_iter().map(|h| (h.name, h.value)).collect(),
            ..McpServer::default()
        },
        _ => bail!(UsageError(
            "mm reaches MCP servers over stdio and streamable HTTP only".into()
        )),
    })
}
