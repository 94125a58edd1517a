//! From what a client sends to what the model gets: custom commands, attachments and limits.

use std::{fs, path::Path};

use mm_proto::MAX_MESSAGE_BYTES;
use url::Url;

use super::mention::{self, Named};
use crate::{
    config::Settings,
    core::{
        chat::{Content, Image},
        context::notes,
        error::{Error, Result},
        event::{Label, Question},
    },
    project,
};

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_IMAGE_BYTES: usize = 20 << 20;
const MAX_ATTACHMENTS: usize = 32;
const BOM: char = '\u{feff}';

/// A question as its client sent it.
pub struct Draft {
    pub asker: String,
    pub text: String,
    pub attachments: Vec<(String, Attachment)>,
}

pub enum Attachment {
    /// The file, lines or directory that its name names.
    File,
    /// The same, if there is such a thing.
    Mention,
    Text(String),
    Image(Vec<u8>),
    /// Text or an image. If it is neither, an optional one is left out.
    Data {
        bytes: Vec<u8>,
        optional: bool,
    },
}

impl Draft {
    pub fn check_size(text: &str) -> Result<()> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error::Invalid(
                "a question is limited to 4 MiB of text".into(),
            ));
        }
        Ok(())
    }

    pub fn complete(mut self, directory: &Path, settings: &Settings) -> Result<Question> {
        Self::check_size(&self.text)?;
        let path = |name: &str| settings.environment.absolute(name, directory);
        self.attachments
            .retain(|(name, attachment)| match attachment {
                Attachment::Mention => Named::find(name, path).is_some(),
                Attachment::Data {
                    bytes,
                    optional: true,
                } => is_text(bytes) || Image::media_type(bytes).is_some(),
                _ => true,
            });
        if self.text.trim().is_empty() && self.attachments.is_empty() {
            return Err(Error::Invalid("the question is empty".into()));
        }
        if self.attachments.len() > MAX_ATTACHMENTS {
            return Err(Error::Invalid(format!(
                "a question takes {MAX_ATTACHMENTS} attachments at most"
            )));
        }
        if !directory.is_dir() {
            return Err(Error::Blocked(format!(
                "the session's directory {} is gone: restore it, or start a new session",
                directory.display()
            )));
        }
        let user = project::User::new(&settings.user_directory, &settings.environment);
        let (typed, warning) = match project::expand_command(&self.text, directory, &user) {
            Some(expanded) => (expanded.text, expanded.warning),
            None => (self.text.clone(), None),
        };
        let mut content = Content::from(typed.clone());
        Self::check_size(&content.text)?;
        let (mut names, mut files) = (Vec::new(), Vec::new());
        for (name, attachment) in self.attachments {
            let cannot = |problem| Error::Invalid(format!("cannot attach {name}: {problem}"));
            let uri = Url::parse(&name).ok().filter(|uri| uri.scheme() == "file");
            let file = uri.and_then(|uri| uri.to_file_path().ok());
            let file = file.unwrap_or_else(|| path(&name));
            let attachment = match attachment {
                Attachment::File | Attachment::Mention => match Named::find(&name, path) {
                    Some(Named::Directory(it)) => Ok(Attachment::Text(mention::listing(&it))),
                    Some(Named::Lines(file, first, last)) => {
                        let lines = mention::lines(&file, first, last, MAX_TEXT_BYTES as u64);
                        lines.and_then(text_or_image)
                    }
                    Some(Named::File(file)) => read(&file).and_then(text_or_image),
                    None => read(&file).and_then(text_or_image),
                },
                Attachment::Data { bytes, .. } => text_or_image(bytes),
                known => Ok(known),
            };
            match attachment.map_err(cannot)? {
                Attachment::Text(text) => {
                    let text = text.trim_start_matches(BOM);
                    content.text += &notes::attachment(&name, text);
                    files.extend(bytes_if_same(&file, text).map(|bytes| (file, bytes)));
                }
                Attachment::Image(bytes) => content.images.push(image(&bytes).map_err(cannot)?),
                _ => unreachable!("every other kind has become text or an image"),
            }
            Self::check_size(&content.text)?;
            let image_bytes: usize = content.images.iter().map(Image::encoded_bytes).sum();
            if image_bytes > MAX_MESSAGE_BYTES {
                return Err(Error::Invalid(
                    "a question's images are limited to 48 MiB in all".into(),
                ));
            }
            names.push(name);
        }
        let label = Label {
            asker: self.asker,
            text: self.text,
            attachments: names,
        };
        Ok(Question {
            label,
            typed: (typed != content.text).then_some(typed),
            content,
            files,
            warning,
            ..Question::default()
        })
    }
}

fn image(bytes: &[u8]) -> Result<Image, String> {
    if bytes.len() > MAX_IMAGE_BYTES {
        return Err(TOO_LARGE.into());
    }
    Image::from_bytes(bytes).ok_or_else(|| "it is not PNG, JPEG, GIF or WebP".into())
}

/// `None` if the text is something else, such as a selection or an editor's unsaved buffer.
fn bytes_if_same(file: &Path, text: &str) -> Option<Vec<u8>> {
    let most = (text.len() + BOM.len_utf8()) as u64;
    fs::metadata(file)
        .ok()
        .filter(|it| it.is_file() && it.len() <= most)?;
    let saved = fs::read_to_string(file).ok()?;
    (saved.trim_start_matches(BOM) == text).then(|| saved.into_bytes())
}

const TOO_LARGE: &str = "it is larger than 20 MiB";

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let metadata = fs::metadata(path).map_err(|error| error.to_string())?;
    if !metadata.is_file() {
        return Err("it is not a file".into());
    }
    if metadata.len() > MAX_IMAGE_BYTES as u64 {
        return Err(TOO_LARGE.into());
    }
    fs::read(path).map_err(|error| error.to_string())
}

/// Text can begin like a GIF or WebP file, but holds no NUL.
fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0)
}

fn text_or_image(bytes: Vec<u8>) -> Result<Attachment, String> {
    if is_text(&bytes) {
        return Ok(Attachment::Text(String::from_utf8_lossy(&bytes).into()));
    }
    let neither = "it is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image";
    Image::media_type(&bytes).ok_or(neither)?;
    Ok(Attachment::Image(bytes))
}
