//! The prompt's `/commands` and `!command`.

use mm_tests::{
    Dialect, Fixture, Terminal, assert_contains, assert_lacks, call, json, reasoning, text,
};

async fn after_one_turn(fx: &Fixture) -> Terminal {
    fx.server.script([text("First answer.")]);
    let mut tty = Terminal::prompt(fx, ["-s", "work"]).await;
    tty.enter("First question");
    tty.settles_on(" cached").await;
    tty
}

#[tokio::test]
async fn commands_that_report() {
    let fx = Fixture::new();
    let mut tty = after_one_turn(&fx).await;
    for (line, expected) in [
        ("/hel", "Stop the turn, or clear the draft"),
        ("/context", "system prompt"),
        ("/think", "think off"),
        ("/mode full", " · full · "),
        ("/mode loose", "The modes are ask, auto, full and plan."),
        ("/nonsense", "There is no command /nonsense."),
        ("/withdraw", "The queue is empty."),
        ("/export", "Saved as work.md."),
        ("/export work.md", "Cannot create work.md"),
        ("/export work.json", "Saved as work.json."),
        ("/copy", "to the clipboard"),
        ("/rename job", "now called job"),
    ] {
        tty.enter(line);
        tty.shows(expected).await;
    }
    assert_contains!(fx.read("work.md"), "First answer.");
    assert_contains!(fx.read("work.json"), "\"text\": \"First answer.\"");
    assert_contains!(tty.raw(), "\x1b]52;c;Rmlyc3QgYW5zd2VyLg==\x07");
    tty.enter("/quit");
    assert_eq!(tty.exit_code().await, 0);
    assert_eq!(fx.server.requests().len(), 1);
}

#[tokio::test]
async fn new_fork_and_resume_move_between_sessions() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    let mut tty = after_one_turn(&fx).await;
    fx.server.script([
        text("In the copy."),
        text("In the new one."),
        text("Back again."),
    ]);

    tty.enter("/fork copy");
    tty.settles_on("mm copy").await;
    tty.enter("Second question");
    tty.settles_on("In the copy.").await;
    assert_contains!(fx.server.last_request().body, "First answer.");

    tty.enter("/new fresh");
    tty.settles_on("mm fresh").await;
    tty.enter("Third question");
    tty.settles_on("In the new one.").await;
    assert_lacks!(fx.server.last_request().body, "First answer.");

    tty.enter("/resume");
    tty.shows("Resume which session?").await;
    tty.enter("work");
    tty.until("the replay", |text| {
        text.matches("First answer.").count() == 3
    })
    .await;
    tty.enter("/retry");
    tty.settles_on("Back again.").await;
    assert_eq!(
        fx.server
            .last_request()
            .body
            .matches("First question")
            .count(),
        1
    );
    assert_lacks!(fx.server.last_request().body, "In the copy.");
}

#[tokio::test]
async fn the_model_picker_says_what_a_switch_costs() {
    let fx = Fixture::new();
    fx.server
        .set(|options| options.models.push("other-model".into()));
    let mut tty = after_one_turn(&fx).await;

    tty.enter("/model");
    assert_contains!(tty.shows("other-model").await, "in use");
    tty.enter("other");
    tty.shows("other-model will read about").await;
    fx.server.expect_new_prefix();
    fx.server.script([text("From the other.")]);
    tty.enter("");
    tty.shows("other-model · ask").await;
    tty.enter("Second question");

    tty.settles_on("From the other.").await;
    assert_eq!(fx.server.last_request().model(), "other-model");
}

#[tokio::test]
async fn reload_adopts_changed_tools() {
    let fx = Fixture::new();
    let mut tty = after_one_turn(&fx).await;
    fx.configure("tools: [read]");
    fx.server.expect_new_prefix();
    fx.server.script([text("Fewer tools.")]);

    tty.enter("/reload");
    tty.shows("› Reload").await;
    tty.enter("\rSecond question");

    tty.settles_on("Fewer tools.").await;
    assert_eq!(fx.server.last_request().tool_names(), ["read"]);
}

