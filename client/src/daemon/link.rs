//! The channel to whichever daemon serves this user's data, now or after a restart.

use std::{
    io::{self, ErrorKind},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{self, Poll},
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::TryFutureExt;
use hyper_util::rt::TokioIo;
use mm_proto::{
    MAX_MESSAGE_BYTES,
    paths::Paths,
    v1::{StatusRequest, StatusResponse, agent_service_client::AgentServiceClient},
};
use tokio::{
    net::UnixStream,
    time::{sleep, timeout},
};
use tonic::{
    Code, Status,
    body::Body,
    codegen::{BoxFuture, http},
    transport::{Channel, Endpoint},
};
use tower::{Service, ServiceExt};

use super::errors::is_disconnection;

/// While a call waits, the daemon is asked for a sign of life this often.
const TICK: Duration = Duration::from_secs(1);
/// How many ticks a sign of life may take. In a slow tunnel it can wait behind a large question.
const LOCAL_TICKS: u32 = 7;
const REMOTE_TICKS: u32 = 60;

#[derive(Clone)]
pub struct Link {
    dialler: Arc<Dialler>,
    channel: Channel,
}

struct Dialler {
    paths: Paths,
    remote: AtomicBool,
}

impl Link {
    /// Connects at the first call, and again after each loss.
    pub fn from_env(remote: bool) -> Result<Self> {
        let dialler = Arc::new(Dialler {
            paths: Paths::from_env()?,
            remote: remote.into(),
        });
        let shared = dialler.clone();
        let connector = tower::service_fn(move |_| {
            let dialler = shared.clone();
            async move { dialler.dial().await.map(TokioIo::new) }
        });
        let channel =
            Endpoint::from_static("http://localhost").connect_with_connector_lazy(connector);
        Ok(Self { dialler, channel })
    }

    pub fn paths(&self) -> &Paths {
        &self.dialler.paths
    }

    /// Says whether the socket leads to another machine.
    pub fn set_remote(&self, remote: bool) {
        self.dialler.remote.store(remote, Relaxed);
    }

    pub fn is_remote(&self) -> bool {
        self.dialler.remote.load(Relaxed)
    }

    pub fn rpc(&self) -> AgentServiceClient<Self> {
        AgentServiceClient::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// `None` if no daemon is there, or if it is on its way out.
    pub async fn status(&self) -> Result<Option<StatusResponse>> {
        let socket = self.paths().socket.display();
        match self.rpc().status(StatusRequest {}).await {
            Ok(reply) => Ok(Some(reply.into_inner())),
            Err(status) if is_disconnection(&status) => match self.dialler.dial().await {
                Err(error) if !is_absence(&error) => {
                    Err(error).with_context(|| format!("cannot connect to {socket}"))
                }
                _ => Ok(None),
            },
            Err(status) if status.code() == Code::Unavailable => Ok(None),
            Err(status) => Err(status.into()),
        }
    }

    /// True if the socket file is there and nothing listens on it.
    pub async fn is_stale(&self) -> bool {
        let dialled = self.dialler.dial().await;
        dialled.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }

    /// Lets `work` take any time, as long as the daemon shows that it is alive.
    pub async fn unless_stalled<T>(
        &self,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        tokio::select! {
            biased;
            result = work => result,
            () = self.stall() => Err(Status::deadline_exceeded(self.stall_advice())),
        }
    }

    /// Counts ticks, so that the time for which this process is suspended counts as one.
    async fn stall(&self) {
        let ticks = if self.is_remote() {
            REMOTE_TICKS
        } else {
            LOCAL_TICKS
        };
        let mut rpc = AgentServiceClient::new(self.channel.clone());
        'alive: loop {
            sleep(TICK).await;
            let mut reply = std::pin::pin!(rpc.status(StatusRequest {}));
            for _ in 0..ticks {
                if timeout(TICK, &mut reply).await.is_ok() {
                    continue 'alive;
                }
            }
            return;
        }
    }

    fn stall_advice(&self) -> String {
        let paths = self.paths();
        // `MM_SOCKET` may lead to another daemon than the one that holds this user's lock.
        let is_ours =
            !paths.socket.exists() || paths.announced_socket().as_ref() == Some(&paths.socket);
        match paths.holder().filter(|_| is_ours) {
            Some(pid) => format!(
                "mmd (pid {pid}) does not answer: if it is suspended, run `kill -CONT {pid}`; \
                 otherwise end it with `kill -9 {pid}`, which keeps your sessions"
            ),
            None => format!(
                "mmd does not answer at {}: check the tunnel, and whether mmd is suspended there",
                paths.socket.display()
            ),
        }
    }
}

/// Every call goes through here, so none can wait for ever on a daemon that is suspended.
impl Service<http::Request<Body>> for Link {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = BoxFuture<Self::Response, Status>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let link = self.clone();
        let reply = self.channel.clone().oneshot(request);
        let reply = reply.map_err(|error| Status::from_error(error.into()));
        Box::pin(async move { link.unless_stalled(reply).await })
    }
}

impl Dialler {
    /// A daemon listens elsewhere if it was started under other XDG variables, or if the usual path
    /// is too long for a socket, and its lock says where. A local daemon is no stand-in for a
    /// remote one: it would run tools on the wrong machine.
    async fn dial(&self) -> io::Result<UnixStream> {
        let absence = match connect(&self.paths.socket).await {
            result if self.remote.load(Relaxed) => return result,
            Err(error) if is_absence(&error) => error,
            Err(error) if error.kind() == ErrorKind::InvalidInput => ErrorKind::NotFound.into(),
            result => return result,
        };
        connect(&self.paths.announced_socket().ok_or(absence)?).await
    }
}

/// Calls carry the whole environment, keys included, so only this user's process may get them.
async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(socket).await?;
    if stream.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    Ok(stream)
}

pub fn is_elsewhere(status: &StatusResponse) -> bool {
    status.host != host_name()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn is_absence(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset
    )
}
