//! What a person sees of calls being written, of what they change, and of a turn's end.

use mm_proto::v1::{ChangeKind, follow_response::Item};
use mm_tests::{
    Fixture, Gate, Reply, Terminal, assert_contains, assert_lacks, call, json, reasoning, status,
    text,
};

const HALF: &str = r#"{"path": "a.py", "content": "one\ntw\u00f6\u001b[2J\nthr"#;
const HALF_ON_SCREEN: &str = "○ write a.py\n     1 + one\n     2 + twö\\u{1b}[2J\n     3 + thr";

fn arguments(reply: Reply, more: &str) -> Reply {
    reply.delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": more}}]}))
}

/// A native `write` that stops in its third line until the gate is released.
pub fn held_write(gate: &Gate) -> Reply {
    let named = json!({"index": 0, "id": "c", "function": {"name": "write"}});
    let named = Reply::new().delta(json!({"tool_calls": [named]}));
    let half = (HALF.chars()).fold(named, |reply, c| arguments(reply, &c.to_string()));
    arguments(half.hold(gate), r#"ee\n"}"#)
}

async fn prompt(fx: &Fixture) -> Terminal {
    let mut tty = Terminal::prompt(fx, ["--mode", "full"]).await;
    tty.enter("Go");
    tty
}

#[tokio::test]
async fn a_call_shows_while_it_is_written_however_it_is_sent() {
    let as_text = |gate: &Gate| {
        let half = format!(r#"<tool_call>{{"name": "write", "arguments": {HALF}"#);
        let half = text("Here.\n").text_in_pieces(&half, 3).hold(gate);
        half.text(r#"ee\n"}}</tool_call>"#).rewritten()
    };
    for reply in [held_write, as_text] {
        let (fx, gate) = (Fixture::new(), Gate::new());
        fx.server.script([reply(&gate), text("Done.")]);
        let tty = prompt(&fx).await;

        tty.shows(HALF_ON_SCREEN).await;
        gate.release();

        let screen = tty.settles_on("Changed a.py +3 new").await;
        assert_eq!(screen.matches("write a.py").count(), 1, "{screen}");
        assert_lacks!(screen, "tool_call");
    }
}

#[tokio::test]
async fn esc_drops_a_call_that_is_being_written() {
    let (fx, gate) = (Fixture::new(), Gate::new());
    fx.server.script([held_write(&gate), text("Again.")]);
    let mut tty = prompt(&fx).await;
    tty.shows(HALF_ON_SCREEN).await;

    tty.press("\x1b");

    assert_lacks!(tty.settles_on("ancelled").await, "a.py");
    tty.enter("More");
    tty.settles_on("Again.").await;
    assert!(!fx.exists("a.py"));
}

#[tokio::test]
async fn ask_shows_a_call_on_a_terminal() {
    let (fx, gate) = (Fixture::new(), Gate::new());
    fx.server.script([held_write(&gate), text("Done.")]);
    let mut ask = fx.command("mm");
    let mut tty = Terminal::run(ask.args(["ask", "--mode", "auto", "Go"]), 80, 24);

    tty.shows(HALF_ON_SCREEN).await;
    gate.release();

    assert_lacks!(tty.shows("Changed a.py +3 new").await, "○");
    assert_eq!(tty.exit_code().await, 0);
}

#[tokio::test]
async fn a_late_follower_gets_the_call_so_far_and_then_only_what_is_new() {
    let (fx, first, second) = (Fixture::new(), Gate::new(), Gate::new());
    fx.server.script([held_write(&first).hold(&second)]);
    let session = fx.session("s").await;
    session.ask("Go").await;
    let pick = |item| match item {
        Item::CallDelta(delta) => Some(delta),
        _ => None,
    };
    let mut early = session.follow().await;
    while !early.until(pick).await.text.ends_with('r') {}

    let mut late = session.follow().await;
    let so_far = late.until(pick).await;
    first.release();
    let rest = late.until(pick).await;

    assert_eq!((&*so_far.text, so_far.line), ("one\ntwö\x1b[2J\nthr", 1));
    assert_eq!((&*rest.tool, &*rest.path), ("write", "a.py"));
    assert_eq!((&*rest.text, rest.line), ("ee\n", 3));
}

#[tokio::test]
async fn a_command_shows_its_diff_and_the_turn_its_files() {
    let fx = Fixture::new();
    fx.write("a.txt", "one\ntwo\n");
    fx.write("old.txt", "x\n");
    fx.write(".gitignore", "cache/\n");
    let command = "sed -i s/two/2/ a.txt; rm old.txt; mkdir cache; touch cache/junk passing";
    fx.server.script([
        call("bash", json!({"command": command})),
        call("bash", json!({"command": "rm passing; echo 3 >> a.txt"})),
        text("Done."),
    ]);

    let screen = prompt(&fx).await.settles_on(" took ").await;

    let diff = "  ± a.txt +1 -1\n     1   one\n     2 - two\n     2 + 2\n  ± old.txt -1 deleted\n";
    assert_contains!(screen, diff);
    let list = "Changed 2 files +2 -2\n  a.txt   +2 -1\n  old.txt -1 deleted\n";
    assert_contains!(screen, list);
    assert_lacks!(screen, "± cache");
}

#[tokio::test]
async fn secrets_and_binary_files_are_named_without_a_diff() {
    let fx = Fixture::new();
    fx.configure("mode: full");
    let command = "echo KEY=1 > .env; head -c 9 /dev/zero > zeros; seq 101 | split -l 1 - zz";
    fx.server
        .script([call("bash", json!({"command": command})), text("Done.")]);

    let turn = fx.session("s").await.turn("Go").await;

    let changes = turn.results()[0].action.clone().unwrap().changes.unwrap();
    let (secret, binary) = (&changes.files[0], &changes.files[1]);
    assert_eq!((secret.added, &*secret.diff), (Some(1), ""));
    assert_eq!((binary.added, binary.kind()), (None, ChangeKind::Created));
    assert_eq!((changes.files.len(), changes.unlisted), (100, 3));
    assert_eq!(turn.endings()[0].changes.as_ref().unwrap().unlisted, 3);
}

#[tokio::test]
async fn the_turns_line_says_what_was_drafted() {
    let fx = Fixture::new();
    let choice = json!({"message": {"content": "Hi."}, "finish_reason": "stop"});
    let timings = json!({"predicted_n": 50, "draft_n": 40, "draft_n_accepted": 30});
    fx.server.script([status(
        200,
        json!({"choices": [choice], "timings": timings}),
    )]);

    let output = fx.mm(["ask", "Go"]).await;

    assert_contains!(output.success().stderr, "drafted 40, kept 75% · took ");
}

#[tokio::test]
async fn each_entry_says_which_file_and_which_lines() {
    let fx = Fixture::new();
    let lines = "line\n".repeat(30);
    fx.write("a.txt", &lines);
    fx.server.script([
        call("read", json!({"path": "a.txt", "offset": 11, "limit": 8})),
        call("read", json!({"path": "a.txt", "offset": 25})),
        call(
            "edit",
            json!({"path": "a.txt", "old": "nowhere", "new": "x"}),
        ),
        call("write", json!({"path": "b.txt", "content": lines})),
    ]);
    let mut tty = Terminal::prompt(&fx, ["--mode", "ask"]).await;

    tty.enter("Go");

    let screen = tty.shows("(write b.txt, 31 rows above)").await;
    for entry in ["│ lines 11-18\n", "│ lines 25-30\n", "● edit a.txt\n"] {
        assert_contains!(screen, entry);
    }

    tty.press("\x1b");
    let screen = tty.settles_on(" took ").await;
    assert_contains!(screen, "/s · took ");
}

#[tokio::test]
async fn a_long_question_is_folded_until_ctrl_o() {
    let fx = Fixture::new();
    fx.server.script([text("Done.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;
    let question = String::from_iter((1..=100).map(|n| format!("row {n}.\n")));

    tty.paste(&question);
    tty.enter("");

    let screen = tty.settles_on("Done.").await;
    assert_contains!(screen, "row 6.\n  … 88 more rows\n  row 95.");
    assert_contains!(fx.server.last_request().last_text(), "row 50.");
    tty.press("\x0f");
    tty.shows("row 50.").await;
}

#[tokio::test]
async fn the_key_that_ends_reasoning_is_offered_only_meanwhile() {
    let (fx, thinking, answering) = (Fixture::new(), Gate::new(), Gate::new());
    let thought = reasoning("Hm.").hold(&thinking);
    fx.server.script([thought.text("So").hold(&answering)]);
    let tty = prompt(&fx).await;

    tty.shows("ctrl+t answers now").await;
    thinking.release();

    assert_contains!(tty.hides("ctrl+t").await, "esc stops");
}
