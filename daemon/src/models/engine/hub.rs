//! Asks Hugging Face, or the hub that `HF_ENDPOINT` names, for a model's files.

use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::{
    folders,
    model_name::{self, HubName},
    web::{self, Web},
};
use crate::{
    config::Environment,
    core::error::{Error, Result},
    models::http::cause,
};

const MAX_LISTING: usize = 16 << 20;

pub struct Hub {
    pub web: Web,
    endpoint: Url,
}

/// One model at one commit. Every text in it is safe in a path.
pub struct Remote {
    pub repository: String,
    pub commit: String,
    pub parts: Vec<Part>,
}

pub struct Part {
    pub file: String,
    pub url: Url,
    pub size: u64,
    pub sha256: String,
}

#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    id: String,
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Hub {
    pub async fn new(environment: &Environment) -> Result<Self> {
        let endpoint = environment.get("HF_ENDPOINT");
        let endpoint = Url::parse(endpoint.unwrap_or("https://huggingface.co")).ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint
            .ok_or_else(|| Error::Blocked("HF_ENDPOINT is not a URL with https://".into()))?;
        let token = match environment.get("HF_TOKEN") {
            Some(token) => Some(token.to_owned()),
            None => (tokio::fs::read_to_string(folders::hub_token(environment)).await).ok(),
        };
        let token = token.map(|it| it.trim().to_owned());
        let web = Web::new(environment, token.filter(|it| !it.is_empty())).await?;
        Ok(Self { web, endpoint })
    }

    pub async fn find(&self, name: &HubName) -> Result<Remote> {
        let listing = self.listing(&name.repository).await?;
        let files = listing.siblings.iter().map(|it| it.rfilename.as_str());
        let stays_inside = |file: &&str| file.split('/').all(|it| !matches!(it, "" | "." | ".."));
        let files = files.filter(stays_inside);
        let first = name
            .pick(files.clone())
            .ok_or_else(|| no_such_file(name, files))?;
        // The hub knows a repository's right spelling, and where it has moved.
        let id = Some(&listing.id).filter(|id| model_name::is_repository(id));
        let id = id.unwrap_or(&name.repository);
        let mut parts = Vec::new();
        for file in model_name::parts(first) {
            parts.push(self.part(id, &listing.sha, file).await?);
        }
        let spelling = Some(id).filter(|id| id.eq_ignore_ascii_case(&name.repository));
        Ok(Remote {
            repository: spelling.unwrap_or(&name.repository).clone(),
            commit: listing.sha,
            parts,
        })
    }

    async fn listing(&self, repository: &str) -> Result<Listing> {
        let path = ["api", "models"].into_iter().chain(repository.split('/'));
        let url = web::below(&self.endpoint, path.chain(["revision", "main"]));
        let mut response = self.send(self.web.get(&url), repository).await?;
        let mut body = Vec::new();
        while body.len() < MAX_LISTING
            && let Some(chunk) =
                (response.chunk().await).map_err(|it| self.unreachable(repository, it))?
        {
            body.extend(chunk);
        }
        let listing = serde_json::from_slice::<Listing>(&body).ok();
        (listing.filter(|listing| is_hex(&listing.sha, 40)))
            .ok_or_else(|| self.failed(repository, "its answer is no list of files"))
    }

    /// Mirrors leave sizes and sums out of a listing, but all send them in these headers.
    async fn part(&self, repository: &str, commit: &str, file: String) -> Result<Part> {
        let path = repository.split('/').chain(["resolve", commit]);
        let url = web::below(&self.endpoint, path.chain(file.split('/')));
        let response = self.send(self.web.head(&url), &file).await?;
        let header = |of_redirect, of_file| {
            let headers = response.headers();
            let value = headers.get(of_redirect).or(headers.get(of_file))?;
            Some(
                value
                    .to_str()
                    .ok()?
                    .trim_start_matches("W/")
                    .trim_matches('"'),
            )
        };
        let sha256 = header("x-linked-etag", "etag").filter(|it| is_hex(it, 64));
        let size = header("x-linked-size", "content-length").and_then(|it| it.parse().ok());
        let (Some(sha256), Some(size)) = (sha256, size) else {
            return Err(self.failed(&file, "it gives no size or no SHA-256 to check the file by"));
        };
        Ok(Part {
            sha256: sha256.into(),
            size,
            url,
            file,
        })
    }

    async fn send(&self, request: RequestBuilder, subject: &str) -> Result<Response> {
        let response = request
            .send()
            .await
            .map_err(|it| self.unreachable(subject, it))?;
        match response.status() {
            status if status.is_success() || status.is_redirection() => Ok(response),
            // The hub does not tell a stranger whether a private repository exists.
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
                let fix = "Check the name, and set HF_TOKEN if the model is private or gated";
                Err(self.failed(subject, &format!("it answered {status}. {fix}")))
            }
            status => Err(self.failed(subject, &format!("it answered {status}"))),
        }
    }

    fn unreachable(&self, subject: &str, error: reqwest::Error) -> Error {
        let fix = "Check the network, or name a mirror in HF_ENDPOINT";
        self.failed(subject, &format!("{}. {fix}", cause(&error.without_url())))
    }

    fn failed(&self, subject: &str, problem: &str) -> Error {
        let host = web::host(&self.endpoint);
        Error::Unavailable(format!("cannot download {subject} from {host}: {problem}"))
    }
}

fn no_such_file<'a>(name: &HubName, files: impl Iterator<Item = &'a str>) -> Error {
    let models = files.filter(|file| model_name::starts_a_model(file));
    let (repository, tags) = (
        &name.repository,
        Vec::from_iter(models.map(model_name::quant)),
    );
    Error::NotFound(match tags.is_empty() {
        true => {
            format!("{repository} holds no GGUF model: look for a repository that ends in -GGUF")
        }
        false => format!("use {repository}:QUANT with one of {}", tags.join(", ")),
    })
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
