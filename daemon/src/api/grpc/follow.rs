//! The stream of `Follow`, and what its client's leaving does to a session.

use std::sync::Arc;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use mm_proto::v1 as pb;
use tonic::Status;

use super::{
    inbound::{self, number},
    outbound,
};
use crate::{
    core::error::Result,
    log::Cursor,
    session::{Session, Sessions},
};

pub type Items = BoxStream<'static, Result<pb::FollowResponse, Status>>;

pub fn follow(sessions: &Arc<Sessions>, request: &pb::FollowRequest) -> Result<Items> {
    let session = sessions.open(&request.session)?;
    let cursor = Cursor {
        after: request.after,
        text: request.text_offset as usize,
        reasoning: request.reasoning_offset as usize,
    };
    let name = (!request.replay_only).then(|| inbound::client_name(&request.client_name));
    let owned_turn = number(request.cancel_turn_on_close).filter(|_| name.is_some());
    let sessions = name.is_some().then(|| sessions.clone());
    let follower = session.follow(cursor, request.last_turns as usize, name)?;
    let attached = Attached {
        session,
        owned_turn,
        sessions,
    };
    // As one value, so that the follower has left by the time that `attached` is dropped.
    let items = stream::try_unfold((follower, attached), async |mut both| {
        let item = both.0.next().await?.map(outbound::item);
        Ok(item.map(|item| (item, both)))
    });
    Ok(items.boxed())
}

/// Keeps a session in memory while a client follows it.
struct Attached {
    session: Arc<Session>,
    owned_turn: Option<u64>,
    /// Unset for a replay, which does not count as a client.
    sessions: Option<Arc<Sessions>>,
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Some(turn) = self.owned_turn {
            self.session.abandon(turn);
        }
        if let Some(sessions) = &self.sessions {
            sessions.client_left(&self.session);
        }
    }
}
