//! One tuning, from the order to the stored result.

use std::{sync::Arc, time::Duration};

use mm_proto::paths::Paths;
use tokio::sync::watch;

use super::{
    rig::{Halt, Progress, Rig},
    samples::Samples,
    search::{Search, unless_failed},
    workload::Workload,
};
use crate::{
    config::Settings,
    core::error::{Error, Result},
    models::engine::{
        model_files::find_model,
        replay::script::Entry,
        running::{Engine, Launch},
        tuned::{self, Speed, Tuned, Tuning},
    },
};

pub struct Order {
    pub model: String,
    pub settings: Arc<Settings>,
    pub limit: Duration,
    pub depth: usize,
    /// A stored result that still holds is returned as it is.
    pub unless_tuned: bool,
    pub runs: Vec<Vec<Entry>>,
}

/// It stops, and stores nothing, when nobody watches `progress` any more. It must not be dropped.
pub async fn tune(
    engine: &Arc<Engine>,
    order: Order,
    paths: &Paths,
    progress: watch::Sender<Progress>,
) -> Result<Tuned> {
    let launch = Arc::new(Launch::plan(&order.model, &order.settings, paths).await?);
    if let (Tuning::Current(tuned), true) = (&launch.tuning, order.unless_tuned) {
        return Ok(tuned.clone());
    }
    let stop = engine.begin_tuning().await?;
    let (settings, watched) = (order.settings.clone(), progress.clone());
    let mut rig = Rig::new(
        engine.clone(),
        settings,
        launch.clone(),
        order.limit,
        progress,
    );
    let stopped = || Error::Unavailable("tuning was stopped, and has changed nothing".into());
    let found = tokio::select! {
        biased;
        () = stop.cancelled() => Err(stopped()),
        () = watched.closed() => Err(stopped()),
        found = search(&mut rig, &order) => found.map_err(|halt| match halt {
            Halt::Failed(error) => error,
            Halt::OutOfTime => Error::Unavailable(
                "the time was too short to measure this model: run `mm engine tune --time 30m`".into(),
            ),
        }),
    };
    rig.rest().await;
    let stored = match &found {
        Ok(found) => tuned::store(paths, &launch.model.path, Some(found.clone())).await,
        Err(_) => Ok(false),
    };
    engine.end_tuning();
    stored.and(found)
}

/// Returns whether the model had been tuned.
pub async fn forget(
    engine: &Engine,
    model: &str,
    settings: &Settings,
    paths: &Paths,
) -> Result<bool> {
    let model = find_model(model, settings).await?;
    let had = tuned::store(paths, &model.path, None).await?;
    engine.plan_anew();
    Ok(had)
}

async fn search(rig: &mut Rig, order: &Order) -> Result<Tuned, Halt> {
    rig.say("Loading the model");
    let work = Workload::prepare(rig, &order.runs, order.depth).await?;
    let mut search = Search::begin(rig, &work).await?;
    let stages = async {
        search.attention().await?;
        search.threads().await?;
        unless_failed(search.batches().await)?;
        search.drafts().await
    };
    let note = match stages.await {
        Ok(()) => String::new(),
        Err(Halt::OutOfTime) => "the time ran out before everything was tried".into(),
        Err(Halt::Failed(error)) => format!("drafts were left out: {error}"),
    };
    let (before, after) = (&search.untuned, &search.best);
    let speed = |what: String, before: &Samples, after: &Samples| Speed {
        what,
        before: before.per_second(),
        after: after.per_second(),
    };
    let at = |verb: &str, depth: usize| format!("{verb}, {depth} tokens deep");
    let mut speeds = vec![
        speed(at("Writing", work.depth), &before.deep, &after.deep),
        speed(at("Writing", work.shallow), &before.shallow, &after.shallow),
        speed(at("Reading", work.depth), &before.reading, &after.reading),
    ];
    let free = search.free_writing.iter();
    speeds.extend(free.map(|it| speed("Writing, with MTP on top".into(), &it.0, &it.1)));
    let launch = search.rig.launch();
    Ok(Tuned {
        model: launch.model.name.clone(),
        identity: launch.identity.clone(),
        args: after.flags.args(),
        seconds: search.rig.spent().as_secs(),
        from_sessions: work.is_users,
        speeds,
        note,
    })
}
