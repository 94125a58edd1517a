//! What people bring along from other agents.

use mm_tests::{Fixture, READY, Terminal, assert_contains, assert_lacks, json, text};

#[tokio::test]
async fn a_question_on_the_command_line_opens_the_prompt_or_answers_a_script() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.otherwise(text("Fixed."));

    let tty = Terminal::run(fx.command("mm").args(["fix the bug", "-s", "s"]), 80, 24);
    assert_contains!(tty.settles_on("Fixed.").await, "❯ fix the bug");

    for question in ["fix the bug", "why?", "直して"] {
        assert_eq!(fx.mm([question]).await.success().stdout, "Fixed.\n");
        assert!(fx.server.last_request().last_text().ends_with(question));
    }
}

#[tokio::test]
async fn a_mistyped_command_gets_a_hint_and_asks_nothing() {
    let fx = Fixture::new();
    for (args, hint) in [
        (&["sesions"][..], "'sessions'"),
        (&["-s", "x", "shwo", "the name"], "'show'"),
        (&["asc", "-f", "a.txt", "why not"], "'ask'"),
        (&["fix", "the", "bug"], "in quotes"),
        (&["daemon", "strat"], "'start'"),
        (&["fix it", "--bogus"], "'--bogus'"),
    ] {
        assert_contains!(fx.mm(args).await.exits(2).stderr, hint);
    }
    assert!(fx.server.requests().is_empty());
}

#[tokio::test]
async fn clear_starts_afresh_and_keeps_the_old_session() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.script([text("One."), text("Two.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "old"]).await;
    tty.enter("about apples");
    tty.settles_on("One.").await;

    tty.enter("/clear");
    tty.enter("about pears");

    assert_lacks!(tty.settles_on("Two.").await, "apples");
    assert_lacks!(fx.server.last_request().json.to_string(), "apples");
    assert_contains!(fx.mm(["show", "old"]).await.success().stdout, "One.");
}

#[tokio::test]
async fn a_mention_takes_lines_or_lists_a_directory() {
    let fx = Fixture::new();
    fx.write("a.txt", "\u{feff}l1\r\nl2\r\nl3\r\nl4");
    fx.write("src/deep/b.rs", "");
    fx.write("src/b.o", "");
    fx.write("src/.gitignore", "*.o");
    fx.server.script([text("Seen.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;

    tty.press("See @a.txt:2-3, @a.txt#L4-L9 and @src/");
    tty.shows("src/deep/b.rs").await;
    tty.enter("");

    assert_contains!(tty.settles_on("Seen.").await, "+ a.txt:2-3\n");
    let sent = fx.server.last_request().last_text().to_owned();
    for part in [">\nl2\r\nl3\n</", ">\nl4\n</", "\ndeep/\ndeep/b.rs\n</"] {
        assert_contains!(sent, part);
    }
    assert_lacks!(sent, "b.o");

    tty.enter("And @a.txt:7-8");
    tty.shows("it ends at line 4").await;
    tty.shows("┃ And @a.txt:7-8").await;
}

#[tokio::test]
async fn a_paste_without_brackets_is_one_question() {
    let fx = Fixture::new();
    fx.server.script([text("One."), text("Two.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;

    tty.press("a\tb \\\r\rc\r\nlast");
    tty.shows("┃ last").await;
    tty.enter("");
    tty.settles_on("One.").await;
    tty.press("one\rtwo\rthree\r");
    tty.settles_on("Two.").await;

    let requests = fx.server.requests();
    assert!(requests[0].last_text().ends_with("a\tb \\\n\nc\nlast"));
    assert!(requests[1].last_text().ends_with("one\ntwo\nthree"));

    tty.press("![a picture](a.png)\rtouch ran\r");
    tty.shows("┃ ![a picture](a.png)\n┃ touch ran").await;
}

#[tokio::test]
async fn forks_can_be_told_apart() {
    let fx = Fixture::new();
    fx.server.otherwise(text("Yes."));
    let original = fx.session("original").await;
    original.turn("Plan it").await;
    original.fork("idle", 0).await.unwrap();
    original.fork("busy", 0).await.unwrap().turn("Try A").await;
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;

    tty.enter("/resume");

    let screen = tty.shows("Resume which").await;
    for label in ["› Try A", "idle: Plan it", "original: Plan it"] {
        assert_contains!(screen, label);
    }
}

#[tokio::test]
async fn mcp_shows_each_servers_state_and_cost() {
    let fx = Fixture::new();
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;
    tty.enter("/mcp");
    tty.settles_on("There is no MCP server").await;
    let mock = json!({"command": env!("CARGO_BIN_EXE_mock-mcp"), "tools": ["echo", "fail"]});
    let silent = json!({"command": "sh", "args": ["-c", "cat > /dev/null; exit"]});
    let servers = json!({"mock": mock, "gone": {"command": "./missing"}, "silent": silent});
    fx.configure(&json!({"mcp": servers}).to_string());

    tty.enter("/mcp");

    let screen = tty.settles_on("silent: starting").await;
    for part in [
        "gone: failed",
        "missing",
        "mock: connected · 2 tools · about ",
        READY,
    ] {
        assert_contains!(screen, part);
    }
}
