//! Model servers: finding them, learning about their models, and using them in turn.
//!
//! [`Models::resolve`] turns settings into a [`Model`], and [`Model::acquire`] gives the [`Lease`]
//! that every request needs. What differs between servers comes from their row in `core::provider`.

mod advice;
mod cache;
mod description;
pub mod engine;
mod failure;
mod http;
mod in_flight;
mod lease;
mod library;
mod listing;
mod manner;
mod model;
mod piece;
mod probe;
mod queue;
mod reasoning;
mod request;
mod resolve;
mod result_images;
mod scrub;
mod server;
mod servers;
mod sse_event;
mod stream;
mod template;
#[cfg(test)]
mod tests;

pub use cache::{Cached, Read};
pub use failure::Failure;
pub use http::is_own_request;
pub use lease::{Api, Lease, Priority, Wait};
pub use model::Model;
pub use piece::Piece;
pub use probe::Probe;
pub use queue::Reservation;
pub use request::{Demand, Request};
pub use resolve::{Models, Offer, Origin, Unresolved};
pub use server::Server;
pub use stream::Stream;
pub use template::EarlierReasoning;
