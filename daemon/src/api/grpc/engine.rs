//! The calls of `mm.v1.EngineService`. `proto/mm/v1/engine.proto` says what each one does.

use std::{sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use mm_proto::v1::{
    self as pb, engine_service_server::EngineService, pull_model_response::Step as PullStep,
};
use tokio::{sync::watch, task::JoinHandle, time::sleep};
use tonic::{Request, Response, Status};

use super::{inbound::Caller, tuning};
use crate::{
    agent::Services,
    config::Settings,
    core::{
        choice::Choice,
        error::{Error, Result},
    },
    models::{
        Unresolved,
        engine::{Build, Downloads, EngineStatus, ModelFile, Plan, Progress, choose_model},
    },
};

/// How often a download reports.
const TICK: Duration = Duration::from_millis(200);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub struct EngineApi {
    services: Arc<Services>,
    downloads: Arc<Downloads>,
}

impl EngineApi {
    pub fn new(services: Arc<Services>) -> Self {
        Self {
            services,
            downloads: Arc::default(),
        }
    }

    /// Without the caller's flags: the engine is the same for all of them.
    fn settings(&self, caller: Option<pb::Caller>) -> Result<Settings> {
        let caller = Caller::from(caller);
        (self.services).settings(
            &caller.environment,
            &caller.directory()?,
            &Choice::default(),
        )
    }
}

#[tonic::async_trait]
impl EngineService for EngineApi {
    type InstallEngineStream = Replies<pb::InstallEngineResponse>;
    type PullModelStream = Replies<pb::PullModelResponse>;
    type TuneEngineStream = Replies<pb::TuneEngineResponse>;

    async fn check_first_run(
        &self,
        request: Request<pb::CheckFirstRunRequest>,
    ) -> Reply<pb::CheckFirstRunResponse> {
        let caller = Caller::from(request.into_inner().caller);
        let services = &self.services;
        let settings =
            services.settings(&caller.environment, &caller.directory()?, &caller.choice)?;
        let settings = Arc::new(settings);
        let found = services.models.resolve(&settings, None);
        let first_run = !settings.server.names_a_server()
            && settings.model.is_none()
            && settings.profiles.is_empty()
            && matches!(found.await, Err(Unresolved::Failed(_)));
        Ok(Response::new(pb::CheckFirstRunResponse { first_run }))
    }

    async fn plan_setup(
        &self,
        request: Request<pb::PlanSetupRequest>,
    ) -> Reply<pb::PlanSetupResponse> {
        let settings = self.settings(request.into_inner().caller)?;
        Ok(Response::new(plan(
            Plan::make(&settings, &self.services.paths).await,
        )))
    }

    async fn install_engine(
        &self,
        request: Request<pb::InstallEngineRequest>,
    ) -> Reply<Self::InstallEngineStream> {
        let (api, settings) = (self.clone(), self.settings(request.into_inner().caller)?);
        let (sender, watched) = watch::channel(Progress::default());
        let task = tokio::spawn(async move {
            let report = |progress| _ = sender.send(progress);
            (api.downloads
                .install_engine(&settings, &api.services.paths, report))
            .await?;
            Ok(None)
        });
        let step = |progress| pb::InstallEngineResponse {
            progress: Some(progress),
        };
        Ok(Response::new(follow(task, watched, step)))
    }

    async fn pull_model(
        &self,
        request: Request<pb::PullModelRequest>,
    ) -> Reply<Self::PullModelStream> {
        let pb::PullModelRequest {
            caller,
            name,
            make_default,
        } = request.into_inner();
        let (api, settings) = (self.clone(), self.settings(caller)?);
        let (sender, watched) = watch::channel(Progress::default());
        let task = tokio::spawn(async move {
            let report = |progress| _ = sender.send(progress);
            let model = if make_default {
                let paths = &api.services.paths;
                let (model, notes) =
                    choose_model(&name, &api.downloads, &settings, paths, report).await?;
                pb::PulledModel {
                    settings_file: settings.user_file.to_string_lossy().into(),
                    notes,
                    ..pulled(model)
                }
            } else {
                pulled(api.downloads.pull(&name, &settings, report).await?)
            };
            let step = Some(PullStep::Model(model));
            Ok(Some(pb::PullModelResponse { step }))
        });
        let step = |progress| pb::PullModelResponse {
            step: Some(PullStep::Progress(progress)),
        };
        Ok(Response::new(follow(task, watched, step)))
    }

    async fn get_engine(&self, _: Request<pb::GetEngineRequest>) -> Reply<pb::GetEngineResponse> {
        Ok(Response::new(status(
            self.services.models.engine().status(),
        )))
    }

    async fn get_engine_log(
        &self,
        _: Request<pb::GetEngineLogRequest>,
    ) -> Reply<pb::GetEngineLogResponse> {
        let text = self.services.models.engine().log();
        Ok(Response::new(pb::GetEngineLogResponse { text }))
    }

    async fn stop_engine(
        &self,
        _: Request<pb::StopEngineRequest>,
    ) -> Reply<pb::StopEngineResponse> {
        let was_running = self.services.models.engine().stop().await?;
        Ok(Response::new(pb::StopEngineResponse { was_running }))
    }

    async fn tune_engine(
        &self,
        request: Request<pb::TuneEngineRequest>,
    ) -> Reply<Self::TuneEngineStream> {
        let steps = tuning::tune(self.services.clone(), request.into_inner()).await?;
        Ok(Response::new(steps))
    }

    async fn forget_tuning(
        &self,
        request: Request<pb::ForgetTuningRequest>,
    ) -> Reply<pb::ForgetTuningResponse> {
        let reply = tuning::forget(&self.services, request.into_inner()).await?;
        Ok(Response::new(reply))
    }

    async fn remove_model(
        &self,
        request: Request<pb::RemoveModelRequest>,
    ) -> Reply<pb::RemoveModelResponse> {
        let request = request.into_inner();
        let settings = self.settings(request.caller)?;
        let freed_bytes = self.downloads.remove(&request.name, &settings).await?;
        Ok(Response::new(pb::RemoveModelResponse { freed_bytes }))
    }
}

/// A download's progress, then its last message or its error. Dropping the stream leaves it running.
fn follow<T: Send + 'static>(
    task: JoinHandle<Result<Option<T>>>,
    progress: watch::Receiver<Progress>,
    message: fn(pb::DownloadProgress) -> T,
) -> Replies<T> {
    let next = move |state: Option<(JoinHandle<_>, watch::Receiver<Progress>)>| async move {
        let (mut task, progress) = state?;
        tokio::select! {
            ended = &mut task => {
                let ended: Result<Option<T>> = ended.unwrap_or_else(|_| Err(Error::stopping()));
                Some((ended.map_err(Status::from).transpose()?, None))
            }
            () = sleep(TICK) => {
                let Progress { done, total, verifying } = *progress.borrow();
                let step = pb::DownloadProgress { done_bytes: done, total_bytes: total, verifying };
                Some((Ok(message(step)), Some((task, progress))))
            }
        }
    };
    stream::unfold(Some((task, progress)), next).boxed()
}

