//! Sessions and their logs, as the comments in the .proto files promise them.

use mm_proto::v1::{
    self, Attachment, Decision, SessionState, attachment::Content, event::Kind,
    follow_response::Item,
};
use mm_tests::{Dialect, Fixture, MODEL, Session, assert_contains, assert_lacks, text};
use serde_json::Value;
use tonic::Code;

use crate::scenario::{bash, full_mode, with_overrides};

async fn with_turns(fx: &Fixture, name: &str, questions: &[&str]) -> Session {
    fx.server.otherwise(text("Noted."));
    let session = fx.session(name).await;
    for question in questions {
        session.turn(question).await.completed();
    }
    session
}

#[tokio::test]
async fn a_turn_is_logged_in_the_promised_order() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.server.script([bash("echo hi"), text("Done.")]);

    let turn = fx.session("s").await.turn("Go").await;

    let kinds = turn.iter().filter_map(|event| match event.kind.as_ref()? {
        Kind::Queued(_) => Some("queued"),
        Kind::Asked(_) => Some("asked"),
        Kind::Answer(_) => Some("answer"),
        Kind::ToolStarted(_) => Some("started"),
        Kind::ToolFinished(_) => Some("finished"),
        Kind::TurnEnded(_) => Some("ended"),
        _ => None,
    });
    let kinds = kinds.collect::<Vec<_>>().join(" ");
    assert_eq!(kinds, "queued asked answer started finished answer ended");
    assert_eq!(turn[0].number, turn[0].turn);
}

#[tokio::test]
async fn a_session_is_found_by_name_or_id_and_titled_by_its_first_question() {
    let fx = Fixture::new();
    let session = with_turns(&fx, "shed", &["Where is the rake?", "And the hose?"]).await;

    let described = session.describe().await;
    assert_eq!(described.name, "shed");
    assert_eq!(described.title, "Where is the rake?");
    assert_eq!(described.model, MODEL);
    assert_eq!(described.state(), SessionState::Idle);
    assert_eq!(fx.project.to_str(), Some(&*described.directory));
    assert_eq!(described.last_event, session.log().await.len() as u64);
    assert_eq!(fx.session("shed").await.id, session.id);
    assert_ne!(fx.session("").await.id, fx.session("").await.id);
    assert_eq!(fx.server.requests().len(), 2, "no request for a title");
}

#[tokio::test]
async fn sessions_are_listed_latest_first_and_by_directory() {
    let fx = Fixture::new();
    let first = fx.session("first").await;
    let mut elsewhere = fx.client();
    elsewhere.caller.directory = fx.home.display().to_string();
    elsewhere.session("second").await;
    fx.server.script([text("Hi.")]);
    first.turn("Hello").await.completed();

    let list = async |directory: &str, limit| {
        let directory = directory.into();
        let request = v1::ListSessionsRequest {
            directory,
            limit,
            one_offs_last: false,
        };
        let listed = first.rpc().list_sessions(request).await.unwrap();
        let sessions = listed.into_inner().sessions.into_iter();
        sessions.map(|session| session.name).collect::<Vec<_>>()
    };
    assert_eq!(list("", 0).await, ["first", "second"]);
    assert_eq!(list("", 1).await, ["first"]);
    assert_eq!(list(&elsewhere.caller.directory, 0).await, ["second"]);
}

#[tokio::test]
async fn an_idempotency_key_asks_once_also_after_a_restart() {
    let fx = Fixture::new();
    fx.server.script([text("Once.")]);
    let session = fx.session("s").await;
    let mut question = session.question("Hello");
    question.idempotency_key = "key".into();

    let (turn, twin) = tokio::join!(
        session.send(question.clone()),
        session.send(question.clone())
    );
    assert_eq!(turn, twin);
    session.finish(turn).await.completed();
    fx.restart().await;

    assert_eq!(session.send(question).await, turn);
    assert_eq!(session.log().await.asked().len(), 1);
}

