//! Where a download's bytes come from: a URL, or a file on the hub.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use hf_hub::{HFError, HFRepository, RepoTypeModel};
use reqwest::{Client, StatusCode, header::RANGE};
use url::Url;

use crate::models::http::cause;

pub enum Source {
    Url(Client, Url),
    Hub(HubFile),
}

pub struct HubFile {
    pub repository: HFRepository<RepoTypeModel>,
    pub commit: String,
    pub name: String,
    pub size: u64,
}

/// The end of a file.
pub struct Rest {
    /// Zero if the host sends the whole file, whatever part was asked for.
    pub start: u64,
    pub bytes: BoxStream<'static, Result<Bytes, Problem>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error("{0}")]
    Network(String),
    #[error("its answer cannot be read")]
    Garbled,
}

impl Source {
    pub async fn rest(&self, start: u64) -> Result<Rest, Problem> {
        match self {
            Self::Url(client, url) => {
                let request = client.get(url.clone());
                let request = request.header(RANGE, format!("bytes={start}-"));
                let response = request.send().await?.error_for_status()?;
                let is_part = response.status() == StatusCode::PARTIAL_CONTENT;
                Ok(Rest {
                    start: if is_part { start } else { 0 },
                    bytes: response.bytes_stream().err_into().boxed(),
                })
            }
            Self::Hub(file) => {
                let request = file.repository.download_file_stream();
                let request = request.filename(&file.name).revision(&file.commit);
                let (length, bytes) = request.range(start..file.size).send().await?;
                Ok(Rest {
                    start: if length == Some(file.size) { 0 } else { start },
                    bytes: bytes.err_into().boxed(),
                })
            }
        }
    }
}

impl Problem {
    /// Whether another try may get further.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Status(it) => it.is_server_error() || *it == StatusCode::TOO_MANY_REQUESTS,
            Self::Network(_) => true,
            Self::Garbled => false,
        }
    }
}

// Both leave the URL out, since it may hold a password.

impl From<reqwest::Error> for Problem {
    fn from(error: reqwest::Error) -> Self {
        match error.status() {
            Some(status) => Self::Status(status),
            None => Self::Network(cause(&error.without_url())),
        }
    }
}

impl From<HFError> for Problem {
    fn from(error: HFError) -> Self {
        match error {
            HFError::Http { context }
            | HFError::AuthRequired { context }
            | HFError::Forbidden { context }
            | HFError::RateLimited { context, .. } => Self::Status(context.status),
            HFError::RevisionNotFound { .. } | HFError::EntryNotFound { .. } => {
                Self::Status(StatusCode::NOT_FOUND)
            }
            HFError::Request { source, .. } => source.into(),
            _ => Self::Garbled,
        }
    }
}
