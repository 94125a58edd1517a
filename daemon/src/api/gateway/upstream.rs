//! The server behind the gateway: its models by the names that clients use, and a lease on one.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};
use url::Url;

use super::{
    error::{Error, Result},
    policy::Policy,
    translate::{
        capabilities::Capabilities,
        names::{Model, Names},
    },
};
use crate::{
    config::{Environment, Settings},
    core::choice::Choice,
    models::{self, Lease, Models, Priority, Server, Unresolved},
};

/// Requests that run or wait.
const MAX_REQUESTS: usize = 256;
/// For this long, a name that the server listed is taken without asking again.
const LIST_FRESH: Duration = Duration::from_secs(5);
/// A cautious figure, for telling whether requests fit side by side.
const BYTES_PER_TOKEN: usize = 3;

/// What outlives a request.
pub struct Shared {
    models: Arc<Models>,
    environment: Environment,
    room: Arc<Semaphore>,
    last_list: watch::Sender<Option<List>>,
}

struct List {
    url: Url,
    taken: Instant,
    ids: Vec<String>,
}

/// What a request that was let in works with.
pub struct Context {
    pub shared: Arc<Shared>,
    pub policy: Policy,
}

/// The model that a request names.
pub struct Target {
    /// As clients know it.
    pub listed: Model,
    pub model: models::Model,
}

/// A request's lease, and its share of `MAX_REQUESTS`.
pub struct Admitted {
    pub lease: Lease,
    _room: OwnedSemaphorePermit,
}

impl Shared {
    pub fn new(models: Arc<Models>, environment: Environment) -> Self {
        Self {
            models,
            environment,
            room: Arc::new(Semaphore::new(MAX_REQUESTS)),
            last_list: watch::Sender::default(),
        }
    }

    pub fn settings(&self) -> crate::core::error::Result<Settings> {
        Settings::load(&self.environment, None, &Choice::default())
    }
}

impl Context {
    /// The server, and what it offers now.
    pub async fn catalogue(&self) -> Result<(Server, Names)> {
        let server = self.server().await?;
        let names = self.list(&server).await?;
        Ok((server, names))
    }

    pub async fn target(&self, asked: &str) -> Result<Target> {
        let server = self.server().await?;
        let model = match self.known(&server, asked) {
            Some((model, age)) if age < LIST_FRESH => Some(model),
            known => {
                // The name most likely means what it did, so its probe need not wait for the list.
                let id = known.and_then(|(model, _)| model.id);
                let probe = OptionFuture::from(id.as_deref().map(|id| self.probed(&server, id)));
                tokio::join!(self.list(&server), probe).0?.find(asked)
            }
        };
        let model = model.ok_or_else(|| Error::new(404, format!("model '{asked}' not found")))?;
        let id = model.id.clone().ok_or_else(|| {
            Error::new(
                503,
                format!("'{asked}' is an alias for a model that the server lacks"),
            )
        })?;
        Ok(Target {
            model: self.probed(&server, &id).await,
            listed: model,
        })
    }

    /// A server that schedules by itself is not asked: it tells only a window, which queueing does
    /// not need there, and it may be far away and list hundreds of models.
    pub async fn probed(&self, server: &Server, id: &str) -> models::Model {
        let mut model = self
            .shared
            .models
            .model(server.clone(), id, &self.policy.settings);
        if !server.provider().scales {
            // A probe only advises.
            let _ = model.refresh().await;
        }
        model
    }

    pub fn capabilities(&self, listed: &Model, model: &models::Model) -> Capabilities {
        Capabilities::new(
            listed,
            model.probe(),
            &self.policy.settings.gateway.capabilities,
        )
    }

    pub async fn admit(&self, model: &models::Model, bytes: usize) -> Result<Admitted> {
        let room = Arc::clone(&self.shared.room).try_acquire_owned();
        let full = |_| {
            Error::new(
                429,
                format!("{MAX_REQUESTS} requests are under way already"),
            )
        };
        let room = room.map_err(full)?;
        let tokens = u32::try_from(bytes / BYTES_PER_TOKEN).unwrap_or(u32::MAX);
        let lease = model
            .acquire("gateway", tokens, Priority::Relayed, |_| {})
            .await;
        Ok(Admitted {
            lease: lease.map_err(|error| Error::new(503, error.to_string()))?,
            _room: room,
        })
    }

    async fn server(&self) -> Result<Server> {
        let settings = &self.policy.settings;
        let server = self.shared.models.server(settings).await;
        server.map_err(|unresolved| match unresolved {
            Unresolved::Loading(words) => Error::new(503, words),
            _ if settings.server.names_a_server() => {
                Error::new(503, "mm's settings are faulty: see `mm doctor`")
            }
            _ => Error::new(502, "found no model server: name one in mm's settings"),
        })
    }

    async fn list(&self, server: &Server) -> Result<Names> {
        let ids = server.model_names(&self.policy.settings).await?;
        let names = self.names(server, &ids);
        let (url, taken) = (server.url().clone(), Instant::now());
        self.shared
            .last_list
            .send_replace(Some(List { url, taken, ids }));
        Ok(names)
    }

    /// The served model that the last list had under this name, and the age of that list.
    fn known(&self, server: &Server, asked: &str) -> Option<(Model, Duration)> {
        let list = self.shared.last_list.borrow();
        let list = list.as_ref().filter(|it| it.url == *server.url())?;
        let model = self.names(server, &list.ids).find(asked)?;
        model.id.is_some().then(|| (model, list.taken.elapsed()))
    }

    fn names(&self, server: &Server, ids: &[String]) -> Names {
        Names::new(
            server.provider(),
            ids,
            &self.policy.settings.gateway.aliases,
        )
    }
}
