//! Accepts the gateway's connections, within bounds that leave the daemon descriptors for its own work.

use std::{sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore};

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 384;
/// How long a connection may stay open without a request.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// Unlike `axum::serve`, this bounds the number of connections and their idle time.
pub async fn serve(mut listener: TcpListener, router: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(IDLE_LIMIT);
    while let Ok(permit) = room.clone().acquire_owned().await {
        let (socket, _) = Listener::accept(&mut listener).await;
        // Each line of a stream has to leave at once.
        _ = socket.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone());
        let connection = http.serve_connection(TokioIo::new(socket), service);
        tokio::spawn(async move {
            _ = connection.await;
            drop(permit);
        });
    }
}
