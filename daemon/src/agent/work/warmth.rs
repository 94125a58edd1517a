//! What the server is believed to have cached of a session.
//!
//! No server tells before it is asked to read, and asking for less than it holds makes it drop the
//! rest. So the daemon keeps track.

use std::sync::Arc;

use super::Work;
use crate::core::chat::Prompt;

#[derive(Default)]
pub struct Warmth {
    last: Option<Last>,
    /// Its cache cannot go back to where a slice's placeholder question began.
    pub rereads_slices: bool,
    /// Its template leaves out the reasoning of earlier turns.
    pub drops_reasoning: bool,
    /// Turning reasoning off changes the start of its prompt.
    pub switch_rewrites_prefix: bool,
}

struct Last {
    read: Read,
    url: String,
    model: String,
    epoch: u64,
}

/// What a server last read for the session.
#[derive(Clone)]
pub enum Read {
    Messages(Prompt),
    /// As its template renders them.
    Text(Arc<str>),
}

pub enum Belief {
    Holds(Read),
    /// It has restarted or reloaded the model since.
    Lost,
    /// It has worked for somebody else since.
    Displaced,
    Unknown,
}

impl Work {
    pub fn server_has_read(&self, read: Read) {
        self.workspace.recollection().warmth.last = Some(Last {
            read,
            url: self.route.server.url().to_string(),
            model: self.route.model.clone(),
            epoch: self.probe.epoch,
        });
    }

    /// For a model that has only just been loaded.
    pub fn server_has_read_nothing(&self) {
        self.server_has_read(Read::Messages(Prompt::default()));
    }

    /// Ask before entering the queue, which then counts this session as the last user.
    pub fn is_displaced(&self) -> bool {
        let last_user = self.route.server.queue().last_user();
        last_user.is_some_and(|user| user != self.log().id)
    }

    pub fn belief(&self) -> Belief {
        let then = self.log().read(|state| state.turns.server_instance.clone());
        let restarted = then.is_some() && then != self.probe.instance;
        let url = self.route.server.url().as_str();
        let here = |last: &&Last| last.url == url && last.model == self.route.model;
        let recollection = self.workspace.recollection();
        match recollection.warmth.last.as_ref().filter(here) {
            Some(last) if last.epoch != self.probe.epoch => Belief::Lost,
            None if restarted => Belief::Lost,
            _ if self.is_displaced() => Belief::Displaced,
            Some(last) => Belief::Holds(last.read.clone()),
            None => Belief::Unknown,
        }
    }
}
