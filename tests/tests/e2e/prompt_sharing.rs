//! Two terminals on one session.

use mm_tests::{
    Fixture, Gate, Terminal, assert_contains, assert_lacks, call, eventually, json, text,
};

const CHOICES: &str = "y  allow once";

async fn open(fx: &Fixture) -> Terminal {
    Terminal::prompt(fx, ["-s", "shared"]).await
}

#[tokio::test]
async fn a_terminal_that_joins_mid_answer_sees_the_same_transcript() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server
        .script([text("One two ").hold(&gate).text("three.")]);
    let mut first = open(&fx).await;
    first.enter("Count");
    first.shows("One two").await;

    let second = open(&fx).await;
    second.shows("One two").await;
    first.shows(&format!("with {}", second.name())).await;
    gate.release();

    let transcript = |screen: String| screen.split('┃').next().unwrap().to_owned();
    let seen = transcript(second.settles_on(" cached").await);
    assert_eq!(seen, transcript(first.settles_on(" cached").await));
    assert_contains!(
        seen,
        format!("❯ Count  ‹{}›\n\nOne two three.\n\nread ", first.name())
    );
}

#[tokio::test]
async fn a_queued_question_is_seen_by_both_and_can_be_taken_back() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([
        text("Busy ").hold(&gate).text("no more."),
        text("Second answer."),
    ]);
    let (mut first, mut second) = (open(&fx).await, open(&fx).await);
    first.enter("Start");
    second.shows("Busy").await;

    second.enter("Stays");
    second.enter("A mistake");
    first
        .shows(&format!("queued 2: A mistake  ‹{}›", second.name()))
        .await;
    second.shows("queued 2").await;
    second.press("\x1b[1;3A");

    second.shows("┃ A mistake").await;
    assert_contains!(first.hides("A mistake").await, "queued 1: Stays");
    gate.release();
    assert_lacks!(first.settles_on("Second answer.").await, "queued");
    assert_eq!(fx.server.requests().len(), 2);
}

#[tokio::test]
async fn steering_enters_the_running_turn() {
    let fx = Fixture::new();
    fx.write("a.txt", "a");
    let gate = Gate::new();
    let first = text("Looking.")
        .hold(&gate)
        .call("read", json!({"path": "a.txt"}));
    fx.server.script([first, text("Steered.")]);
    let mut tty = open(&fx).await;
    tty.enter("Start");
    tty.shows("Looking.").await;

    tty.press("Be brief\x13");
    tty.shows("1: Be brief").await;
    gate.release();

    assert_contains!(tty.settles_on("Steered.").await, "❯ Be brief");
    assert_contains!(fx.server.request(1).await.last_text(), "Be brief");
}

#[tokio::test]
async fn the_first_answer_to_an_approval_clears_the_other_prompt() {
    let fx = Fixture::new();
    let touch = |name: &str| call("bash", json!({"command": format!("touch {name}")}));
    fx.server
        .script([touch("one"), touch("two"), text("Understood.")]);
    let (mut first, mut second) = (open(&fx).await, open(&fx).await);
    first.enter("Make files");
    assert_contains!(first.shows(CHOICES).await, "● bash touch one");
    second.shows(CHOICES).await;
    assert_contains!(second.raw(), "\x07");

    first.press("y");
    first.shows("┃ y\n").await;
    second.enter("\x1b[B");
    let screen = first.shows("● bash touch two").await;
    assert_contains!(screen, format!("allowed once by {}", second.name()));
    assert_lacks!(screen, "┃ y\n");
    first.enter("n one is enough");

    for tty in [&first, &second] {
        let screen = tty.settles_on("Understood.").await;
        assert_contains!(screen, format!("denied by {}: one is enough", first.name()));
        assert_lacks!(screen, CHOICES);
    }
    assert!(fx.exists("one") && !fx.exists("two"));
    assert_contains!(fx.server.last_request().last_text(), "one is enough");
}

#[tokio::test]
async fn typing_on_through_an_approval_allows_nothing() {
    let fx = Fixture::new();
    fx.server
        .script([call("bash", json!({"command": "touch one"}))]);
    let mut tty = open(&fx).await;
    tty.enter("Make a file");
    tty.shows(CHOICES).await;

    tty.enter("\ra second thought");

    assert_contains!(tty.shows("queued 1: a second thought").await, CHOICES);
    assert!(!fx.exists("one"));
}

#[tokio::test]
async fn leaving_keeps_the_turn_and_ctrl_c_elsewhere_stops_it() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([text("Endless").hold(&gate)]);
    let mut first = open(&fx).await;
    first.enter("Start");
    first.shows("Endless").await;
    first.press("\x04");
    assert_eq!(first.exit_code().await, 0);
    first.shows("The turn goes on.").await;

    let mut second = open(&fx).await;
    second.shows("enter queues").await;
    assert!(!gate.is_hung_up());
    second.press("\x03");

    gate.hung_up().await;
    second.settles_on("Endless").await;
}

#[tokio::test]
async fn after_a_restart_the_prompt_reconnects_and_the_queue_waits() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server
        .script([text("Cut short").hold(&gate), text("Confirmed answer.")]);
    fx.start().await;
    let mut tty = open(&fx).await;
    tty.enter("Start");
    tty.shows("Cut short").await;
    tty.enter("Later");
    tty.shows("queued 1: Later").await;

    fx.terminate().await;
    tty.shows("Reconnecting").await;
    fx.start().await;
    tty.shows("held 1: Later").await;
    assert_eq!(fx.server.requests().len(), 1);
    tty.enter("/confirm");

    let screen = tty.settles_on("Confirmed answer.").await;
    assert_eq!(screen.matches("Cut short").count(), 1, "{screen}");
}

#[tokio::test]
async fn a_failed_turn_rings_once_and_not_on_replay() {
    let fx = Fixture::new();
    fx.server.script([mm_tests::status(400, "no such thing")]);
    let mut first = open(&fx).await;
    first.enter("Start");
    eventually("the bell", async || first.raw().contains('\x07')).await;

    let second = open(&fx).await;
    second.settles_on("no such thing").await;
    assert_lacks!(second.raw(), "\x07");
}
