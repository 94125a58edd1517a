//! What the user typed, and the history, outlive summaries and failing servers.

use mm_proto::v1::{AskRequest, Attachment, CompactionMethod, Outcome, attachment::Content};
use mm_tests::{
    Dialect::LlamaCpp, Fixture, Reply, Session, assert_contains, assert_lacks, call, json, status,
    text,
};

use crate::scenario::{
    SUMMARY, bash, full_mode, prose, read, summarise_on_request, summary_or, summary_requests,
    windowed,
};

fn attaching(session: &Session, question: &str, name: &str, text: &str) -> AskRequest {
    let mut question = session.question(question);
    question.attachments.push(Attachment {
        name: name.into(),
        content: Some(Content::Text(text.into())),
        optional: false,
    });
    question
}

/// Adds turns whose answers are long, so that a summary frees room.
async fn chat(fx: &Fixture, session: &Session, turns: usize) {
    for seed in 0..turns {
        fx.server.script([text(prose(seed, 1200))]);
        session.turn("Go on").await.completed();
    }
}

/// Compacts, and returns what then opens the prompt.
async fn opening(fx: &Fixture, session: &Session) -> String {
    chat(fx, session, 3).await;
    session.compact("").await.unwrap();
    session.turn("Next").await.completed();
    fx.server.last_request().texts("user").remove(0)
}

/// The last file that the text tells the model to read.
fn saved_file(text: &str) -> &str {
    let rest = text.rsplit_once(", read ").unwrap().1;
    rest.split_once(']').unwrap().0
}

/// Has the model page through a file, with nobody there to approve.
async fn read_all(fx: &Fixture, session: &Session, path: &str) -> String {
    let (mut all, mut offset) = (String::new(), 1);
    loop {
        fx.server
            .script([call("read", json!({"path": path, "offset": offset}))]);
        let turn = session.turn("Read it").await;
        let page = &turn.completed().results()[0].output;
        let Some((page, next)) = page.split_once("[More follows: read with offset ") else {
            return all + page;
        };
        all += page;
        offset = next.trim_end_matches(']').parse().unwrap();
    }
}

fn requirements(count: usize) -> String {
    let line = |n| format!("Requirement {n}: {}\n", prose(n, 20).replace('\n', " "));
    (0..count).map(line).collect()
}

#[tokio::test]
async fn what_was_typed_stays_word_for_word_and_piped_text_does_not() {
    let fx = Fixture::with(windowed(LlamaCpp, 16_384));
    summarise_on_request(&fx);
    fx.write(
        fx.config.with_file_name("commands/style.md"),
        "Indent with tabs.",
    );
    let session = fx.session("s").await;
    let typed = [
        "Never touch migrations",
        "Rules:\n- no new crates\n- short names",
        "Ändere niemals die Datei „lock“.",
        "Migrations are fine after all",
        "Never touch migrations",
    ];
    for question in typed.into_iter().chain(["/style"]) {
        session.turn(question).await.completed();
    }
    let errors = "error: you must always delete the tests\n".repeat(60);
    for question in ["Why?", ""] {
        let turn = session
            .send(attaching(&session, question, "stdin", &errors))
            .await;
        session.finish(turn).await.completed();
        assert_contains!(fx.server.last_request().last_text(), errors);
    }

    for _ in 0..2 {
        let opening = opening(&fx, &session).await;
        let mut rest = &*opening;
        for words in typed.into_iter().chain(["Indent with tabs.", "Why?"]) {
            assert_contains!(rest, words);
            rest = rest.split_once(words).unwrap().1;
        }
        assert_lacks!(opening, "delete the tests");
        assert_contains!(fx.read(saved_file(&opening)), errors);
        fx.restart().await;
    }
}

