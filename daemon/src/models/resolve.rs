//! From settings to a server and a model, finding whatever they leave open.

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use mm_proto::paths::Paths;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    engine::Engine,
    failure::Failure,
    http::Key,
    listing::Listed,
    model::Model,
    server::Server,
    servers::{Address, Servers},
};
use crate::{
    config::Settings,
    core::{
        choice::Choice,
        error::{Error, Result},
        event::Setup,
        provider::{self, GENERIC},
    },
    store::{Memo, Store},
};

/// The way to every model.
pub struct Models {
    servers: Servers,
    store: Arc<Store>,
    paths: Paths,
    /// Made when it is first needed.
    engine: OnceLock<(Arc<Engine>, Server)>,
}

/// Where a session's history has gone so far.
pub struct Origin {
    pub setup: Arc<Setup>,
    /// The user has asked for another model, so the history may go anywhere.
    pub released: bool,
}

/// A model that a server lists.
#[derive(Clone)]
pub struct Offer {
    pub profile: Option<String>,
    pub server: Server,
    pub listed: Listed,
}

pub enum Unresolved {
    /// The user has to pick.
    Several(Vec<Offer>),
    /// The server is starting, and cannot say yet what it serves.
    Loading(String),
    Failed(Error),
}

const ANY_SERVER: &str = "";

/// What the user picked, stored under its server's URL and under `ANY_SERVER`.
#[derive(Serialize, Deserialize)]
struct Pick {
    base_url: String,
    model: String,
}

impl Memo for Pick {
    const KIND: &'static str = "pick";
}

impl Models {
    pub fn new(store: Arc<Store>, paths: Paths) -> Self {
        Self {
            servers: Servers::default(),
            store,
            paths,
            engine: OnceLock::new(),
        }
    }

    /// Refuses a server that the session's history must not go to.
    pub async fn resolve(
        &self,
        settings: &Arc<Settings>,
        origin: Option<Origin>,
    ) -> Result<Model, Unresolved> {
        let server = match &origin {
            _ if settings.server.names_a_server() => Some(self.connect(settings).await?),
            Some(origin) => Some(self.reconnect(&origin.setup).await?),
            None => None,
        };
        let (server, name) = match (server, &settings.model) {
            (Some(server), Some(name)) => (server, name.clone()),
            (Some(server), None) => {
                self.pick(offers_of(&server, settings).await?, server.url().as_str())?
            }
            (None, Some(name)) => (serving(&self.discover(settings).await, name)?, name.clone()),
            (None, None) => self.pick(self.discover(settings).await, ANY_SERVER)?,
        };
        origin
            .map(|origin| origin.check_destination(&server))
            .transpose()?;
        Ok(self.model(server, &name, settings))
    }

    /// For a caller that names models itself: the server in the settings, else the one that the
    /// user picked a model on, else the first one found.
    pub async fn server(&self, settings: &Settings) -> Result<Server, Unresolved> {
        if settings.server.names_a_server() {
            return self.connect(settings).await;
        }
        let offers = self.discover(settings).await;
        let offer = self.picked(&offers, ANY_SERVER)?.or(offers.first());
        Ok(offer.ok_or_else(nothing_found)?.server.clone())
    }

    /// For requests that carry no session's history.
    pub fn model(&self, server: Server, name: &str, settings: &Arc<Settings>) -> Model {
        Model::new(server, name, settings, &self.store)
    }

    /// Makes this the model for whenever no setting names one.
    pub fn remember(&self, model: &Model) -> Result<()> {
        let pick = Pick {
            base_url: model.server().url().to_string(),
            model: model.name().into(),
        };
        self.store.remember(ANY_SERVER, &pick)?;
        self.store.remember(&pick.base_url, &pick)
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.builtin().0
    }

    pub async fn shutdown(&self) {
        if let Some((engine, _)) = self.engine.get() {
            engine.stop_tuning();
            engine.shut_down().await;
        }
    }

    fn builtin(&self) -> &(Arc<Engine>, Server) {
        self.engine.get_or_init(|| {
            let engine = Arc::new(Engine::new(&self.paths));
            (engine.clone(), Server::of_engine(engine))
        })
    }

    pub fn session_closed(&self, id: &str) {
        self.servers.forget(id);
    }

