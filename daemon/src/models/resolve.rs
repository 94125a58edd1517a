//! From settings to a server and a model, finding whatever they leave open.

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    config::Settings,
    core::{
        choice::Choice,
        error::{Error, Result},
        event::Setup,
        provider::{self, GENERIC},
    },
    models::{Address, Backends, Failure, Key, Listed, Probe, Server},
    store::{Memo, Store},
};

const DAY_MS: i64 = 24 * 3600 * 1000;

#[derive(Clone)]
pub struct Route {
    pub server: Server,
    pub model: String,
}

/// A model that a server lists.
#[derive(Clone)]
pub struct Offer {
    pub profile: Option<String>,
    pub server: Server,
    pub listed: Listed,
}

pub enum Unrouted {
    /// The user has to pick.
    Several(Vec<Offer>),
    /// The server is starting, and cannot say yet what it serves.
    Loading(String),
    Failed(Error),
}

/// What the user picked, under its server's URL and under "" for any server.
#[derive(Serialize, Deserialize)]
struct Pick {
    base_url: String,
    model: String,
}

impl Memo for Pick {
    const KIND: &'static str = "pick";
}

/// A window that an overflow error named. It holds while the probe and the setting say what they
/// said then, so a server that was given more room is not held to the old figure. Where the probe
/// says nothing, that cannot be seen, and it holds for a day.
#[derive(Serialize, Deserialize)]
struct Learnt {
    window: u32,
    #[serde(default)]
    time_ms: i64,
    beside: (Option<u32>, Option<u32>),
}

impl Memo for Learnt {
    const KIND: &'static str = "window";
}

impl Route {
    /// `last` is where the session went before, for settings that name no server.
    pub async fn find(
        backends: &Backends,
        store: &Store,
        settings: &Settings,
        last: Option<&Setup>,
    ) -> Result<Self, Unrouted> {
        let server = match last {
            _ if settings.server.names_a_server() => Some(connect(backends, settings).await?),
            Some(last) => Some(reconnect(backends, last).await?),
            None => None,
        };
        let (offers, subject) = match (server, &settings.model) {
            (Some(server), Some(model)) => {
                let model = model.clone();
                return Ok(Self { server, model });
            }
            (Some(server), None) => (offers_of(&server).await?, server.url().to_string()),
            (None, _) => (discover(backends, settings).await, String::new()),
        };
        match &settings.model {
            Some(model) => Self::serving(&offers, model),
            None => Self::pick(offers, store.recall(&subject)?.as_ref()),
        }
    }

    pub fn remember(&self, store: &Store) -> Result<()> {
        let pick = Pick {
            base_url: self.server.url().to_string(),
            model: self.model.clone(),
        };
        store.remember("", &pick)?;
        store.remember(&pick.base_url, &pick)
    }

    /// The smallest of the setting, the probe and what an error taught, with where it came from.
    pub fn window<'a>(
        &self,
        store: &Store,
        settings: &'a Settings,
        probe: &Probe,
    ) -> Result<Option<(u32, &'a str)>> {
        let learnt: Option<Learnt> = store.recall(&self.subject())?;
        let learnt = learnt.filter(|learnt| {
            learnt.beside == (probe.window, settings.context_window)
                && (probe.window.is_some()
                    || Timestamp::now().as_millisecond() - learnt.time_ms < DAY_MS)
        });
        let known = [
            (probe.window, "the server"),
            (settings.context_window, settings.source("context_window")),
            (learnt.map(|learnt| learnt.window), "an overflow error"),
        ];
        let known = known
            .into_iter()
            .filter_map(|(window, source)| Some((window?, source)));
        Ok(known
            .filter(|&(window, _)| window > 0)
            .min_by_key(|&(window, _)| window))
    }

    pub fn learn_window(
        &self,
        store: &Store,
        settings: &Settings,
        probe: &Probe,
        window: u32,
    ) -> Result<()> {
        let beside = (probe.window, settings.context_window);
        let time_ms = Timestamp::now().as_millisecond();
        store.remember(
            &self.subject(),
            &Learnt {
                window,
                time_ms,
                beside,
            },
        )
    }

    /// Returns whether there was anything to forget.
    pub fn forget_window(&self, store: &Store) -> Result<bool> {
        store.forget::<Learnt>(&self.subject())
    }

    pub fn explain(&self, failure: &Failure) -> String {
        self.server.explain(&self.model, failure)
    }

    fn subject(&self) -> String {
        format!("{} {}", self.server.url(), self.model)
    }

    /// The first server that lists the model. Failing that the first one, whose probe will warn.
    fn serving(offers: &[Offer], model: &str) -> Result<Self, Unrouted> {
        let lists = |offer: &&Offer| offer.server.provider().same_model(&offer.listed.id, model);
        let offer = offers.iter().find(lists).or(offers.first());
        Ok(Self {
            server: offer.ok_or_else(nothing_found)?.server.clone(),
            model: model.to_owned(),
        })
    }

    fn pick(offers: Vec<Offer>, pick: Option<&Pick>) -> Result<Self, Unrouted> {
        let is_pick = |offer: &&Offer| {
            pick.is_some_and(|pick| {
                offer.server.url().as_str() == pick.base_url && offer.listed.id == pick.model
            })
        };
        let loaded: Vec<_> = offers.iter().filter(|offer| offer.listed.loaded).collect();
        let offer = match (offers.iter().find(is_pick), &loaded[..], &offers[..]) {
            (Some(offer), ..) | (_, &[offer], _) | (.., [offer]) => offer,
            (.., []) => return Err(nothing_found().into()),
            _ => return Err(Unrouted::Several(offers)),
        };
        Ok(Self {
            server: offer.server.clone(),
            model: offer.listed.id.clone(),
        })
    }
}

