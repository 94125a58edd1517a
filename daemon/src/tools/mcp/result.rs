//! Turns what an MCP tool returns into what the model reads.

use base64::{Engine, prelude::BASE64_STANDARD};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

use crate::{
    core::chat::{Content, Image},
    tools::{CallContext, Capture, Output, text::MAX_IMAGE_BYTES},
};

const MAX_IMAGES: usize = 4;

pub fn to_output(result: CallToolResult, context: &CallContext) -> Output {
    let mut images = Vec::new();
    let mut describe = |block| match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(image) if context.scope.sees_images && images.len() < MAX_IMAGES => {
            let image = decode(&image.data);
            let note = image.as_ref().map_or("[Unusable image]", |_| "[Image]");
            images.extend(image);
            note.into()
        }
        ContentBlock::Image(_) => "[An image that you cannot see]".into(),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => "[Binary data]".into(),
        },
        ContentBlock::ResourceLink(resource) => format!("[Link to {}]", resource.uri),
        _ => "[Binary data]".into(),
    };
    let mut parts: Vec<_> = result.content.into_iter().map(&mut describe).collect();
    if parts.is_empty() {
        let structured = result.structured_content;
        parts.push(structured.map_or("[No output]".into(), |value| value.to_string()));
    }
    let mut capture = Capture::new(context);
    capture.push(parts.join("\n").as_bytes());
    let text = capture.text(context.scope.output_bytes);
    Output {
        content: Content { text, images },
        failed: result.is_error.unwrap_or(false),
        ..Output::default()
    }
}

fn decode(data: &str) -> Option<Image> {
    let bytes = BASE64_STANDARD.decode(data).ok()?;
    Image::from_bytes(&bytes).filter(|_| bytes.len() as u64 <= MAX_IMAGE_BYTES)
}
