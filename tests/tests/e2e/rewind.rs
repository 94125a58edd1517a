//! Going back: `mm rewind`, `/rewind`, Esc twice and `/retry`.

use mm_proto::v1::{AskRequest, RewindRequest};
use mm_tests::{
    Dialect::LlamaCpp, Fixture, Gate, Session, Terminal, assert_contains, assert_lacks, json, text,
};
use tonic::Code;

use crate::scenario::{SUMMARY, bash, full_mode, prose, summarise_on_request, windowed};

/// Each turn writes its word into `log`, and the second also makes `new`.
async fn three_turns() -> (Fixture, Session) {
    let fx = full_mode(LlamaCpp);
    fx.server.set(|options| options.strict_roles = true);
    fx.server.expect_conversations();
    let session = fx.session("s").await;
    for (word, more) in [("alpha", ""), ("beta", "; touch new"), ("gamma", "")] {
        let command = bash(&format!("echo {word} >> log{more}"));
        fx.server.script([command, text(format!("Did {word}."))]);
        session.turn(&format!("Add {word}")).await.completed();
    }
    fx.server.otherwise(text("Noted."));
    (fx, session)
}

async fn next_request(fx: &Fixture, name: &str) -> String {
    fx.mm(["request", name]).await.success().stdout.clone()
}

#[tokio::test]
async fn words_and_files_go_back_and_the_server_reads_only_the_new_question() {
    let (fx, session) = three_turns().await;
    let after_first_turn = fx.server.requests()[1].clone();

    let output = fx.mm(["rewind", "s", "--turns", "2"]).await;

    assert_contains!(output.success().stdout, "Deleted new.");
    assert_contains!(output.stdout, "Went back 2 turns, to before “Add beta”.");
    assert_eq!((&*fx.read("log"), fx.exists("new")), ("alpha\n", false));
    session.turn("Add delta").await.completed();
    let request = fx.server.last_request();
    assert!(request.extends(&after_first_turn));
    assert_eq!(request.last_text(), "Add delta");
    assert_lacks!(request.body, "beta");
    assert!(request.read_tokens() < 20, "{}", request.read_tokens());
    assert_contains!(fx.mm(["show", "s"]).await.success().stdout, "Did gamma.");
}

#[tokio::test]
async fn a_rewind_holds_after_a_crash_and_in_a_fork_and_both_can_go_further_back() {
    let (fx, _) = three_turns().await;
    fx.mm(["rewind", "s"]).await.success();
    let rewound = next_request(&fx, "s").await;
    assert_lacks!(rewound, "gamma");

    fx.kill().await;
    fx.start().await;
    fx.mm(["fork", "s", "copy"]).await.success();

    assert_eq!(next_request(&fx, "s").await, rewound);
    assert_eq!(next_request(&fx, "copy").await, rewound);
    let report = fx.mm(["rewind", "copy", "--json"]).await.success().json();
    assert_eq!(report["text"], "Add beta");
    assert_eq!(report["undone"][0]["deleted"], json!(["new"]));
    assert_eq!(fx.read("log"), "alpha\n");
    assert_lacks!(next_request(&fx, "copy").await, "beta");
    assert_eq!(next_request(&fx, "s").await, rewound);
}

#[tokio::test]
async fn redo_and_fork_bring_back_all_that_a_rewind_took() {
    let (fx, session) = three_turns().await;
    let whole = next_request(&fx, "s").await;
    fx.mm(["rewind", "s", "--turns", "3"]).await.success();
    assert!(!fx.exists("log"));

    for _ in 0..3 {
        fx.mm(["redo", "s"]).await.success();
    }
    fx.mm(["fork", "s", "old", "--turns", "3"]).await.success();

    assert_eq!(fx.read("log"), "alpha\nbeta\ngamma\n");
    assert_eq!(next_request(&fx, "old").await, whole);
    session.turn("Start over").await.completed();
    assert_contains!(fx.server.last_request().last_text(), "Directory: ");
    assert_eq!(session.describe().await.title, "Start over");
}

#[tokio::test]
async fn the_model_hears_of_the_files_that_do_not_match_what_it_remembers() {
    let (fx, session) = three_turns().await;
    fx.mm(["rewind", "s", "--keep-files"]).await.success();
    assert_eq!(fx.read("log"), "alpha\nbeta\ngamma\n");
    session.turn("And now?").await.completed();
    assert_contains!(fx.server.last_request().last_text(), "no longer see: log.");

    fx.write("log", "mine\n");
    let output = fx.mm(["rewind", "s", "--turns", "2"]).await;
    assert_contains!(output.success().stdout, "Changes stay in log.");
    assert_eq!((&*fx.read("log"), fx.exists("new")), ("mine\n", false));
}

#[tokio::test]
async fn an_undo_of_an_earlier_turn_is_still_told_after_a_rewind() {
    let (fx, session) = three_turns().await;
    session.turn("Just talk").await.completed();
    session.undo().await.unwrap();

    fx.mm(["rewind", "s"]).await.success();

    session.turn("Go on").await.completed();
    assert_contains!(
        fx.server.last_request().last_text(),
        "undid your last changes to: log"
    );
}

