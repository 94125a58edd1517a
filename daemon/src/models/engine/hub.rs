//! Asks Hugging Face, or the hub that `HF_ENDPOINT` names, for a model's files.

use hf_hub::{HFClient, HFRepository, RepoTypeModel, split_id};
use reqwest::{Client, RequestBuilder, Response, StatusCode, redirect::Policy};
use url::Url;

use super::{
    folders,
    model_files::off_runtime,
    model_name::{self, HubName},
    source::{HubFile, Problem, Source},
    web,
};
use crate::{
    config::Environment,
    core::error::{Error, Result},
};

/// Given no token, hf-hub takes the daemon's own. It sends none if the token cannot be a header.
const NO_TOKEN: &str = "\n";

pub struct Hub {
    client: HFClient,
    /// Follows no redirect. hf-hub does, and so loses the headers with a file's SHA-256.
    direct: Client,
    endpoint: Url,
    token: Option<String>,
}

/// One model at one commit. Every text in it is safe in a path.
pub struct Remote {
    pub repository: String,
    pub commit: String,
    pub parts: Vec<Part>,
}

pub struct Part {
    pub file: String,
    pub source: Source,
    pub size: u64,
    pub sha256: String,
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
        let token = token.filter(|it| !it.is_empty());
        let builder = HFClient::builder()
            .endpoint(endpoint.as_str())
            .token(token.as_deref().unwrap_or(NO_TOKEN))
            .client(web::client(environment, Policy::default()).await?)
            // A transfer retries by itself, from where it stopped.
            .retry_max_attempts(0);
        let build = move || builder.build().map_err(|it| Error::Blocked(it.to_string()));
        Ok(Self {
            client: off_runtime(build).await?,
            direct: web::client(environment, Policy::none()).await?,
            endpoint,
            token,
        })
    }

    pub fn host(&self) -> &str {
        web::host(&self.endpoint)
    }

    pub async fn find(&self, name: &HubName) -> Result<Remote> {
        let repository = self.repository(&name.repository);
        let listing = repository.info().revision("main").send().await;
        let listing = listing.map_err(|it| self.refused(&name.repository, &it.into()))?;
        let commit = listing.sha.filter(|sha| is_hex(sha, 40));
        let commit = commit.ok_or_else(|| self.refused(&name.repository, &Problem::Garbled))?;
        let files = listing.siblings.iter().flatten();
        let files = files.map(|it| it.rfilename.as_str());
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
            parts.push(self.part(id, &commit, file).await?);
        }
        let spelling = Some(id).filter(|id| id.eq_ignore_ascii_case(&name.repository));
        Ok(Remote {
            repository: spelling.unwrap_or(&name.repository).clone(),
            commit,
            parts,
        })
    }

    fn repository(&self, id: &str) -> HFRepository<RepoTypeModel> {
        let (owner, name) = split_id(id);
        self.client.model(owner, name)
    }

    /// Mirrors leave sizes and sums out of a listing, but all send them in these headers.
    async fn part(&self, repository: &str, commit: &str, file: String) -> Result<Part> {
        let path = repository.split('/').chain(["resolve", commit]);
        let url = web::below(&self.endpoint, path.chain(file.split('/')));
        let request = (self.token.iter()).fold(self.direct.head(url), RequestBuilder::bearer_auth);
        let response = request.send().await.and_then(Response::error_for_status);
        let response = response.map_err(|it| self.refused(&file, &it.into()))?;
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
            source: Source::Hub(HubFile {
                repository: self.repository(repository),
                commit: commit.into(),
                name: file.clone(),
                size,
            }),
            file,
        })
    }

    fn refused(&self, subject: &str, problem: &Problem) -> Error {
        let fix = match problem {
            // The hub does not tell a stranger whether a private repository exists.
            Problem::Status(
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND,
            ) => ". Check the name, and set HF_TOKEN if the model is private or gated",
            Problem::Network(_) => ". Check the network, or name a mirror in HF_ENDPOINT",
            Problem::Status(_) | Problem::Garbled => "",
        };
        self.failed(subject, &format!("{problem}{fix}"))
    }

    fn failed(&self, subject: &str, problem: &str) -> Error {
        let host = self.host();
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