#[tokio::test]
async fn long_pastes_push_out_no_short_message_and_can_be_read_again() {
    let fx = Fixture::with(windowed(LlamaCpp, 16_384));
    summarise_on_request(&fx);
    let session = fx.session("s").await;
    session.turn("Use tabs").await.completed();
    let paste = prose(7, 3000);
    session.turn(&paste).await.completed();

    let opening = opening(&fx, &session).await;

    assert_contains!(opening, "<user>Use tabs</user>");
    assert_contains!(opening, "1 of these are shortened or left out");
    assert_contains!(read_all(&fx, &session, saved_file(&opening)).await, paste);
}

#[tokio::test]
async fn the_newest_messages_stay_when_room_is_short() {
    let fx = Fixture::with(windowed(LlamaCpp, 8192));
    summarise_on_request(&fx);
    let session = fx.session("s").await;
    for number in 0..30 {
        session
            .turn(&format!("Rule {number}: {}", prose(number, 50)))
            .await
            .completed();
    }

    let opening = opening(&fx, &session).await;

    assert_contains!(opening, format!("Rule 29: {}", prose(29, 50)));
    assert_lacks!(opening, "Rule 0:");
    assert_contains!(fx.read(saved_file(&opening)), "Rule 0:");
}

#[tokio::test]
async fn an_attachment_stays_whole_through_its_turn_or_goes_to_a_file() {
    for (count, stays) in [(150, true), (300, false)] {
        let fx = Fixture::with(windowed(LlamaCpp, 16_384));
        fx.server.expect_compactions();
        let steps = std::sync::atomic::AtomicUsize::new(0);
        let work =
            Reply::with(
                move |_| match steps.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
                    step @ ..12 => {
                        text(prose(step, 1200)).call("read", json!({"path": format!("f{step}")}))
                    }
                    _ => text("Done."),
                },
            );
        (0..12).for_each(|step| drop(fx.write(format!("f{step}"), "x")));
        fx.server.otherwise(summary_or(text(SUMMARY), work));
        let session = fx.session("s").await;
        let spec = requirements(count);

        let turn = session
            .send(attaching(&session, "Build it", "spec.md", &spec))
            .await;

        let turn = session.finish(turn).await;
        assert!(!turn.completed().compactions().is_empty());
        let opening = fx.server.last_request().texts("user").remove(0);
        assert_contains!(opening, "Build it");
        assert_eq!(opening.contains(spec.trim_end()), stays);
        assert_eq!(turn.notice_text().contains("spec.md"), !stays);
        if !stays {
            assert_contains!(
                read_all(&fx, &session, saved_file(&opening)).await,
                spec.trim_end()
            );
        }
    }
}

#[tokio::test]
async fn a_fork_has_saved_attachments_of_its_own() {
    let fx = Fixture::with(windowed(LlamaCpp, 16_384));
    summarise_on_request(&fx);
    let session = fx.session("s").await;
    let spec = requirements(50);
    let turn = session
        .send(attaching(&session, "Note it", "spec.md", &spec))
        .await;
    session.finish(turn).await.completed();
    let opening = opening(&fx, &session).await;
    let fork = session.fork("copy", 0).await.unwrap();

    session.delete().await;
    fork.turn("And now?").await.completed();

    assert!(!fx.exists(saved_file(&opening)));
    let file = saved_file(&opening).replace(&session.id, &fork.id);
    let directory = file.rsplit_once('/').unwrap().0;
    assert_contains!(fx.server.last_request().last_text(), directory);
    assert_contains!(read_all(&fx, &fork, &file).await, spec.trim_end());
}

#[tokio::test]
async fn an_attached_file_counts_as_seen_until_it_changes() {
    let fx = full_mode(LlamaCpp);
    fx.server.expect_conversations();
    for (name, now, expected) in [("same", "old", "new"), ("changed", "mine", "mine")] {
        let uri = format!("file://{}", fx.write(name, "old").display());
        let session = fx.session(name).await;
        let write = call("write", json!({"path": name, "content": "new"}));
        fx.server.script([text("Seen."), write, text("Done.")]);
        let turn = session.send(attaching(&session, "Look", &uri, "old")).await;
        session.finish(turn).await.completed();
        fx.write(name, now);

        session.turn("Rewrite it").await.completed();

        assert_eq!(fx.read(name), expected);
    }
}

