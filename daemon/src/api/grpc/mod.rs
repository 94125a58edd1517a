//! The gRPC face. Protobuf types stay inside this module.

mod ask;
mod changes;
mod context;
mod engine;
mod follow;
mod inbound;
mod mcp;
mod outbound;
mod rules;
mod service;
mod tuning;

use std::sync::Arc;

use futures_util::Stream;
use mm_proto::{
    DESCRIPTORS, MAX_MESSAGE_BYTES,
    v1::{agent_service_server::AgentServiceServer, engine_service_server::EngineServiceServer},
};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Status,
    service::InterceptorLayer,
    transport::{Server, server::UdsConnectInfo},
};

use crate::{api::gateway::Gateway, core::error::Error, session::Sessions};

/// What Status says that never changes while the daemon runs.
pub struct About {
    pub socket: String,
    pub executable: String,
    pub executable_time_ms: i64,
    pub start_time_ms: i64,
    pub managed: bool,
}

pub struct Api {
    pub sessions: Arc<Sessions>,
    pub gateway: Gateway,
    pub about: About,
    /// Cancelled to ask the daemon to stop.
    pub shutdown: CancellationToken,
}

impl Api {
    /// Serves until `closing` resolves and the open calls have ended.
    pub async fn serve(
        self,
        connections: impl Stream<Item = std::io::Result<UnixStream>>,
        closing: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<AgentServiceServer<Self>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let engine = engine::EngineApi::new(self.sessions.services.clone());
        Server::builder()
            .layer(InterceptorLayer::new(check_peer))
            .add_service(AgentServiceServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(EngineServiceServer::new(engine))
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .serve_with_incoming_shutdown(connections, closing)
            .await?;
        Ok(())
    }
}

/// The socket's mode keeps other users out, except root and a socket that was opened up by mistake.
fn check_peer(request: Request<()>) -> Result<Request<()>, Status> {
    let connection = request.extensions().get::<UdsConnectInfo>();
    let peer = connection.and_then(|connection| connection.peer_cred);
    if peer.is_some_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
        return Ok(request);
    }
    Err(Status::permission_denied(
        "this daemon belongs to another user",
    ))
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => Self::invalid_argument(message),
            Error::NotFound(message) => Self::not_found(message),
            Error::Exists(message) => Self::already_exists(message),
            Error::Blocked(message) => Self::failed_precondition(message),
            Error::Full(message) => Self::resource_exhausted(message),
            Error::Unavailable(message) => Self::unavailable(message),
            Error::Storage(message) => Self::internal(message),
        }
    }
}
