//! From what a client sends to what the model gets: custom commands, attachments and limits.

use std::{fs, path::Path};

use mm_proto::MAX_MESSAGE_BYTES;

use crate::{
    chat::{Content, Image},
    config::Settings,
    context::notes,
    error::{Error, Result},
    event::Label,
    project,
};

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_IMAGE_BYTES: usize = 20 << 20;
const MAX_ATTACHMENTS: usize = 32;

/// A question as its client sent it.
pub struct Draft {
    pub asker: String,
    pub text: String,
    pub attachments: Vec<(String, Attachment)>,
}

pub enum Attachment {
    /// The file that its name names.
    File,
    /// The same, if there is such a file.
    Mention,
    Text(String),
    Image(Vec<u8>),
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

    pub fn complete(mut self, directory: &Path, settings: &Settings) -> Result<(Label, Content)> {
        Self::check_size(&self.text)?;
        let path = |name: &str| settings.environment.absolute(name, directory);
        self.attachments.retain(|(name, attachment)| {
            !matches!(attachment, Attachment::Mention) || path(name).is_file()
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
        let expanded = project::expand_command(&self.text, directory, &settings.user_directory);
        let mut content = Content::from(expanded.unwrap_or_else(|| self.text.clone()));
        Self::check_size(&content.text)?;
        let mut names = Vec::new();
        for (name, attachment) in self.attachments {
            let attached = attach(&mut content, &name, attachment, &path(&name));
            attached
                .map_err(|problem| Error::Invalid(format!("cannot attach {name}: {problem}")))?;
            Self::check_size(&content.text)?;
            if content
                .images
                .iter()
                .map(Image::encoded_bytes)
                .sum::<usize>()
                > MAX_MESSAGE_BYTES
            {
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
        Ok((label, content))
    }
}

fn attach(
    content: &mut Content,
    name: &str,
    attachment: Attachment,
    path: &Path,
) -> Result<(), String> {
    match attachment {
        Attachment::File | Attachment::Mention => return attach(content, name, read(path)?, path),
        Attachment::Text(text) => {
            content.text += &notes::attachment(name, text.trim_start_matches('\u{feff}'));
        }
        Attachment::Image(bytes) if bytes.len() > MAX_IMAGE_BYTES => return Err(TOO_LARGE.into()),
        Attachment::Image(bytes) => {
            let image = Image::from_bytes(&bytes).ok_or("it is not PNG, JPEG, GIF or WebP")?;
            content.images.push(image);
        }
    }
    Ok(())
}

const TOO_LARGE: &str = "it is larger than 20 MiB";

fn read(path: &Path) -> Result<Attachment, String> {
    let metadata = fs::metadata(path).map_err(|error| error.to_string())?;
    if !metadata.is_file() {
        return Err("it is not a file".into());
    }
    if metadata.len() > MAX_IMAGE_BYTES as u64 {
        return Err(TOO_LARGE.into());
    }
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    // Text can begin like a GIF or WebP file, but holds no NUL.
    if !bytes.contains(&0) {
        return Ok(Attachment::Text(String::from_utf8_lossy(&bytes).into()));
    }
    Image::media_type(&bytes).ok_or("it is neither UTF-8 text nor an image")?;
    Ok(Attachment::Image(bytes))
}
