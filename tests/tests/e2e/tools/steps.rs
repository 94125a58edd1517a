//! What spares the model a step: fuller results, and calls that are mended or explained.

use mm_tests::{assert_contains, assert_lacks, json};

use super::Agent;

fn numbered(lines: usize) -> String {
    (1..=lines).map(|n| format!("line {n}\n")).collect()
}

#[tokio::test]
async fn read_offers_a_limit_and_search_needs_only_a_glob() {
    let agent = Agent::new("ask").await;
    agent.fx.write("src/a.py", numbered(9));
    agent.fx.write("b.txt", "");

    let listed = agent.call("search", json!({"glob": "*.py"})).await;
    assert_eq!(listed.ok(), "src/a.py");
    let page = json!({"path": "src/a.py", "offset": 2, "limit": 1});
    assert_contains!(agent.call("read", page).await.ok(), "line 2\n[More");

    let tools = &agent.fx.server.last_request().json["tools"];
    let [read, search] = [2, 3].map(|at| &tools[at]["function"]["parameters"]);
    assert_eq!(read["properties"]["limit"]["type"], "integer");
    assert_eq!(search["required"], json!([]));
    assert_contains!(agent.call("search", json!({})).await.failed(), "`glob`");
}

#[tokio::test]
async fn few_matches_come_with_the_lines_after_them() {
    let agent = Agent::new("ask").await;
    agent.fx.write("a", numbered(200));

    let few = agent
        .call("search", json!({"pattern": "^line 5[02]$"}))
        .await;
    let start = "a:50:line 50\n51-line 51\na:52:line 52\n53-line 53\n";
    assert!(few.ok().starts_with(start) && few.ok().ends_with("77-line 77"));

    let many = agent.call("search", json!({"pattern": "0$"})).await;
    assert_eq!(many.ok().lines().count(), 20);
}

#[tokio::test]
async fn an_edit_shows_the_place_that_it_changed() {
    let agent = Agent::new("full").await;
    agent.fx.write("a", numbered(30));
    agent.fx.write(".env", "A=1\nKEY=hunter2\n");

    let short = agent.edit("a", "line 15\n", "new\n").await;
    let place = "Edited a\n[Lines 13-17 are now]\nline 13\nline 14\nnew\nline 16\nline 17";
    assert_eq!(short.ok(), place);
    let long = agent.edit("a", "new\n", &"long\n".repeat(50)).await;
    assert_contains!(long.ok(), "long\n[48 more lines of new]\nlong\nline 16");
    assert_eq!(agent.edit(".env", "A=1", "A=2").await.ok(), "Edited .env");
}

#[tokio::test]
async fn only_an_exact_and_unique_edit_applies_after_a_formatter() {
    let agent = Agent::new("full").await;
    agent.fx.write("a.py", "a=1\nif a:\n  b=2\n  c\n");
    agent.read("a.py").await.ok();
    let formatted = "a = 1\nif a:\n    b = 2\n    c\n";
    agent.fx.write("a.py", formatted);

    let missed = agent.edit("a.py", "if a:\n  b=2", "b=3").await;
    assert_contains!(missed.failed(), "has changed");
    assert_contains!(missed.failed(), "    b = 2");
    let loose = agent.edit("a.py", "b = 2\nc", "b = 3\nc").await;
    assert_contains!(loose.failed(), "has changed");
    let all = json!({"path": "a.py", "old": " = ", "new": "=", "all": true});
    assert_contains!(agent.call("edit", all).await.failed(), "has changed");
    assert_eq!(agent.fx.read("a.py"), formatted);

    let exact = agent.edit("a.py", "if a:", "if not a:").await;
    assert_contains!(exact.ok(), "a = 1\nif not a:\n    b = 2");
}

#[tokio::test]
async fn a_command_may_be_a_list() {
    let agent = Agent::new("full").await;
    let run = async |words: &[&str]| agent.call("bash", json!({"command": words})).await;

    assert_eq!(run(&["bash", "-lc", "echo a | tr a b"]).await.ok(), "b");
    assert_eq!(run(&["echo a; echo b"]).await.ok(), "a\nb");
    assert_eq!(
        run(&["printf", "%s|", "a b", "$HOME"]).await.ok(),
        "a b|$HOME|"
    );
    for unclear in [&["touch a", "touch b"][..], &["touch", "a", "&&", "ls"]] {
        assert_contains!(run(unclear).await.failed(), "`command` must be a string");
    }
    assert!(!agent.fx.exists("a"));
}