/// What the configured server, each profile's and each discovered one offer, and what went wrong.
pub async fn survey(
    backends: &Backends,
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
    let ask = async |settings| offers_of(&connect(backends, settings).await?).await;
    let asking = join_all(configured.iter().map(ask));
    let (answers, discovered) = tokio::join!(asking, discover(backends, settings));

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
            Err(unrouted) => problems.push(Error::from(unrouted).to_string()),
        }
    }
    offers.extend(discovered);
    let mut distinct: Vec<Offer> = Vec::new();
    for offer in offers {
        let repeats = |known: &Offer| {
            known.listed.id == offer.listed.id
                && known.server.is_same_as(&offer.server)
                && (offer.profile.is_none() || offer.profile == known.profile)
        };
        if !distinct.iter().any(repeats) {
            distinct.push(offer);
        }
    }
    problems.dedup();
    Ok((distinct, problems))
}

/// The server that the settings name.
pub async fn connect(backends: &Backends, settings: &Settings) -> Result<Server, Unrouted> {
    let named = &settings.server;
    let key = named.api_key_env.as_ref().map(|variable| Key {
        variable: variable.clone(),
        value: settings.environment.get(variable).map(str::to_owned),
    });
    let bad = |key, problem| Error::Blocked(format!("{key} ({}): {problem}", settings.source(key)));
    let provider = match (named.provider, &named.base_url) {
        (Some(provider), _) => provider,
        (None, written) => {
            let url = GENERIC.url(written.as_deref().unwrap_or_default());
            let url = url.map_err(|problem| bad("base_url", problem))?;
            match backends.identify(&url, key.as_ref()).await {
                Err(Failure::Loading(words)) => return Err(Unrouted::Loading(words)),
                identified => identified.unwrap_or(GENERIC),
            }
        }
    };
    let url = named.base_url.as_deref().or(provider.default_url);
    let url = url.ok_or_else(|| bad("provider", format!("{} needs a base_url", provider.name)))?;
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
    Ok(backends.connect(&address).await)
}

async fn reconnect(backends: &Backends, last: &Setup) -> Result<Server> {
    let provider = provider::named(&last.provider).unwrap_or(GENERIC);
    let address = Address {
        provider,
        url: provider.url(&last.base_url).map_err(Error::Blocked)?,
        fallback: None,
        key: None,
    };
    Ok(backends.connect(&address).await)
}

async fn offers_of(server: &Server) -> Result<Vec<Offer>, Unrouted> {
    match server.models().await {
        Ok(models) if models.is_empty() => Err(Error::Blocked(format!(
            "{} lists no model: add one there, or name one with --model",
            server.url()
        ))
        .into()),
        Ok(models) => Ok(offers(server, models).collect()),
        Err(failure @ Failure::Loading(_)) => Err(Unrouted::Loading(failure.to_string())),
        Err(failure) => Err(Error::Unavailable(server.explain("", &failure)).into()),
    }
}

async fn discover(backends: &Backends, settings: &Settings) -> Vec<Offer> {
    let environment = &settings.environment;
    let hosts = provider::ALL.iter().filter_map(|row| {
        let host = environment.get(row.host_variable?)?;
        Some(row.url_from_host(host).ok()?.to_string())
    });
    let hosts = hosts.collect::<Vec<_>>().join(",");
    let mut found = Vec::new();
    if !hosts.is_empty() {
        found = backends.discover(Some(&hosts)).await;
    }
    if found.is_empty() {
        found = backends.discover(environment.get("MM_DISCOVER")).await;
    }
    let each = |(server, models)| offers(&server, models).collect::<Vec<_>>();
    found.into_iter().flat_map(each).collect()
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
        "found no running server with a model: start llama-server, Ollama, llmman or Docker Model \
         Runner, or name a server with --base-url"
            .into(),
    )
}

impl From<Error> for Unrouted {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Unrouted> for Error {
    fn from(unrouted: Unrouted) -> Self {
        match unrouted {
            Unrouted::Several(offers) => {
                let names: Vec<_> = offers.iter().map(|offer| &*offer.listed.id).collect();
                let names = names.join(", ");
                Self::Blocked(format!("pick a model with --model or `model:`: {names}"))
            }
            Unrouted::Loading(words) => Self::Unavailable(words),
            Unrouted::Failed(error) => error,
        }
    }
}
