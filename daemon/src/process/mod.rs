//! The daemon as a process: one per data directory, from its start to a clean stop.

mod lock;
mod logs;
mod service_manager;
mod socket;

use std::{
    env, fs,
    io::{self, Write},
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use lock::Claim;
use mm_proto::paths::Paths;
use socket::Socket;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    agent::Services,
    api::{
        gateway::Gateway,
        grpc::{About, Api},
    },
    files::path::create_private,
    log::now_ms,
    models::Models,
    project::Vaults,
    session::Sessions,
    store::Store,
    tools::Tools,
};

/// The work is waiting for servers and clients, so more threads would only cost memory.
const MOST_THREADS: usize = 4;
/// How long a client that has stopped reading can delay the exit.
const GRACE: Duration = Duration::from_secs(1);

/// A detached daemon leaves its terminal, logs to files, and prints its socket once it is ready.
pub fn run(detached: bool) -> Result<()> {
    let paths = Paths::from_env()?;
    // Before any thread starts, since it edits the environment.
    let inherited = service_manager::inherited_socket()?;
    create_private(&paths.data)?;
    let lock = match lock::claim(&paths)? {
        Claim::Ours(lock) => lock,
        Claim::Taken(socket) if detached => {
            announce(&socket);
            return Ok(());
        }
        Claim::Taken(socket) => bail!("mmd is running already, on {}", socket.display()),
    };
    if detached {
        // `setsid` fails only for a group leader, which a shell's job control makes.
        let _ = rustix::process::setsid();
    }
    logs::start(detached.then_some(&*paths.logs))?;
    let store = Arc::new(Store::open(&paths.data)?);
    let services = Services {
        models: Arc::new(Models::new(store.clone(), paths.clone())),
        store,
        tools: Tools::new(&paths),
        vaults: Vaults::new(&paths),
        paths,
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let mut runtime = runtime::Builder::new_multi_thread();
    let runtime = runtime
        .worker_threads(threads.min(MOST_THREADS))
        .enable_all()
        .build()?;
    let served = runtime.block_on(async {
        let socket = Socket::open(&services.paths.socket, inherited)?;
        lock.announce(socket.path())?;
        serve(Arc::new(services), socket, detached).await
    });
    runtime.shutdown_timeout(GRACE);
    served
}

async fn serve(services: Arc<Services>, socket: Socket, detached: bool) -> Result<()> {
    let shutdown = CancellationToken::new();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let sessions = Sessions::new(services.clone());
    sessions.remove_ephemeral().await;
    let gateway = Gateway::new(services.models.clone());
    if let Some(error) = gateway.refresh().await.error {
        tracing::warn!(error, "the gateway is off");
    }
    let api = Api {
        sessions: sessions.clone(),
        gateway,
        about: about(socket.path(), detached),
        shutdown: shutdown.clone(),
    };
    // Otherwise the daemon would keep the directory of the first client busy.
    env::set_current_dir("/")?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        socket = api.about.socket,
        "listening"
    );
    service_manager::ready(socket.path());
    if detached {
        announce(socket.path());
    }

    let closing = CancellationToken::new();
    let mut server =
        tokio::spawn(api.serve(socket.connections()?, closing.clone().cancelled_owned()));
    tokio::select! {
        failed = &mut server => return failed?,
        () = shutdown.cancelled() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hangup.recv() => {}
    }
    tracing::info!("stopping");
    service_manager::stopping();
    sessions.shutdown().await;
    sessions.remove_ephemeral().await;
    // Before the socket goes, so that whoever waits for the stop finds the caches saved.
    services.models.shutdown().await;
    closing.cancel();
    let _ = tokio::join!(timeout(GRACE, server), services.tools.shutdown());
    Ok(())
}

fn about(socket: &Path, detached: bool) -> About {
    let executable = env::current_exe().unwrap_or_default();
    let modified = fs::metadata(&executable).and_then(|metadata| metadata.modified());
    let modified = modified
        .ok()
        .and_then(|time| jiff::Timestamp::try_from(time).ok());
    About {
        socket: socket.to_string_lossy().into(),
        executable: executable.to_string_lossy().into(),
        executable_time_ms: modified.map_or(0, jiff::Timestamp::as_millisecond),
        start_time_ms: now_ms(),
        managed: !detached && service_manager::is_managed(),
    }
}

fn announce(socket: &Path) {
    // The client that started us may be gone, and others can use the daemon all the same.
    let _ = writeln!(io::stdout(), "{}", socket.display());
}
