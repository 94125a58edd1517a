//! The ways in: gRPC for clients, Ollama's HTTP API, and the checks of `mm doctor`.

mod doctor;
pub mod gateway;
pub mod grpc;
