//! Ollama's API over the configured server, for apps that speak nothing else.
//!
//! It shares the servers and their queues with sessions, and has no way to sessions, tools or files.

mod access;
mod connections;
mod error;
mod policy;
mod routes;
mod streaming;
pub mod translate;
mod upstream;

use std::{env, net::SocketAddr, path, sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, lookup_host},
    sync::Mutex,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use self::{
    policy::{Binding, Policy},
    upstream::Shared,
};
use crate::{config::Environment, core::provider, models::Models};

/// Variables that pick a server for one run. The daemon may have inherited them from any client.
const RUN_VARIABLES: [&str; 4] = ["MM_PROVIDER", "MM_BASE_URL", "MM_MODEL", "MM_MODE"];

/// Every command waits for the status, so a host name that does not resolve must fail soon.
const LOOKUP_LIMIT: Duration = Duration::from_secs(1);

/// Dropping the gateway closes its port.
pub struct Gateway {
    shared: Arc<Shared>,
    listening: Mutex<Option<Listening>>,
}

#[derive(Debug, Default)]
pub struct Status {
    pub address: Option<SocketAddr>,
    /// Why the gateway does not serve, if it should.
    pub error: Option<String>,
}

struct Listening {
    binding: Binding,
    task: AbortOnDropHandle<()>,
}

impl Gateway {
    pub fn new(models: Arc<Models>) -> Self {
        Self {
            shared: Arc::new(Shared::new(models, own_environment())),
            listening: Mutex::default(),
        }
    }

    /// Opens, moves or closes the port, as the user's file now says.
    pub async fn refresh(&self) -> Status {
        let mut listening = self.listening.lock().await;
        let error = self.follow_settings(&mut listening).await.err();
        let serving = listening.as_ref().filter(|_| error.is_none());
        let address = serving.map(|it| it.binding.address);
        Status { address, error }
    }

    async fn follow_settings(&self, listening: &mut Option<Listening>) -> Result<(), String> {
        let policy = match self.shared.settings() {
            Ok(settings) => Policy::new(settings)?,
            // Nothing shows that a gateway is wanted, and every command reports the file's fault.
            Err(_) if listening.is_none() => return Ok(()),
            Err(error) => return Err(error.to_string()),
        };
        if let Some(old) = listening.take_if(|it| policy.listen() != Some(&it.binding.written)) {
            old.task.abort();
            // The new listener may need the same port.
            let _ = old.task.await;
        }
        match (&*listening, policy.listen()) {
            (Some(open), _) => policy.may_serve(open.binding.address),
            (None, Some(written)) => {
                *listening = Some(self.listen(&policy, written).await?);
                Ok(())
            }
            (None, None) => Ok(()),
        }
    }

    async fn listen(&self, policy: &Policy, written: &str) -> Result<Listening, String> {
        let addresses = timeout(LOOKUP_LIMIT, lookup_host(written)).await;
        let addresses = addresses.into_iter().flatten().flatten();
        let wanted = addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| {
            format!("gateway.listen: {written:?} is not an address such as 127.0.0.1:11435")
        })?;
        policy.may_serve(wanted)?;
        let failed = |error| format!("cannot listen on {wanted} ({error}): change gateway.listen");
        let listener = TcpListener::bind(wanted).await.map_err(failed)?;
        let binding = Binding {
            written: written.to_owned(),
            address: listener.local_addr().map_err(failed)?,
        };
        tracing::info!(address = %binding.address, "the gateway is listening");
        let router = routes::router(Arc::clone(&self.shared), binding.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(connections::serve(listener, router)));
        Ok(Listening { binding, task })
    }
}

/// The gateway has no client, so the daemon's own variables name the user's file and hold the keys.
fn own_environment() -> Environment {
    let hosts = provider::ALL.iter().filter_map(|row| row.host_variable);
    let ignored: Vec<_> = hosts.chain(RUN_VARIABLES).collect();
    let variables = env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        // The daemon is about to leave the directory that it was started in.
        let value = match &*name {
            "MM_CONFIG" => path::absolute(value).ok()?.into(),
            _ => value,
        };
        Some((name, value.into_string().ok()?))
    });
    variables
        .filter(|(name, _)| !ignored.contains(&&**name))
        .collect()
}