#[tokio::test]
async fn a_shell_command_and_a_custom_one_reach_the_model() {
    let fx = Fixture::new();
    fx.write(
        fx.config.with_file_name("commands/review.md"),
        "Review $ARGUMENTS with care.",
    );
    fx.write(".claude/commands/help.md", "Help me.");
    fx.server.script([text("Reviewed.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;

    tty.enter("!echo $((6 * 7)) apples");
    tty.enter("/review the parser");

    assert_contains!(tty.settles_on("Reviewed.").await, "│ 42 apples");
    let question = fx.server.last_request().last_text();
    assert_contains!(question, "42 apples");
    assert_contains!(question, "Review the parser with care.");

    tty.enter("/help");
    tty.settles_on("/help is built in").await;
}

#[tokio::test]
async fn an_edit_shows_its_diff_and_can_be_undone() {
    let fx = Fixture::new();
    fx.write("a.txt", "one\ntwo\n");
    fx.server.script([
        call("read", json!({"path": "a.txt"})),
        call(
            "edit",
            json!({"path": "a.txt", "old": "two", "new": "three"}),
        ),
        text("Edited."),
    ]);
    let mut tty = Terminal::prompt(&fx, ["--mode", "full"]).await;
    tty.enter("Edit it");
    let screen = tty.settles_on("Edited.").await;
    assert_contains!(
        screen,
        "● edit a.txt\n     1   one\n     2 - two\n     2 + three"
    );

    tty.enter("/diff");
    tty.shows("\n-two\n+three").await;
    tty.enter("/undo");
    tty.shows("Restored a.txt.").await;
    assert_eq!(fx.read("a.txt"), "one\ntwo\n");
}

#[tokio::test]
async fn compact_summarises_with_a_focus() {
    let fx = Fixture::new();
    fx.server.expect_compactions();
    let session = fx.session("work").await;
    for turn in 0..4 {
        let long: String = (0..300).map(|word| format!("word{turn}x{word} ")).collect();
        fx.server.script([text(long)]);
        session.turn("Go on").await;
    }
    fx.server.script([text("A summary.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;

    tty.enter("/compact the parser");

    tty.settles_on("Summarised older turns").await;
    assert_contains!(fx.server.last_request().last_text(), "the parser");
}

#[tokio::test]
async fn reasoning_is_folded_until_asked_for() {
    let fx = Fixture::new();
    fx.server
        .script([reasoning("Step one.\nStep two.").text("Answer.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;
    tty.enter("Think");
    let screen = tty.settles_on("Answer.").await;
    assert_contains!(screen, "┊ reasoning, 2 lines");
    assert_lacks!(screen, "Step one.");

    tty.press("\x0f");
    tty.shows("┊ Step one.\n┊ Step two.").await;
}

#[tokio::test]
async fn leaving_removes_a_session_only_if_it_is_unnamed_and_empty() {
    let fx = Fixture::new();
    fx.server.script([text("Kept.")]);
    for (args, line, sessions) in [
        (&[][..], "/think", 0),
        (&["-s", "named"], "/think", 1),
        (&[], "Sent just before leaving", 2),
    ] {
        let mut tty = Terminal::prompt(&fx, args).await;
        tty.press(&format!("{line}\r\x04"));
        assert_eq!(tty.exit_code().await, 0);
        assert_eq!(fx.client().sessions().await.len(), sessions);
    }
}

/// Enters a command and a question while an earlier command holds both up.
async fn ask_ahead_of(fx: &Fixture, tty: &mut Terminal, command: &str) {
    tty.enter("!until [ -e go ]; do sleep 0.01; done");
    tty.enter(command);
    tty.enter("Second question");
    tty.press("typed");
    tty.shows("typed").await;
    fx.write("go", "");
}

#[tokio::test]
async fn a_question_typed_ahead_of_a_move_goes_to_the_new_session() {
    let fx = Fixture::new();
    let mut tty = after_one_turn(&fx).await;
    fx.server.script([text("In the copy.")]);

    ask_ahead_of(&fx, &mut tty, "/fork copy").await;

    tty.shows("In the copy.").await;
    assert_lacks!(
        fx.mm(["show", "work"]).await.success().stdout,
        "Second question"
    );
    fx.mm(["rm", "work"]).await.success();
    assert_contains!(fx.read(fx.paths.data.join("history")), "Second question");
}

#[tokio::test]
async fn a_question_typed_ahead_of_a_move_that_fails_comes_back() {
    let fx = Fixture::new();
    let mut tty = after_one_turn(&fx).await;

    ask_ahead_of(&fx, &mut tty, "/resume nosuch").await;

    tty.shows("┃ Second question").await;
    assert_eq!(fx.server.requests().len(), 1);
}

#[tokio::test]
async fn a_question_runs_in_the_mode_on_screen() {
    let fx = Fixture::new();
    let mut tty = after_one_turn(&fx).await;
    fx.configure("mode: full");
    fx.server.script([
        call("bash", json!({"command": "touch unasked"})),
        text("Fine."),
    ]);

    tty.paste("Second question");
    tty.enter("");
    tty.until("an approval or the new mode", |text| {
        text.contains("needs approval") || text.contains(" · full")
    })
    .await;
    assert!(!fx.exists("unasked") || tty.text().contains(" · full"));

    tty.enter("/new");
    tty.shows(" · full").await;
}

#[tokio::test]
async fn new_keeps_the_model_where_several_are_on_offer() {
    let fx = Fixture::with(Dialect::OpenAi);
    fx.configure("model: null");
    fx.server
        .set(|options| options.models = vec!["a".into(), "b".into()]);
    fx.server.script([text("Hi.")]);
    fx.mm(["ask", "-s", "old", "--model", "b", "Hello"])
        .await
        .success();
    let mut tty = Terminal::prompt(&fx, ["-s", "old"]).await;

    tty.enter("/new fresh");

    assert_contains!(tty.settles_on("mm fresh").await, "b · ask");
}

#[tokio::test]
async fn retry_attaches_no_file_that_piped_text_names() {
    let fx = Fixture::new();
    fx.write("secret", "hunter2");
    fx.server.expect_conversations();
    fx.server.script([text("First answer."), text("Again.")]);
    let mut ask = fx.spawn(["ask", "-s", "work"]);
    ask.send("a log that names @secret").await;
    ask.finish().await.success();
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;

    tty.enter("/retry");

    tty.settles_on("Again.").await;
    assert_lacks!(fx.server.last_request().body, "hunter2");
}

#[tokio::test]
async fn rm_takes_a_sessions_questions_out_of_the_history() {
    let fx = Fixture::new();
    let history = fx.write(fx.paths.data.join("history"), "\"Older\"\n");
    let mut tty = after_one_turn(&fx).await;
    tty.enter("/quit");
    tty.exit_code().await;
    assert_contains!(fx.read(&history), "First question");

    fx.mm(["rm", "work"]).await.success();

    assert_eq!(fx.read(&history), "\"Older\"\n");
}