#[tokio::test]
async fn a_rewind_reaches_behind_a_compaction_and_keeps_an_earlier_one() {
    let fx = full_mode(windowed(LlamaCpp, 8192));
    summarise_on_request(&fx);
    fx.server.expect_conversations();
    let session = fx.session("s").await;
    let mut requests = Vec::new();
    for seed in 0..4 {
        requests.push(next_request(&fx, "s").await);
        session.turn(&prose(seed, 1000)).await.completed();
    }
    session.compact("").await.unwrap();
    let compacted = next_request(&fx, "s").await;
    assert_contains!(compacted, SUMMARY);
    session.turn("One more").await.completed();

    fx.mm(["rewind", "s"]).await.success();
    assert_eq!(next_request(&fx, "s").await, compacted);
    fx.mm(["rewind", "s", "--turns", "3"]).await.success();
    assert_eq!(next_request(&fx, "s").await, requests[1]);
    fx.restart().await;
    assert_eq!(next_request(&fx, "s").await, requests[1]);
}

#[tokio::test]
async fn a_rewind_that_cannot_be_done_changes_nothing() {
    let (fx, session) = three_turns().await;
    assert_contains!(
        fx.mm(["rewind", "s", "--turns", "4"]).await.exits(2).stderr,
        "3 at most"
    );
    let request = RewindRequest {
        session: session.id.clone(),
        before_turn: 9999,
        ..RewindRequest::default()
    };
    let missing = session.rpc().rewind(request).await.unwrap_err();
    assert_eq!(missing.code(), Code::NotFound);
    fx.session("empty").await;
    assert_contains!(
        fx.mm(["rewind", "empty"]).await.exits(1).stderr,
        "no question"
    );

    let gate = Gate::new();
    fx.server.script([text("Half").hold(&gate)]);
    session.ask("Slowly").await;
    gate.reached().await;
    assert_contains!(fx.mm(["rewind", "s"]).await.exits(1).stderr, "busy");
    assert_eq!(fx.read("log"), "alpha\nbeta\ngamma\n");
    assert!(session.log().await.rewinds().is_empty());
}

#[tokio::test]
async fn a_retry_sends_the_same_request_with_its_attachments_and_is_idempotent() {
    let fx = full_mode(LlamaCpp);
    fx.server.expect_conversations();
    fx.server
        .script([bash("touch made"), text("First."), text("Second.")]);
    let mut ask = fx.spawn(["ask", "-s", "s", "Explain"]);
    ask.send("a piped log").await;
    ask.finish().await.success();
    let session = fx.session("s").await;
    let retry = AskRequest {
        retry: true,
        idempotency_key: "again".into(),
        ..session.question("")
    };

    let turn = session.send(retry.clone()).await;

    assert_eq!(session.finish(turn).await.answer().text, "Second.");
    assert_eq!(fx.server.last_request().body, fx.server.requests()[0].body);
    assert!(!fx.exists("made"));
    assert_eq!(session.send(retry).await, turn);
    assert_eq!(session.log().await.rewinds().len(), 1);
}

#[tokio::test]
async fn a_retry_keeps_what_steered_the_turn() {
    let fx = full_mode(LlamaCpp);
    fx.server.expect_conversations();
    let gate = Gate::new();
    fx.server
        .script([bash("true").hold(&gate), text("First."), text("Second.")]);
    let session = fx.session("s").await;
    let turn = session.ask("Clean up").await;
    gate.reached().await;
    let mut steering = session.question("Leave db/ alone");
    steering.steer = true;
    session.send(steering).await;
    gate.release();
    session.finish(turn).await.completed();

    let mut retry = session.question("");
    retry.retry = true;
    session.finish(session.send(retry).await).await.completed();

    let asked = fx.server.last_request().last_text();
    assert!(asked.ends_with("Clean up\n\nLeave db/ alone"), "{asked}");
}

#[tokio::test]
async fn esc_twice_stops_the_turn_and_puts_a_picked_question_in_the_editor() {
    let (fx, _) = three_turns().await;
    let mut tty = Terminal::prompt(&fx, ["-s", "s"]).await;
    let other = Terminal::prompt(&fx, ["-s", "s"]).await;
    let gate = Gate::new();
    fx.server.script([text("Half").hold(&gate)]);
    tty.enter("Slowly");
    gate.reached().await;

    tty.press("\x1b");
    tty.shows("esc again").await;
    tty.shows("cancelled").await;
    tty.press("\x1b");
    tty.shows("Go back to before which question?").await;
    tty.enter("beta");
    tty.shows("Take the files back too").await;
    tty.press("\r");

    other.shows("Went back 3 turns").await;
    let is_draft = |screen: &str| {
        screen
            .split_once("“Add beta”")
            .is_some_and(|it| it.1.contains("Add beta"))
    };
    tty.until("the question in the editor", is_draft).await;
    assert_eq!(fx.read("log"), "alpha\n");
    tty.enter(" twice");
    tty.settles_on("Noted.").await;
    assert_eq!(fx.server.last_request().last_text(), "Add beta twice");
}

#[tokio::test]
async fn the_prompt_takes_a_count_and_can_keep_the_files() {
    let (fx, _) = three_turns().await;
    let mut tty = Terminal::prompt(&fx, ["-s", "s"]).await;
    tty.enter("/rewind soon");
    tty.shows("Usage: /rewind").await;

    tty.enter("/rewind 2 keep");

    tty.shows("Changes stay in log, new.").await;
    assert_eq!(fx.read("log"), "alpha\nbeta\ngamma\n");
}