    /// What the configured server, each profile's and each discovered one offer, and what went wrong.
    pub async fn survey(
        &self,
        settings: &Settings,
        load: impl Fn(&Choice) -> Result<Settings>,
    ) -> Result<(Vec<Offer>, Vec<String>)> {
        let mut configured = vec![settings.clone()];
        for name in &settings.profiles {
            let profile = Some(name.clone());
            configured.push(load(&Choice {
                profile,
                ..Choice::default()
            })?);
        }
        configured.retain(|settings| settings.server.names_a_server());
        let ask = async |settings| offers_of(&self.connect(settings).await?, settings).await;
        let asking = join_all(configured.iter().map(ask));
        let (answers, discovered) = tokio::join!(asking, self.discover(settings));

        let (mut offers, mut problems) = (Vec::new(), Vec::new());
        for (settings, answer) in configured.iter().zip(answers) {
            match answer {
                Ok(listed) => offers.extend(listed.into_iter().map(|mut offer| {
                    let named = |model| offer.server.provider().same_model(&offer.listed.id, model);
                    if settings.model.as_deref().is_none_or(named) {
                        offer.profile.clone_from(&settings.profile);
                    }
                    offer
                })),
                Err(unresolved) => problems.push(Error::from(unresolved).to_string()),
            }
        }
        offers.extend(discovered);
        let mut distinct: Vec<Offer> = Vec::new();
        for offer in offers {
            let repeats = |known: &Offer| {
                known.listed.id == offer.listed.id
                    && Arc::ptr_eq(&known.server.state, &offer.server.state)
                    && (offer.profile.is_none() || offer.profile == known.profile)
            };
            if !distinct.iter().any(repeats) {
                distinct.push(offer);
            }
        }
        problems.dedup();
        Ok((distinct, problems))
    }

    /// The remembered pick, else the only loaded model, else the only one.
    fn pick(&self, offers: Vec<Offer>, subject: &str) -> Result<(Server, String), Unresolved> {
        let is_loaded = |offer: &&Offer| offer.listed.loaded && !offer.listed.is_alias;
        let loaded: Vec<_> = offers.iter().filter(is_loaded).collect();
        let offer = match (self.picked(&offers, subject)?, &loaded[..], &offers[..]) {
            (Some(offer), ..) | (_, &[offer], _) | (.., [offer]) => offer,
            (.., []) => return Err(nothing_found().into()),
            _ => return Err(Unresolved::Several(offers)),
        };
        Ok((offer.server.clone(), offer.listed.id.clone()))
    }

    fn picked<'a>(&self, offers: &'a [Offer], subject: &str) -> Result<Option<&'a Offer>> {
        let pick: Option<Pick> = self.store.recall(subject)?;
        Ok(pick.and_then(|Pick { base_url, model }| {
            offers
                .iter()
                .find(|offer| offer.server.url().as_str() == base_url && offer.listed.id == model)
        }))
    }

    /// The server that the settings name.
    async fn connect(&self, settings: &Settings) -> Result<Server, Unresolved> {
        let named = &settings.server;
        let key = named.api_key_env.as_ref().map(|variable| Key {
            variable: variable.clone(),
            value: settings.environment.get(variable).map(str::to_owned),
        });
        let bad =
            |key, problem| Error::Blocked(format!("{key} ({}): {problem}", settings.source(key)));
        let provider = match (named.provider, &named.base_url) {
            (Some(provider), _) if provider.supervised => return Ok(self.builtin().1.clone()),
            (Some(provider), _) => provider,
            (None, written) => {
                let url = GENERIC.url(written.as_deref().unwrap_or_default());
                let url = url.map_err(|problem| bad("base_url", problem))?;
                match self.servers.identify(&url, key.as_ref()).await {
                    Err(Failure::Loading(words)) => return Err(Unresolved::Loading(words)),
                    identified => identified.unwrap_or(GENERIC),
                }
            }
        };
        let url = named.base_url.as_deref().or(provider.default_url);
        let url =
            url.ok_or_else(|| bad("provider", format!("{} needs a base_url", provider.name)))?;
        let fallback = named.fallback.as_deref().or(provider.default_fallback);
        let fallback = fallback
            .filter(|url| !url.is_empty())
            .map(|url| provider.url(url));
        let address = Address {
            provider,
            url: provider
                .url(url)
                .map_err(|problem| bad("base_url", problem))?,
            fallback: fallback
                .transpose()
                .map_err(|problem| Error::Blocked(format!("fallback: {problem}")))?,
            key,
        };
        Ok(self.servers.connect(&address).await)
    }

    async fn reconnect(&self, last: &Setup) -> Result<Server> {
        let provider = provider::named(&last.provider).unwrap_or(GENERIC);
        if provider.supervised {
            return Ok(self.builtin().1.clone());
        }
        let address = Address {
            provider,
            url: provider.url(&last.base_url).map_err(Error::Blocked)?,
            fallback: None,
            key: None,
        };
        Ok(self.servers.connect(&address).await)
    }

    async fn discover(&self, settings: &Settings) -> Vec<Offer> {
        let environment = &settings.environment;
        let hosts = provider::ALL.iter().filter_map(|row| {
            let host = environment.get(row.host_variable?)?;
            Some(row.url_from_host(host).ok()?.to_string())
        });
        let hosts = hosts.collect::<Vec<_>>().join(",");
        let mut found = Vec::new();
        if !hosts.is_empty() {
            found = self.servers.discover(Some(&hosts)).await;
        }
        if found.is_empty() {
            found = self.servers.discover(environment.get("MM_DISCOVER")).await;
        }
        let each = |(server, models)| offers(&server, models).collect::<Vec<_>>();
        found.into_iter().flat_map(each).collect()
    }
}

