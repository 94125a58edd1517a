//! `TuneEngine` and `ForgetTuning`.

use std::{sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use mm_proto::v1::{self as pb, tune_engine_response::Step};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tonic::Status;

use super::inbound::Caller;
use crate::{
    agent::Services,
    config::Settings,
    core::error::{Error, Result},
    models::engine::{
        Tuned,
        tuning::{self, Order, TuneProgress},
    },
};

const TICK: Duration = Duration::from_millis(500);
const USUAL_SECONDS: u32 = 15 * 60;
const USUAL_DEPTH: u32 = 12_288;
const LEAST_DEPTH: u32 = 256;

pub async fn tune(
    services: Arc<Services>,
    request: pb::TuneEngineRequest,
) -> Result<BoxStream<'static, Result<pb::TuneEngineResponse, Status>>> {
    let or = |given: u32, usual: u32| if given == 0 { usual } else { given };
    let (seconds, depth) = (
        or(request.seconds, USUAL_SECONDS),
        or(request.depth, USUAL_DEPTH),
    );
    if depth < LEAST_DEPTH {
        return Err(Error::Invalid(format!(
            "the depth is at least {LEAST_DEPTH} tokens"
        )));
    }
    let (model, settings) = target(&services, request.caller, request.model).await?;
    let store = services.store.clone();
    let runs = spawn_blocking(move || tuning::recent_runs(&store)).await;
    let order = Order {
        model,
        settings,
        limit: Duration::from_secs(seconds.into()),
        depth: depth as usize,
        unless_tuned: request.unless_tuned,
        runs: runs.map_err(|_| Error::stopping())??,
    };
    let (sender, progress) = watch::channel(TuneProgress::default());
    let task = tokio::spawn(async move {
        tuning::tune(services.models.engine(), order, &services.paths, sender).await
    });
    let steps = stream::unfold(Some((task, progress)), move |state| async move {
        let (mut task, progress) = state?;
        tokio::select! {
            ended = &mut task => {
                let ended = ended.unwrap_or_else(|_| Err(Error::stopping()));
                Some((ended.map(|tuned| Step::Result(result(tuned))), None))
            }
            () = sleep(TICK) => {
                let TuneProgress { doing, spent, paused } = progress.borrow().clone();
                let spent_seconds = spent.as_secs() as u32;
                let step = pb::TuneProgress { doing, spent_seconds, limit_seconds: seconds, paused };
                Some((Ok(Step::Progress(step)), Some((task, progress))))
            }
        }
    });
    let reply = |step: Result<Step>| Ok(pb::TuneEngineResponse { step: Some(step?) });
    Ok(steps.map(reply).boxed())
}

pub async fn forget(
    services: &Services,
    request: pb::ForgetTuningRequest,
) -> Result<pb::ForgetTuningResponse> {
    let (model, settings) = target(services, request.caller, request.model).await?;
    let engine = services.models.engine();
    let was_tuned = tuning::forget(engine, &model, &settings, &services.paths).await?;
    Ok(pb::ForgetTuningResponse { was_tuned })
}

/// The model that was named, or else the one that the engine runs for this caller.
async fn target(
    services: &Services,
    caller: Option<pb::Caller>,
    named: String,
) -> Result<(String, Arc<Settings>)> {
    let caller = Caller::from(caller);
    let settings = services.settings(&caller.environment, &caller.directory()?, &caller.choice)?;
    let settings = Arc::new(settings);
    if !named.is_empty() {
        return Ok((named, settings));
    }
    if !settings.server.provider.is_some_and(|it| it.supervised) {
        let message = "only the built-in engine can be tuned: run `mm setup`, or name a GGUF file \
                       with --model to measure flags for your own llama-server";
        return Err(Error::Blocked(message.into()));
    }
    let model = services.models.resolve(&settings, None).await?;
    Ok((model.name().into(), settings))
}

fn result(tuned: Tuned) -> pb::Tuning {
    pb::Tuning {
        model: tuned.model,
        args: tuned.args,
        speeds: Vec::from_iter(tuned.speeds.into_iter().map(|it| pb::TunedSpeed {
            what: it.what,
            before: it.before,
            after: it.after,
        })),
        seconds: tuned.seconds as u32,
        from_sessions: tuned.from_sessions,
        note: tuned.note,
    }
}
