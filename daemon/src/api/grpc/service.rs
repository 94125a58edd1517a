//! The calls of `mm.v1.AgentService`. `proto/mm/v1/agent.proto` says what each one does.

use std::{path::Path, process, sync::Arc};

use futures_util::{StreamExt, stream::BoxStream};
use mm_proto::v1::{
    agent_service_server::AgentService,
    {self as pb},
};
use tokio::{sync::mpsc, task::block_in_place};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status};

use super::{
    Api, ask, context, follow,
    inbound::{self, Caller, number, text},
    outbound,
    rules::Rules,
};
use crate::{
    agent::{Services, turn::Asker},
    api::doctor::Doctor,
    config::{Settings, files_to_trust},
    core::{
        error::{Error, Result},
        think::Think,
    },
    models::{Model, Unresolved},
    project,
    session::{Draft, Opening, Point, Session},
};

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

#[tonic::async_trait]
impl AgentService for Api {
    type FollowStream = follow::Items;
    type DiagnoseStream = BoxStream<'static, Result<pb::DiagnoseResponse, Status>>;

    async fn status(&self, _: Request<pb::StatusRequest>) -> Reply<pb::StatusResponse> {
        let (loaded, busy) = self.sessions.counts();
        // Every command asks for the status first, so an edit needs neither a restart nor a timer.
        let gateway = self.gateway.refresh().await;
        reply(pb::StatusResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            protocol: mm_proto::PROTOCOL,
            pid: process::id(),
            socket: self.about.socket.clone(),
            data_directory: self.services().paths.data.to_string_lossy().into(),
            executable: self.about.executable.clone(),
            executable_time_ms: self.about.executable_time_ms,
            start_time_ms: self.about.start_time_ms,
            busy_sessions: busy as u32,
            loaded_sessions: loaded as u32,
            managed: self.about.managed,
            gateway_address: gateway.address.map(|it| it.to_string()).unwrap_or_default(),
            gateway_error: gateway.error.unwrap_or_default(),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
        })
    }

    async fn shutdown(&self, request: Request<pb::ShutdownRequest>) -> Reply<pb::ShutdownResponse> {
        if request.get_ref().if_idle && self.sessions.counts().1 > 0 {
            return Err(Error::Blocked("a turn is running".into()).into());
        }
        self.shutdown.cancel();
        reply(pb::ShutdownResponse {})
    }

    async fn create_session(
        &self,
        request: Request<pb::CreateSessionRequest>,
    ) -> Reply<pb::CreateSessionResponse> {
        let request = request.into_inner();
        let purpose = inbound::purpose(request.purpose());
        let caller = Caller::from(request.caller);
        let mcp = request.mcp_servers.into_iter().map(inbound::mcp_server);
        let opening = Opening {
            name: text(request.name),
            directory: caller.directory()?,
            environment: caller.environment,
            choice: caller.choice,
            remember: request.remember,
            purpose,
            mcp: mcp.collect::<Result<_>>()?,
        };
        reply(match self.sessions.open_or_create(opening).await {
            Ok((session, settings)) => pb::CreateSessionResponse {
                session: Some(describe(&session)),
                choices: Vec::new(),
                mode: outbound::mode(caller.mode.unwrap_or(settings.mode)).into(),
                warnings: settings.warnings,
            },
            Err(Unresolved::Several(offers)) => pb::CreateSessionResponse {
                choices: offers.into_iter().map(outbound::offer).collect(),
                ..Default::default()
            },
            Err(other) => return Err(Error::from(other).into()),
        })
    }

    async fn get_session(
        &self,
        request: Request<pb::GetSessionRequest>,
    ) -> Reply<pb::GetSessionResponse> {
        let session = self.sessions.open(&request.get_ref().session)?;
        let session = Some(describe(&session));
        reply(pb::GetSessionResponse { session })
    }

    async fn list_sessions(
        &self,
        request: Request<pb::ListSessionsRequest>,
    ) -> Reply<pb::ListSessionsResponse> {
        let request = request.into_inner();
        let limit = number(request.limit.into()).map_or(usize::MAX, |limit| limit as usize);
        let statuses = self.sessions.list(
            text(request.directory).as_deref().map(Path::new),
            request.one_offs_last,
        )?;
        let sessions = statuses.take(limit).map(outbound::session).collect();
        reply(pb::ListSessionsResponse { sessions })
    }

    async fn search_sessions(
        &self,
        request: Request<pb::SearchSessionsRequest>,
    ) -> Reply<pb::SearchSessionsResponse> {
        let found = self.sessions.search(&request.into_inner().text)?;
        let matches = found.into_iter().map(|found| pb::SearchMatch {
            session: Some(outbound::session(self.sessions.status(found.session))),
            event: found.event,
            excerpt: found.excerpt,
        });
        let matches = matches.collect();
        reply(pb::SearchSessionsResponse { matches })
    }

    async fn rename_session(
        &self,
        request: Request<pb::RenameSessionRequest>,
    ) -> Reply<pb::RenameSessionResponse> {
        let request = request.into_inner();
        self.sessions.rename(&request.session, request.name).await?;
        reply(pb::RenameSessionResponse {})
    }

    async fn fork_session(
        &self,
        request: Request<pb::ForkSessionRequest>,
    ) -> Reply<pb::ForkSessionResponse> {
        let request = request.into_inner();
        let turns = number(request.turns.into()).map(|turns| turns as usize);
        let fork = self
            .sessions
            .fork(&request.session, text(request.name).as_deref(), turns)
            .await?;
        let session = Some(describe(&fork));
        reply(pb::ForkSessionResponse { session })
    }

    async fn delete_session(
        &self,
        request: Request<pb::DeleteSessionRequest>,
    ) -> Reply<pb::DeleteSessionResponse> {
        let id = self.sessions.delete(request.into_inner().session).await?;
        reply(pb::DeleteSessionResponse { id })
    }

    async fn ask(&self, request: Request<pb::AskRequest>) -> Reply<pb::AskResponse> {
        let mut request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller.take())?;
        let turn = ask::ask(&session, caller, request).await?;
        reply(pb::AskResponse { turn })
    }

    async fn follow(&self, request: Request<pb::FollowRequest>) -> Reply<Self::FollowStream> {
        reply(follow::follow(&self.sessions, request.get_ref())?)
    }

    async fn approve(&self, request: Request<pb::ApproveRequest>) -> Reply<pb::ApproveResponse> {
        let request = request.into_inner();
        let session = self.sessions.open(&request.session)?;
        session
            .approve(request.approval, inbound::verdict(request)?)
            .await?;
        reply(pb::ApproveResponse {})
    }

    async fn cancel(&self, request: Request<pb::CancelRequest>) -> Reply<pb::CancelResponse> {
        let request = request.into_inner();
        let session = self.sessions.open(&request.session)?;
        let cancelled = session.cancel(number(request.turn)).await?;
        reply(pb::CancelResponse { cancelled })
    }

    async fn answer_now(
        &self,
        request: Request<pb::AnswerNowRequest>,
    ) -> Reply<pb::AnswerNowResponse> {
        let session = self.sessions.open(&request.get_ref().session)?;
        let was_reasoning = session.log().answer_now();
        reply(pb::AnswerNowResponse { was_reasoning })
    }

    async fn confirm(&self, request: Request<pb::ConfirmRequest>) -> Reply<pb::ConfirmResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let asker = Asker {
            environment: caller.environment,
            can_approve: request.can_approve,
        };
        session.confirm(number(request.turn), asker).await?;
        reply(pb::ConfirmResponse {})
    }

    async fn run_command(
        &self,
        request: Request<pb::RunCommandRequest>,
    ) -> Reply<pb::RunCommandResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        session
            .run_command(caller.name, &caller.environment, request.command)
            .await?;
        reply(pb::RunCommandResponse {})
    }

    async fn set_mode(&self, request: Request<pb::SetModeRequest>) -> Reply<pb::SetModeResponse> {
        let request = request.into_inner();
        let missing = || Error::Invalid("the mode is missing".into());
        let mode = inbound::mode(request.mode()).ok_or_else(missing)?;
        let session = self.sessions.open(&request.session)?;
        let changed = session
            .set_mode(mode, inbound::client_name(&request.client_name))
            .await?;
        reply(pb::SetModeResponse { changed })
    }

    async fn list_rules(
        &self,
        request: Request<pb::ListRulesRequest>,
    ) -> Reply<pb::ListRulesResponse> {
        let request = request.into_inner();
        let rules = Rules::of(&self.sessions, request.session, request.caller.into())?.list()?;
        reply(pb::ListRulesResponse { rules })
    }

    async fn revoke_rules(
        &self,
        request: Request<pb::RevokeRulesRequest>,
    ) -> Reply<pb::RevokeRulesResponse> {
        let request = request.into_inner();
        let rules = Rules::of(&self.sessions, request.session, request.caller.into())?;
        rules.revoke(request.rules).await?;
        reply(pb::RevokeRulesResponse {})
    }

    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Reply<pb::ListJobsResponse> {
        let session = self.sessions.open(&request.get_ref().session)?;
        let jobs = session.workspace().toolbox().jobs().list();
        let jobs = jobs.into_iter().map(outbound::job).collect();
        reply(pb::ListJobsResponse { jobs })
    }

    async fn stop_job(&self, request: Request<pb::StopJobRequest>) -> Reply<pb::StopJobResponse> {
        let pb::StopJobRequest { session, id } = request.into_inner();
        let session = self.sessions.open(&session)?;
        let jobs = session.workspace().toolbox().jobs();
        match jobs.stop(id, Some("was stopped by the user")).await {
            true => reply(pb::StopJobResponse {}),
            false => Err(Error::NotFound(format!("this session has no job {id}")).into()),
        }
    }

    async fn preread(&self, request: Request<pb::PrereadRequest>) -> Reply<pb::PrereadResponse> {
        let request = request.into_inner();
        Draft::check_size(&request.draft)?;
        let (session, caller) = self.open(&request.session, request.caller)?;
        let mut settings = session.workspace().settings(&caller.environment)?;
        let effort = inbound::effort(request.reasoning_level);
        settings.adopt(
            caller.mode,
            Think::of(request.no_reasoning.map(|off| !off), effort),
        );
        let mode = outbound::mode(settings.mode).into();
        session.preread(settings, request.draft).await?;
        reply(pb::PrereadResponse { mode })
    }

    async fn compact(&self, request: Request<pb::CompactRequest>) -> Reply<pb::CompactResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let compacted = session.compact(&caller.environment, request.focus).await?;
        let compacted = Some(outbound::compacted(compacted));
        reply(pb::CompactResponse { compacted })
    }

    async fn get_context(
        &self,
        request: Request<pb::GetContextRequest>,
    ) -> Reply<pb::GetContextResponse> {
        let request = request.into_inner();
        let (session, model) = self.model(&request.session, request.caller).await?;
        reply(context::parts(&session, &model).await?)
    }

    async fn get_next_request(
        &self,
        request: Request<pb::GetNextRequestRequest>,
    ) -> Reply<pb::GetNextRequestResponse> {
        let request = request.into_inner();
        let (session, model) = self.model(&request.session, request.caller).await?;
        reply(context::next_request(&session, &model).await?)
    }

    async fn switch_model(
        &self,
        request: Request<pb::SwitchModelRequest>,
    ) -> Reply<pb::SwitchModelResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let switch = session
            .switch(&caller.environment, &caller.choice, request.dry_run)
            .await?;
        reply(pb::SwitchModelResponse {
            model: switch.model,
            reread_tokens: switch.reread_tokens,
            window: switch.window.unwrap_or(0),
            compacts: switch.compacts,
        })
    }

    async fn diff(&self, request: Request<pb::DiffRequest>) -> Reply<pb::DiffResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let bytes = session
            .diff(&caller.environment, number(request.turn), request.as_patch)
            .await?;
        let (diff, patch) = match request.as_patch {
            true => (String::new(), bytes),
            false => (String::from_utf8_lossy(&bytes).into(), Vec::new()),
        };
        reply(pb::DiffResponse { diff, patch })
    }

    async fn undo(&self, request: Request<pb::UndoRequest>) -> Reply<pb::UndoResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let undone = Some(outbound::undone(session.undo(&caller.environment).await?));
        reply(pb::UndoResponse { undone })
    }

    async fn redo(&self, request: Request<pb::RedoRequest>) -> Reply<pb::RedoResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let redone = Some(outbound::undone(session.redo(&caller.environment).await?));
        reply(pb::RedoResponse { redone })
    }

    async fn list_rewind_points(
        &self,
        request: Request<pb::ListRewindPointsRequest>,
    ) -> Reply<pb::ListRewindPointsResponse> {
        let points = self
            .sessions
            .open(&request.get_ref().session)?
            .rewind_points()?;
        let points = points.into_iter().map(|point| pb::RewindPoint {
            turn: point.turn,
            question: Some(outbound::question(point.label)),
            has_changes: point.has_changes,
        });
        let points = points.collect();
        reply(pb::ListRewindPointsResponse { points })
    }

    async fn rewind(&self, request: Request<pb::RewindRequest>) -> Reply<pb::RewindResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let point = match (request.before_turn, request.turns) {
            (0, count) => Point::Back(count.max(1) as usize),
            (turn, 0) => Point::Turn(turn),
            _ => return Err(Error::Invalid("set turns or before_turn, not both".into()).into()),
        };
        let went_back = session
            .rewind(&caller.environment, point, request.keep_files)
            .await?;
        reply(pb::RewindResponse {
            rewound: Some(outbound::rewound(went_back.rewound)),
            undone: went_back.undone.into_iter().map(outbound::undone).collect(),
        })
    }

    async fn list_models(
        &self,
        request: Request<pb::ListModelsRequest>,
    ) -> Reply<pb::ListModelsResponse> {
        let caller = Caller::from(request.into_inner().caller);
        let (services, directory) = (self.services(), caller.directory()?);
        let load = |choice: &_| services.settings(&caller.environment, &directory, choice);
        let (offers, problems) = services.models.survey(&load(&caller.choice)?, load).await?;
        let models = offers.into_iter().map(outbound::offer).collect();
        reply(pb::ListModelsResponse { models, problems })
    }

    async fn list_mcp_servers(
        &self,
        request: Request<pb::ListMcpServersRequest>,
    ) -> Reply<pb::ListMcpServersResponse> {
        let request = request.into_inner();
        let (session, caller) = self.open(&request.session, request.caller)?;
        let servers = super::mcp::reports(session.workspace(), &caller.environment).await?;
        reply(pb::ListMcpServersResponse { servers })
    }

    async fn list_commands(
        &self,
        request: Request<pb::ListCommandsRequest>,
    ) -> Reply<pb::ListCommandsResponse> {
        let caller = Caller::from(request.into_inner().caller);
        let commands = block_in_place(|| {
            let settings = self.settings(&caller)?;
            let user = project::User::new(&settings.user_directory, &settings.environment);
            Ok::<_, Error>(project::commands(&caller.directory()?, &user))
        })?;
        let commands = commands.into_iter().map(|command| pb::CustomCommand {
            name: command.name,
            description: command.description,
        });
        let commands = commands.collect();
        reply(pb::ListCommandsResponse { commands })
    }

    async fn diagnose(&self, request: Request<pb::DiagnoseRequest>) -> Reply<Self::DiagnoseStream> {
        let settings = self.settings(&request.into_inner().caller.into());
        let (findings, found) = mpsc::unbounded_channel();
        let services = self.sessions.services.clone();
        tokio::spawn(async move {
            let doctor = Doctor { services, findings };
            tokio::select! {
                () = doctor.examine(settings) => {}
                () = doctor.findings.closed() => {}
            }
        });
        reply(
            UnboundedReceiverStream::new(found)
                .map(outbound::finding)
                .map(Ok)
                .boxed(),
        )
    }

    async fn derive_model(
        &self,
        request: Request<pb::DeriveModelRequest>,
    ) -> Reply<pb::DeriveModelResponse> {
        let request = request.into_inner();
        let settings = Arc::new(self.settings(&request.caller.into())?);
        let model = self.services().models.resolve(&settings, None).await;
        let model = model.map_err(Error::from)?.derive(request.window).await?;
        reply(pb::DeriveModelResponse { model })
    }

    async fn trust(&self, request: Request<pb::TrustRequest>) -> Reply<pb::TrustResponse> {
        let directory = Caller::from(request.into_inner().caller).directory()?;
        let mut trusted = pb::TrustResponse::default();
        for (file, keys) in block_in_place(|| files_to_trust(&directory))? {
            self.services().store.trust(&file)?;
            trusted.paths.push(file.path.to_string_lossy().into());
            trusted.keys.extend(keys);
        }
        trusted.path = trusted.paths[0].clone();
        reply(trusted)
    }
}

impl Api {
    fn services(&self) -> &Services {
        &self.sessions.services
    }

    fn open(&self, session: &str, caller: Option<pb::Caller>) -> Result<(Arc<Session>, Caller)> {
        Ok((self.sessions.open(session)?, caller.into()))
    }

    /// For a call that concerns no session.
    fn settings(&self, caller: &Caller) -> Result<Settings> {
        let directory = caller.directory()?;
        let mut settings =
            self.services()
                .settings(&caller.environment, &directory, &caller.choice)?;
        settings.adopt(caller.mode, None);
        Ok(settings)
    }

    async fn model(
        &self,
        session: &str,
        caller: Option<pb::Caller>,
    ) -> Result<(Arc<Session>, Model)> {
        let (session, caller) = self.open(session, caller)?;
        let settings = Arc::new(session.workspace().settings(&caller.environment)?);
        let model = session.workspace().model(&settings).await?;
        Ok((session, model))
    }
}

fn describe(session: &Session) -> pb::Session {
    outbound::session(session.log().status())
}
