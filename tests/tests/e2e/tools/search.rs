//! `search`.

use mm_tests::{assert_contains, json};

use super::Agent;

#[tokio::test]
async fn finds_text_and_names_but_not_what_git_ignores() {
    let agent = Agent::new("ask").await;
    for (path, content) in [
        (".gitignore", "build/\n"),
        (".github/ci.yml", "run: needle\n"),
        ("build/out.rs", "needle\n"),
        ("data.bin", "\0needle\n"),
        ("src/needle.rs", "fn main() {}\n"),
        ("src/lib.rs", "// A Needle\r\nfn needle() {}\r\n"),
        ("../outside/a.rs", "needle\n"),
    ] {
        agent.fx.write(path, content);
    }
    agent.shell("ln -s ../outside link; ln -s ../outside/a.rs a.rs");
    let check = async |arguments: serde_json::Value, expected: &[&str]| {
        let used = agent.call("search", arguments).await;
        assert_eq!(used.ok(), expected.join("\n"));
    };
    let (comment, function) = ("src/lib.rs:1:// A Needle", "src/lib.rs:2:fn needle() {}");
    let all = [
        "src/needle.rs",
        ".github/ci.yml:1:run: needle",
        comment,
        function,
    ];

    check(json!({"pattern": "needle"}), &all).await;
    check(
        json!({"pattern": "Needle$"}),
        &[comment, "2-fn needle() {}"],
    )
    .await;
    check(json!({"pattern": "needle("}), &[function]).await;
    check(json!({"pattern": "needle", "glob": "*.yml"}), &all[1..2]).await;
    check(json!({"pattern": "fn", "path": "src/lib.rs"}), &[function]).await;
    check(json!({"pattern": "*.rs"}), &["src/lib.rs", "src/needle.rs"]).await;
    check(json!({"pattern": "haystack"}), &["No matches"]).await;
    agent.init_git();
    check(json!({"pattern": "needle|repositoryformat"}), &all).await;
}

#[tokio::test]
async fn many_matches_give_the_first_and_a_count() {
    let agent = Agent::new("ask").await;
    for file in 100..400 {
        agent.fx.write(format!("{file}"), "match\n".repeat(10));
    }
    let used = agent.call("search", json!({"pattern": "match"})).await;

    let (shown, note) = used.ok().rsplit_once('\n').unwrap();
    let shown: Vec<_> = shown.lines().collect();
    let all = (100..400).flat_map(|file| (1..=10).map(move |n| format!("{file}:{n}:match")));
    assert_eq!(shown, Vec::from_iter(all.take(shown.len())));
    assert_contains!(note, format!("[{} more", 3000 - shown.len()));
}

#[tokio::test]
async fn a_long_line_is_shown_around_its_match() {
    let agent = Agent::new("ask").await;
    agent
        .fx
        .write("a.js", format!("{0}needle{0}", "é".repeat(9000)));
    let used = agent.call("search", json!({"pattern": "needle"})).await;
    assert_contains!(used.ok(), "éneedleé");
    assert!(used.ok().len() < 300);
}

#[tokio::test]
async fn what_lies_above_the_project_neither_matches_a_glob_nor_hides_a_file() {
    let agent = Agent::new("full").await;
    agent.fx.write("../.gitignore", "*");
    agent.fx.write("project/a", "needle");
    agent.fx.write("docs/b", "needle");
    let search = json!({"pattern": "needle", "glob": "project/**"});
    assert_eq!(
        agent.call("search", search).await.ok(),
        "project/a:1:needle"
    );
}