#[tokio::test]
async fn follow_starts_where_it_is_told() {
    let fx = Fixture::new();
    let session = with_turns(&fx, "s", &["One", "Two", "Three"]).await;
    let log = session.log().await;
    let replay = async |after, last_turns| {
        let request = v1::FollowRequest {
            after,
            last_turns,
            replay_only: true,
            ..session.following()
        };
        session.follow_with(request).await.rest().await
    };

    assert_eq!(log[0].number, 1);
    assert_eq!(replay(4, 0).await[..], log[4..]);
    assert!(replay(log.len() as u64, 0).await.is_empty());
    assert_eq!(replay(0, 2).await.asked(), log.asked()[1..]);

    let mut live = session.follow().await;
    live.until(|item| matches!(item, Item::Session(_)).then_some(()))
        .await;
    assert_eq!(live.events, log, "the session comes once the log is sent");
}

#[tokio::test]
async fn wrong_requests_get_the_documented_codes() {
    let fx = Fixture::new();
    let session = with_turns(&fx, "s", &["One"]).await;
    fx.session("taken").await;
    let ask = async |change: fn(&mut v1::AskRequest)| {
        let mut question = session.question("Hello");
        change(&mut question);
        session.rpc().ask(question).await.unwrap_err().code()
    };
    let before = session.log().await;

    assert_eq!(ask(|q| q.session = "nope".into()).await, Code::NotFound);
    assert_eq!(ask(|q| q.text = " \n".into()).await, Code::InvalidArgument);
    let not_an_image = |question: &mut v1::AskRequest| {
        question.attachments.push(Attachment {
            optional: false,
            name: "photo".into(),
            content: Some(Content::Image(b"plain words".to_vec())),
        });
    };
    assert_eq!(ask(not_an_image).await, Code::InvalidArgument);
    let unasked = session.approve(999, Decision::Once).await;
    assert_eq!(unasked.unwrap_err().code(), Code::NotFound);
    let fork = session.fork("taken", 0).await;
    assert_eq!(fork.err().unwrap().code(), Code::AlreadyExists);
    let mut relative = fx.client();
    relative.caller.directory = "project".into();
    let created = relative.create("new").await;
    assert_eq!(created.unwrap_err().code(), Code::InvalidArgument);
    assert!(!session.cancel(0).await);
    assert_eq!(session.log().await, before);
}

#[tokio::test]
async fn a_rename_keeps_the_id_and_refuses_a_taken_name() {
    let fx = Fixture::new();
    let session = fx.session("old").await;
    fx.session("taken").await;
    let rename = async |name: &str| {
        let (session, name) = (session.id.clone(), name.into());
        let request = v1::RenameSessionRequest { session, name };
        fx.client().rpc().rename_session(request).await
    };

    assert_eq!(
        rename("taken").await.unwrap_err().code(),
        Code::AlreadyExists
    );
    rename("new").await.unwrap();

    assert_eq!(session.describe().await.name, "new");
    assert_eq!(fx.restart().await.session("new").await.id, session.id);
}

#[tokio::test]
async fn a_fork_from_any_turn_shares_the_cached_prefix() {
    let fx = Fixture::new();
    let session = with_turns(&fx, "s", &["One", "Two"]).await;
    let before = session.log().await;

    let fork = session.fork("copy", 1).await.unwrap();
    fx.server.expect_new_prefix();
    fork.turn("Other").await.completed();

    let request = fx.server.last_request();
    assert!(request.extends(&fx.server.requests()[0]));
    assert_eq!(request.roles(), ["system", "user", "assistant", "user"]);
    assert!(request.read_tokens() <= 30, "{}", request.read_tokens());
    assert_eq!(session.log().await, before);
}