impl Origin {
    /// A session follows the settings to another local server, but its history goes to a hosted one
    /// only if the user says so.
    fn check_destination(&self, server: &Server) -> Result<()> {
        let (
            Setup {
                base_url, model, ..
            },
            url,
        ) = (&*self.setup, server.url());
        let stays = Url::parse(base_url).is_ok_and(|old| old.host() == url.host());
        if self.released || stays || server.is_loopback() || server.costs_money(model).is_none() {
            return Ok(());
        }
        Err(Error::Blocked(format!(
            "this session ran on {base_url}, but the settings now name {url}: \
             pass --base-url with one of the two, or use /model"
        )))
    }
}

/// The first server that lists the model. Failing that the first one, whose probe will warn.
fn serving(offers: &[Offer], model: &str) -> Result<Server> {
    let lists = |offer: &&Offer| offer.server.provider().same_model(&offer.listed.id, model);
    let offer = offers.iter().find(lists).or(offers.first());
    Ok(offer.ok_or_else(nothing_found)?.server.clone())
}

async fn offers_of(server: &Server, settings: &Settings) -> Result<Vec<Offer>, Unresolved> {
    match server.chat_models(settings).await {
        Ok(models) if models.is_empty() && server.provider().supervised => {
            Err(Error::Blocked("there is no model on this machine: run `mm setup`".into()).into())
        }
        Ok(models) if models.is_empty() => Err(Error::Blocked(format!(
            "{} lists no model: add one there, or name one with --model",
            server.url()
        ))
        .into()),
        Ok(models) => Ok(offers(server, models).collect()),
        Err(failure @ Failure::Loading(_)) => Err(Unresolved::Loading(failure.to_string())),
        Err(failure) => Err(Error::Unavailable(server.endpoint.explain("", &failure)).into()),
    }
}

fn offers(server: &Server, models: Vec<Listed>) -> impl Iterator<Item = Offer> {
    models.into_iter().map(|listed| Offer {
        profile: None,
        server: server.clone(),
        listed,
    })
}

fn nothing_found() -> Error {
    Error::Unavailable(
        "found no running server with a model: run `mm setup` to let mm run one itself, start \
         llama-server, Ollama, LM Studio, vLLM, llmman or Docker Model Runner, or name a server \
         with --base-url"
            .into(),
    )
}

impl From<Error> for Unresolved {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Unresolved> for Error {
    fn from(unresolved: Unresolved) -> Self {
        match unresolved {
            Unresolved::Several(offers) => {
                let names: Vec<_> = offers.iter().map(|offer| &*offer.listed.id).collect();
                let names = names.join(", ");
                Self::Blocked(format!("pick a model with --model or `model:`: {names}"))
            }
            Unresolved::Loading(words) => Self::Unavailable(words),
            Unresolved::Failed(error) => error,
        }
    }
}