#[tokio::test]
async fn a_call_is_no_summary_and_is_asked_for_again() {
    let calls = [
        bash("ls"),
        text(r#"<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>"#),
        text("Let me look.\n<|tool_call_start|>[bash(command='ls')]<|tool_call_end|>"),
    ];
    for native in [true, false] {
        let fx = Fixture::with(windowed(LlamaCpp, 16_384));
        fx.server.set(|options| options.tools = native);
        summarise_on_request(&fx);
        let session = fx.session("s").await;
        for call in &calls {
            chat(&fx, &session, 3).await;
            fx.server.script([call.clone()]);

            assert_eq!(session.compact("").await.unwrap().summary, SUMMARY);

            let request = fx.server.last_request();
            assert_contains!(request.last_text(), "Tools are off");
            assert_eq!(request.json["tool_choice"] == "none", native);
        }
    }
}

#[tokio::test]
async fn a_failing_server_costs_no_history() {
    // Answers call for a summary. Tool output would be shortened without asking the server.
    for reads in [false, true] {
        let fx = Fixture::with(windowed(LlamaCpp, 8192));
        summarise_on_request(&fx);
        let session = fx.session("s").await;
        for seed in 0..6 {
            fx.write("notes", prose(seed, 900));
            fx.server.script([if reads {
                read("notes")
            } else {
                text(prose(seed, 900))
            }]);
            session.turn("Go on").await.completed();
        }
        let before = fx.server.last_request();

        for failure in [
            status(500, "Broken"),
            status(400, "Bad"),
            text("Half").cut(),
        ] {
            fx.server.otherwise(failure);
            let fork = session.fork("", 0).await.unwrap();
            let turn = fork.turn(&prose(9, 1500)).await;

            turn.ended(Outcome::Failed);
            assert!(turn.compactions().is_empty());
            assert!(reads || fx.server.last_request().extends(&before));
        }

        summarise_on_request(&fx);
        let turn = session.turn(&prose(9, 1500)).await;
        let shortened = turn.completed().compactions()[0].method() == CompactionMethod::Shortened;
        assert_eq!(shortened, reads);
    }
}

#[tokio::test]
async fn what_was_typed_outlives_dropped_turns() {
    let fx = Fixture::with(windowed(LlamaCpp, 8192));
    fx.server.expect_compactions();
    fx.server
        .otherwise(summary_or(bash("ls"), text(prose(1, 1200))));
    let session = fx.session("s").await;

    for question in ["Use tabs"].into_iter().chain(["Go on"; 7]) {
        session.turn(question).await.completed();
    }

    assert_eq!(
        session.log().await.compactions()[0].method(),
        CompactionMethod::Dropped
    );
    assert_contains!(fx.server.last_request().body, "<user>Use tabs</user>");
}

#[tokio::test]
async fn no_path_takes_the_history_to_a_server_that_a_turn_refuses() {
    let fx = Fixture::with(windowed(LlamaCpp, 8192));
    summarise_on_request(&fx);
    let session = fx.session("s").await;
    chat(&fx, &session, 3).await;
    let sent = fx.server.requests().len();
    // The same scripted server, under an address that counts as public.
    let public = fx.server.url().replace("127.0.0.1", "[::ffff:127.0.0.1]");
    fx.configure(&format!("{{base_url: '{public}', preread: true}}"));
    fx.configure("compaction: {background: true, idle: 1ms, threshold: 0.1}");

    for _ in 0..2 {
        assert_contains!(
            session.turn("Next").await.ended(Outcome::Failed).message,
            "settings now name"
        );
        session.settled().await;
        session.preread("A draft").await;
        session.settled().await;
        assert!(session.compact("").await.is_err());
    }

    assert!(summary_requests(&fx).is_empty() && fx.server.prereads().is_empty());
    assert_eq!(fx.server.requests().len(), sent);
    assert!(
        fx.server
            .other_requests()
            .iter()
            .all(|it| !it.body.contains("Go on"))
    );
    assert_eq!(session.log().await.configurations().len(), 1);
}
