//! Removes the sessions that were never meant to be kept.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::{handle::Session, registry::Sessions};
use crate::{core::error::Error, store::Purpose};

impl Sessions {
    /// Call it when a client has stopped following the session.
    pub fn client_left(self: &Arc<Self>, session: &Session) {
        let status = session.log().status();
        if status.clients.is_empty() && self.is_ephemeral(status.row.key) {
            self.discard(status.row.id.clone());
        }
    }

    /// For a daemon that starts, since one that was killed leaves them behind, or that stops.
    pub async fn remove_ephemeral(self: &Arc<Self>) {
        // A database that cannot be read fails each call with its own error.
        for id in self.services.store.ephemeral_sessions().unwrap_or_default() {
            _ = self.discard(id).await;
        }
    }

    pub(super) fn is_ephemeral(&self, key: i64) -> bool {
        matches!(
            self.services.store.purpose(key),
            Ok(Some(Purpose::Ephemeral))
        )
    }

    pub(super) fn discard(self: &Arc<Self>, id: String) -> JoinHandle<()> {
        let sessions = self.clone();
        tokio::spawn(async move {
            match sessions.delete(id).await {
                Ok(_) | Err(Error::NotFound(_)) => {}
                Err(error) => tracing::warn!(%error, "cannot remove an ephemeral session"),
            }
        })
    }
}