fn plan(plan: Plan) -> pb::PlanSetupResponse {
    let problem = match (&plan.build, &plan.download, &plan.models) {
        (Err(_), Err(problem), _) | (Err(problem), Ok(None), _) | (.., Err(problem)) => {
            problem.to_string()
        }
        _ => String::new(),
    };
    let models = plan.models.into_iter().flatten();
    pb::PlanSetupResponse {
        memory_bytes: plan.machine.memory,
        build: plan.build.ok().map(build),
        download: plan.download.ok().flatten().map(|it| pb::EngineDownload {
            tag: it.tag.into(),
            host: it.host,
            size_bytes: it.size.unwrap_or(0),
        }),
        models: Vec::from_iter(models.map(|model| pb::ModelOption {
            name: model.name,
            size_bytes: model.size,
            window: model.fit.window,
            on_gpu: model.fit.on_gpu,
            installed: model.installed,
            recommended: model.recommended,
        })),
        problem,
    }
}

fn status(status: EngineStatus) -> pb::GetEngineResponse {
    let (count, bytes) = status.saved;
    pb::GetEngineResponse {
        process: status.process.map(|process| pb::EngineProcess {
            pid: process.pid,
            model: process.launch.model.name.clone(),
            args: process.command_line.clone(),
            window: process.window().unwrap_or(0),
            build: Some(build(process.launch.build.clone())),
        }),
        last_failure: status.last_failure.unwrap_or_default(),
        saved_caches: count as u32,
        saved_bytes: bytes,
        tuning: status.tuning,
    }
}

fn build(build: Build) -> pb::EngineBuild {
    pb::EngineBuild {
        flaw: build.flaw().unwrap_or_default(),
        program: build.program.to_string_lossy().into(),
        version: build.report.version,
        gpus: Vec::from_iter(build.report.gpus.into_iter().map(|gpu| pb::Gpu {
            name: gpu.name,
            memory_bytes: gpu.memory,
        })),
    }
}

fn pulled(model: ModelFile) -> pb::PulledModel {
    pb::PulledModel {
        name: model.name,
        path: model.path.to_string_lossy().into(),
        size_bytes: model.size,
        ..pb::PulledModel::default()
    }
}
