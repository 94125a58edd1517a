//! The engine while it is being tuned: it runs with flags on trial, and serves no session.

use std::{fs, path::PathBuf, sync::Arc};

use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::{launch::Launch, supervisor::Engine};
use crate::{
    config::Settings,
    core::error::{Error, Result},
};

impl Engine {
    /// Ends idle work. The token is cancelled if tuning is to stop. `end_tuning` must follow.
    pub(in crate::models) async fn begin_tuning(&self) -> Result<CancellationToken> {
        let stop = CancellationToken::new();
        match &mut *self.tuning.lock() {
            Some(_) => {
                let message = "the engine is being tuned already: `mm engine stop` ends that";
                return Err(Error::Blocked(message.into()));
            }
            vacant => *vacant = Some(stop.clone()),
        }
        drop(self.queue.take_over().await);
        Ok(stop)
    }

    pub(in crate::models) fn end_tuning(&self) {
        let _ = block_in_place(|| fs::remove_dir_all(self.trial_directory()));
        self.plan_anew();
        *self.tuning.lock() = None;
    }

    /// Where a server on trial saves its slot, apart from the sessions' caches.
    pub(in crate::models) fn trial_directory(&self) -> PathBuf {
        self.places.caches.with_file_name("trial")
    }

    /// Replaces whatever runs, and waits for the model. Call it with a permit.
    pub(in crate::models) async fn start_trial(
        self: &Arc<Self>,
        launch: Launch,
        settings: &Arc<Settings>,
    ) -> Result<()> {
        let settings = settings.clone();
        let started = self.change(async move |engine| {
            engine.end_process().await;
            engine.plan_anew();
            let mut places = engine.places.clone();
            places.caches = engine.trial_directory();
            engine.start(&Arc::new(launch), &settings, &places)
        });
        started.await?.ready().await.map(drop)
    }

    pub(in crate::models) async fn end_trial(self: &Arc<Self>) {
        self.change(async |engine| {
            if engine.process().is_some_and(|it| it.launch.is_on_trial) {
                engine.end_process().await;
            }
        })
        .await;
    }
}