#[tokio::test]
async fn a_list_of_edits_is_made_whole_or_not_at_all() {
    let agent = Agent::new("full").await;
    agent.fx.write("a", "one two\n");
    let run = async |edits: &str| {
        let arguments = format!(r#"{{"path": "a", "edits": {edits}}}"#);
        agent.call("edit", arguments).await
    };
    for (edits, problem) in [
        (
            r#"[{"old": "one", "new": "1"}, {"old": "six", "new": "6"}]"#,
            "edit 2 of `edits`",
        ),
        (r#"[{"old": "one", "new": "1", "path": "b"}]"#, "one file"),
        (r#"[{"old": "one", "new": "1", "line": 1}]"#, "no `line`"),
        (r#"[{"old": "one"}]"#, "`new`"),
        (r#"["one"]"#, "`edits` must be"),
        ("[]", "`edits` must be"),
    ] {
        assert_contains!(run(edits).await.failed(), problem);
    }
    assert_eq!(agent.fx.read("a"), "one two\n");

    let both =
        r#"[{"oldText": "one", "newText": 1.10}, {"old_string": "0 two", "new_string": "0 2"}]"#;
    assert_eq!(run(both).await.ok(), "Edited a in 2 places");
    assert_eq!(agent.fx.read("a"), "1.10 2\n");
}

#[tokio::test]
async fn a_file_with_escaped_line_breaks_throughout_is_refused() {
    let agent = Agent::new("full").await;
    for escaped in [
        r"import os\n\nprint('a')\n",
        r#"# It's short\ndef f():\n\treturn \"a\""#,
    ] {
        assert_contains!(agent.write("a", escaped).await.failed(), "real line breaks");
    }
    assert!(!agent.fx.exists("a"));
    for meant in [
        r#"{"text": "a\nb\nc"}"#,
        r"printf 'a\nb\n'",
        r"\section{A}\newline\noindent",
        "one\\n\ntwo\\n\n",
    ] {
        agent.write("a", meant).await.ok();
        assert_eq!(agent.fx.read("a"), meant);
    }
}

#[tokio::test]
async fn an_edit_matches_typographic_characters_and_keeps_them() {
    let agent = Agent::new("full").await;
    agent.fx.write(
        "a",
        "é “It’s” 5\u{a0}km – far\r\nzero\u{200b}width here\r\n",
    );

    let (old, new) = ("\"It's\" 5 km - far\n", "So \"It's\" 6 km - near\n");
    agent.edit("a", old, new).await.ok();
    let missed = agent.edit("a", "zerowidth here", "x").await;

    let changed = "é So “It’s” 6\u{a0}km – near\r\nzero\u{200b}width here\r\n";
    assert_eq!(agent.fx.read("a"), changed);
    assert_contains!(missed.failed(), "U+200B");
    agent.fx.write("b", "a\u{a0}b a\u{2009}b");
    assert_contains!(agent.edit("b", "a b", "c").await.failed(), "more than once");
}

#[tokio::test]
async fn a_mistyped_path_is_answered_with_the_nearest() {
    let agent = Agent::new("ask").await;
    for file in ["src/parser.rs", "src/printer.rs", "tests/parser.rs", ".env"] {
        agent.fx.write(file, "x");
    }
    let hint = "The nearest path is src/parser.rs";
    for mistyped in [
        "src/parsre.rs",
        "scr/parser.rs",
        "parser.rs",
        "src/Parser.rs",
    ] {
        assert_contains!(agent.read(mistyped).await.failed(), hint);
    }
    assert_contains!(agent.edit("src/parse.rs", "x", "y").await.failed(), hint);
    let search = json!({"pattern": "x", "path": "test"});
    assert_contains!(agent.call("search", search).await.failed(), "path is tests");
    for unlike in ["Cargo.toml", "env"] {
        assert_lacks!(agent.read(unlike).await.failed(), "nearest");
    }
}

#[tokio::test]
async fn long_output_keeps_its_failures_and_loses_its_progress() {
    let agent = Agent::new("full").await;
    let passing = "seq -f 'tests/test_a.py::test_%g PASSED' 3000";
    let failure = "echo '> assert total == 5'; echo 'E assert 4 == 5'";

    let command = format!("{passing}; {failure}; {passing}; echo 1 failed; exit 1");
    let used = agent.bash(&command).await;

    assert_contains!(used.failed(), "> assert total == 5\nE assert 4 == 5\n");
    assert_contains!(used.failed(), "1 failed\n[");
    assert!(used.failed().len() < 1000, "{}", used.failed());
    let (_, file) = used.failed().split_once("read or search ").unwrap();
    let file = file.split_once(" for all").unwrap().0;
    assert_eq!(agent.fx.read(file).lines().count(), 6003);
}
