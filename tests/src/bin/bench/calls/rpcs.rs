//! The calls of `mm.v1.AgentService`, on a connection that is open.

use anyhow::Result;
use mm_proto::v1::*;
use mm_tests::{Dialect, Server, status};

use super::{Setup, World, timed};

pub async fn measure(world: &World) -> Result<()> {
    let World {
        fx, long, question, ..
    } = world;
    let ollama = Server::start(Dialect::Ollama);
    ollama.route("/api/create", status(200, "{}"));
    let mut at_ollama = long.client.caller.clone();
    at_ollama.overrides = Some(Overrides {
        provider: "ollama".into(),
        base_url: ollama.url(),
        ..Overrides::default()
    });

    /// A field with no value gets the session's id, or its caller.
    macro_rules! time {
        ($label:literal, $setup:ident, $method:ident($request:ident { $($field:ident $(: $value:expr)?),* })) => {
            let round = async |session: &mm_tests::Session| {
                let (mut rpc, mut _request) = (session.rpc(), $request::default());
                $(_request.$field = value!(session, $field $(, $value)?);)*
                rpc.status(StatusRequest {}).await?;
                timed(rpc.$method(_request)).await
            };
            world.time_with($label, Setup::$setup, round).await?;
        };
    }
    macro_rules! value {
        ($session:ident, session) => {
            $session.id.clone()
        };
        ($session:ident, caller) => {
            $session.caller()
        };
        ($session:ident, approval) => {
            $session.describe().await.approval
        };
        ($session:ident, $field:ident, $value:expr) => {
            $value.into()
        };
    }

    time! { "Status", Long, status(StatusRequest {}) }
    time! { "CreateSession", Long, create_session(CreateSessionRequest { caller }) }
    time! { "GetSession", Long, get_session(GetSessionRequest { session }) }
    time! { "GetSession, from the disk", Stored, get_session(GetSessionRequest { session }) }
    time! { "ListSessions", Long, list_sessions(ListSessionsRequest {}) }
    time! { "SearchSessions", Long, search_sessions(SearchSessionsRequest { text: "no such text" }) }
    time! { "RenameSession", Copy, rename_session(RenameSessionRequest { session, name: "other" }) }
    time! { "ForkSession", Long, fork_session(ForkSessionRequest { session }) }
    time! { "DeleteSession", Copy, delete_session(DeleteSessionRequest { session }) }
    time! { "Ask", Copy, ask(AskRequest { session, caller, text: question }) }
    time! { "Approve", Asking, approve(ApproveRequest { session, approval, decision: Decision::Once }) }
    time! { "Cancel", Running, cancel(CancelRequest { session }) }
    time! { "Confirm", Holding, confirm(ConfirmRequest { session, caller }) }
    time! { "RunCommand", Copy, run_command(RunCommandRequest { session, caller, command: "true" }) }
    time! { "Preread", Long, preread(PrereadRequest { session, caller, draft: question }) }
    time! { "Compact", Compactable, compact(CompactRequest { session, caller }) }
    time! { "GetContext", Long, get_context(GetContextRequest { session, caller }) }
    time! { "GetNextRequest", Long, get_next_request(GetNextRequestRequest { session, caller }) }
    time! { "SwitchModel", Copy, switch_model(SwitchModelRequest { session, caller }) }
    time! { "Diff", Long, diff(DiffRequest { session, caller }) }
    time! { "Undo", Changed, undo(UndoRequest { session, caller }) }
    time! { "Redo", Undone, redo(RedoRequest { session, caller }) }
    time! { "ListRewindPoints", Long, list_rewind_points(ListRewindPointsRequest { session }) }
    time! { "Rewind", Changed, rewind(RewindRequest { session, caller }) }
    time! { "ListModels", Long, list_models(ListModelsRequest { caller }) }
    time! { "ListCommands", Long, list_commands(ListCommandsRequest { caller }) }
    time! { "Trust", Long, trust(TrustRequest { caller }) }
    time! { "DeriveModel", Long, derive_model(DeriveModelRequest { caller: at_ollama.clone() }) }

    let follow = async || timed(async { anyhow::Ok(long.log().await) }).await;
    world.time("Follow, the whole log", follow).await?;
    let diagnose = async || {
        let request = DiagnoseRequest {
            caller: long.caller(),
        };
        let mut findings = long.rpc().diagnose(request).await?.into_inner();
        while findings.message().await?.is_some() {}
        anyhow::Ok(())
    };
    world
        .time("Diagnose", async || timed(diagnose()).await)
        .await?;
    let shutdown = async || {
        let mut rpc = long.rpc();
        rpc.status(StatusRequest {}).await?;
        let time = timed(rpc.shutdown(ShutdownRequest::default())).await;
        fx.mm(["daemon", "stop"]).await;
        fx.mm(["daemon", "start"]).await.success();
        time
    };
    world.time("Shutdown", shutdown).await
}
