//! The prompt's editor: keys, history, paste, completion and attachments.

use std::os::unix::fs::PermissionsExt;

use mm_tests::{Fixture, Gate, Terminal, assert_contains, assert_lacks, eventually, text};

const UP: &str = "\x1b[A";

async fn open(fx: &Fixture) -> Terminal {
    Terminal::prompt(fx, ["-s", "work"]).await
}

#[tokio::test]
async fn readline_keys_and_paste_make_one_question() {
    let fx = Fixture::new();
    fx.server.script([text("Done.")]);
    let mut tty = open(&fx).await;

    tty.press("gone\x15world wrong\x17\x7f\x01hello \x05\nnext\\\r");
    tty.paste("pasted\r\nlines\x1b[31m");
    tty.shows("┃ hello world\n┃ next\n┃ pasted\n┃ lines").await;
    assert!(fx.server.requests().is_empty());
    tty.press("\r");

    tty.settles_on("Done.").await;
    assert!(
        fx.server
            .last_request()
            .last_text()
            .ends_with("hello world\nnext\npasted\nlines")
    );
}

#[tokio::test]
async fn the_editor_stays_usable_while_an_answer_streams() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server
        .script([text("First half, ").hold(&gate).text("second half.")]);
    let mut tty = open(&fx).await;
    tty.enter("Go");
    tty.shows("First half,").await;

    tty.press("日本語 draft");
    tty.shows("┃ 日本語 draft").await;
    gate.release();

    let screen = tty.shows(" cached").await;
    assert_eq!(screen.matches("First half").count(), 1, "{screen}");
    assert_contains!(screen, "First half, second half.");
    assert_contains!(screen, "┃ 日本語 draft");
    assert_eq!(tty.screen().cursor_position().1, 14);
}

#[tokio::test]
async fn history_is_private_and_searchable_in_the_next_prompt() {
    let fx = Fixture::new();
    fx.server.script([text("One."), text("Two.")]);
    let mut first = open(&fx).await;
    first.enter("about apples");
    first.enter("about pears");
    first.settles_on("Two.").await;
    let file = fx.paths.data.join("history").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);

    let mut second = Terminal::prompt(&fx, ["-s", "other"]).await;
    second.press(UP);
    second.shows("┃ about pears").await;
    second.enter("\x12APP");
    second.shows("┃ about apples").await;
}

#[tokio::test]
async fn an_outside_editor_changes_the_draft() {
    let mut fx = Fixture::new();
    let script = fx.write(
        "edit.sh",
        "read -r word && printf ' %s\\n' \"$word\" >> \"$1\"",
    );
    fx.set_env("EDITOR", format!("echo editing; sh {}", script.display()));
    let mut tty = open(&fx).await;

    tty.press("typed\x07");
    tty.shows("editing").await;
    tty.enter("edited");

    tty.shows("┃ typed edited").await;
}

#[tokio::test]
async fn a_completed_path_is_attached() {
    let fx = Fixture::new();
    fx.write("src/shopping list.txt", "oat milk");
    fx.write("build/shopping.o", "");
    fx.write(".gitignore", "build");
    fx.server.script([text("Seen.")]);
    let mut tty = open(&fx).await;

    tty.press("Read @shop");
    assert_lacks!(tty.shows("› src/shopping list.txt").await, "shopping.o");
    tty.enter("\tplease");

    assert_contains!(tty.settles_on("Seen.").await, "+ src/shopping list.txt");
    assert_contains!(fx.server.last_request().last_text(), "oat milk");
}

#[tokio::test]
async fn a_question_too_large_for_the_window_comes_back() {
    let fx = Fixture::new();
    fx.configure("context_window: 4096");
    let mut tty = open(&fx).await;

    tty.paste(&("many different words\n".repeat(2000) + "the end"));
    tty.press("\r");

    tty.until("the refusal and the draft", |text| {
        text.contains('✗') && text.contains("┃ the end")
    })
    .await;
    assert!(fx.server.requests().is_empty());
}

#[tokio::test]
async fn a_paste_past_the_limit_is_refused_and_the_draft_stays() {
    let fx = Fixture::new();
    let mut tty = open(&fx).await;
    tty.press("kept");
    tty.paste(&"x".repeat(300_000));
    assert_contains!(tty.shows("up to 256 KiB").await, "┃ kept\n");
}

#[tokio::test]
async fn the_server_reads_the_session_and_then_the_draft() {
    let fx = Fixture::new();
    fx.configure("preread: true");
    fx.write("AGENTS.md", "Always use tabs.");
    let mut tty = open(&fx).await;
    eventually("the opening to be read", async || {
        fx.server.has_read("Always use tabs")
    })
    .await;

    tty.paste(&format!(
        "An unsent draft. {}",
        "It goes on for a while. ".repeat(40)
    ));

    eventually("the draft to be read", async || {
        fx.server.has_read("An unsent draft")
    })
    .await;
    assert!(fx.server.requests().is_empty());
}

#[tokio::test]
async fn esc_closes_a_menu_and_then_stops_the_turn() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([text("First half, ").hold(&gate)]);
    let mut tty = open(&fx).await;
    tty.enter("Go");
    tty.shows("First half,").await;
    gate.reached().await;

    tty.press("/he");
    tty.shows("› /help").await;
    tty.press("\x1b");
    assert_contains!(tty.hides("› /help").await, "esc stops");
    tty.press("\x1b");

    gate.hung_up().await;
    assert_contains!(tty.hides("esc stops").await, "┃ /he");
}