#[tokio::test]
async fn search_finds_plain_text_in_any_case() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.server.expect_conversations();
    fx.write("list", "a \"Wheelbarrow\"");
    fx.server.script([bash("cat list")]);
    with_turns(&fx, "tool", &["Look"]).await;
    with_turns(&fx, "question", &["Is the wheelbarrow 100% rust?"]).await;
    let search = async |text: &str| {
        let request = v1::SearchSessionsRequest { text: text.into() };
        let found = fx.client().rpc().search_sessions(request).await.unwrap();
        let matches = found.into_inner().matches.into_iter();
        matches.map(|m| m.session.unwrap().name).collect::<Vec<_>>()
    };

    assert_eq!(search("WHEELBARROW").await, ["question", "tool"]);
    assert_eq!(search("\"wheelbarrow\"").await, ["tool"]);
    assert_eq!(search("%").await, ["question"]);
    assert!(search("prompt_tokens").await.is_empty());
}

#[tokio::test]
async fn the_next_request_is_what_gets_sent() {
    let fx = Fixture::new();
    let session = with_turns(&fx, "s", &["One"]).await;
    let request = v1::GetNextRequestRequest {
        session: session.id.clone(),
        caller: session.caller(),
    };
    let next = session.rpc().get_next_request(request).await.unwrap();
    let next: Value = serde_json::from_str(&next.into_inner().body).unwrap();

    session.turn("Two").await.completed();

    let mut sent = (*fx.server.last_request().json).clone();
    sent["messages"].as_array_mut().unwrap().pop();
    assert_eq!(next.to_string(), sent.to_string());
}

#[tokio::test]
async fn the_users_command_reaches_the_model_with_the_next_question_only() {
    let fx = Fixture::new();
    let session = with_turns(&fx, "s", &["One"]).await;
    let request = v1::RunCommandRequest {
        session: session.id.clone(),
        caller: session.caller(),
        command: "echo wheel$(echo barrow)".into(),
    };
    session.rpc().run_command(request).await.unwrap();

    session.turn("Two").await.completed();
    assert_contains!(fx.server.last_request().last_text(), "wheelbarrow");
    session.turn("Three").await.completed();
    assert_lacks!(fx.server.last_request().last_text(), "wheelbarrow");
}

#[tokio::test]
async fn attachments_reach_the_model() {
    let fx = Fixture::new();
    fx.server.set(|options| options.vision = true);
    fx.server.script([text("Seen.")]);
    fx.write("notes.txt", "from the file");
    let session = fx.session("s").await;
    let mut question = session.question("Look");
    let attachments = [
        ("notes.txt", None),
        ("pasted", Some(Content::Text("from the clipboard".into()))),
        (
            "photo",
            Some(Content::Image(b"\x89PNG\r\n\x1a\n....".to_vec())),
        ),
    ];
    question
        .attachments
        .extend(attachments.map(|(name, content)| Attachment {
            optional: false,
            name: name.into(),
            content,
        }));

    session
        .finish(session.send(question).await)
        .await
        .completed();

    let request = fx.server.last_request();
    assert_contains!(request.last_text(), "from the file");
    assert_contains!(request.last_text(), "from the clipboard");
    assert_contains!(request.body, "data:image/png;base64,");
}

#[tokio::test]
async fn a_switch_says_its_cost_and_outlasts_a_restart() {
    let fx = Fixture::with(Dialect::Ollama);
    fx.server.set(|options| options.models.push("other".into()));
    let session = with_turns(&fx, "s", &["One"]).await;
    let overrides = v1::Overrides {
        model: "other".into(),
        ..Default::default()
    };
    let switch = async |dry_run| {
        let request = v1::SwitchModelRequest {
            session: session.id.clone(),
            caller: Some(with_overrides(fx.client(), overrides.clone()).caller),
            dry_run,
        };
        session
            .rpc()
            .switch_model(request)
            .await
            .unwrap()
            .into_inner()
    };

    let cost = switch(true).await;
    assert!(cost.reread_tokens as usize >= fx.server.last_request().prompt_tokens / 2);
    assert_eq!(fx.server.options().loaded.unwrap(), MODEL);
    session.turn("Two").await.completed();
    assert_eq!(fx.server.last_request().model(), MODEL);

    switch(false).await;
    fx.restart().await;
    fx.server.expect_new_prefix();
    session.turn("Three").await.completed();
    assert_eq!(fx.server.last_request().model(), "other");
    assert_eq!(fx.server.last_request().texts("user").len(), 3);
}
