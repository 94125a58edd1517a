//! The files that people keep for other agents: `CLAUDE.md`, and their skills and commands.

use mm_tests::{Fixture, assert_contains, assert_lacks};

use super::{Agent, project::ask};

fn skill(matter: &str, body: &str) -> String {
    format!("---\n{matter}\n---\n{body}")
}

#[tokio::test]
async fn a_lone_claude_md_is_read_with_its_imports() {
    let fx = Fixture::new();
    fx.write(
        fx.home.join(".claude/CLAUDE.md"),
        "First. @~/notes/mine.txt",
    );
    fx.write(fx.home.join("notes/mine.txt"), "Second.");
    fx.write(
        "claude.md",
        "\u{feff}Third. See @docs/a.md, ask @team.\r\n`@docs/unread.md` @gone.md\r\n",
    );
    fx.write("docs/a.md", "Fourth. @../claude.md @b.md");
    fx.write("docs/b.md", "Fifth.");
    fx.write("docs/unread.md", "Never.");
    fx.write("CLAUDE.local.md", "Sixth.");

    let (sent, told) = ask(&fx, "Hello").await;

    let parts = [
        "First.",
        "Second.",
        "Third.",
        "Fourth.",
        "from docs/b.md:\nFifth.",
        "Sixth.",
    ];
    let places = parts.map(|part| sent.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{sent}");
    assert_eq!(sent.matches("Third.").count(), 1);
    assert_lacks!(sent, "Never.");
    assert_eq!(told.matches("left out").count(), 1, "{told}");
    assert_contains!(told, "gone.md was left out");
}

#[tokio::test]
async fn beside_agents_md_it_is_named_if_it_says_more() {
    for (claude, is_named) in [
        ("Use tabs.", false),
        ("@AGENTS.md\n", false),
        ("Use spaces.", true),
    ] {
        let fx = Fixture::new();
        fx.write("AGENTS.md", "Use tabs.");
        fx.write("CLAUDE.md", claude);

        let (sent, told) = ask(&fx, "Hello").await;

        assert_eq!(sent.matches("Instructions from").count(), 1);
        assert_eq!(
            told.contains("CLAUDE.md was left out: AGENTS.md is used"),
            is_named,
            "{told}"
        );
    }
}

#[tokio::test]
async fn a_nested_one_comes_when_the_model_gets_there() {
    let agent = Agent::new("ask").await;
    agent.fx.write("web/CLAUDE.md", "@style.md");
    agent.fx.write("web/style.md", "Use tabs.");
    assert_contains!(
        agent.read("web").await.ok(),
        "from web/style.md:\nUse tabs."
    );
}

#[tokio::test]
async fn a_project_imports_no_secret_and_nothing_from_outside() {
    let fx = Fixture::new();
    let outside = fx.write(fx.home.join("private.md"), "hunter2");
    for file in [".env", ".git/config", ".hidden/token", "../above.md"] {
        fx.write(file, "hunter2");
    }
    std::os::unix::fs::symlink(fx.write("local", "hunter2"), fx.project.join("dev.env")).unwrap();
    let imports = "@.env @dev.env @.git/config @.hidden/token @../above.md @~/private.md";
    fx.write("CLAUDE.md", format!("{imports} @{}", outside.display()));

    let (sent, told) = ask(&fx, "Hello").await;

    assert_lacks!(sent, "hunter2");
    for cause in [
        ".env was left out: it leads to a file that may",
        "private.md was left out",
    ] {
        assert_contains!(told, cause);
    }
}

#[tokio::test]
async fn skills_are_found_where_other_agents_keep_them_however_large() {
    let fx = Fixture::new();
    let large = skill("description: Large", &"Step by step.\n".repeat(5400));
    fx.write(".claude/skills/a/SKILL.md", large);
    let shared = fx.write(
        fx.home.join(".agents/skills/b/SKILL.md"),
        skill("description: Shared", "Be kind."),
    );
    fx.write(fx.home.join(".claude/skills/b/SKILL.md"), fx.read(&shared));
    fx.write(fx.home.join(".claude/skills/c/SKILL.md"), "# Bare\nText.");
    let agent = Agent::with(fx, "ask").await;

    let used = agent.read(&shared).await;

    assert_contains!(used.ok(), "Be kind.");
    assert_eq!(used.0.notice_text(), "");
    let opening = agent.fx.server.requests()[0].last_text();
    for line in [
        "- a (.claude/skills/a/SKILL.md): Large",
        "): Shared",
        "): Bare",
    ] {
        assert_contains!(opening, line);
    }
}

#[tokio::test]
async fn a_skill_says_who_may_call_it() {
    let fx = Fixture::new();
    let deploy = skill(
        "description: Risky\ndisable-model-invocation: True # by hand",
        "Ship $ARGUMENTS.",
    );
    fx.write(".claude/skills/deploy/SKILL.md", deploy);
    fx.write(
        ".claude/skills/lore/SKILL.md",
        skill("description: Lore\nuser-invocable: false", "Old."),
    );

    let (opening, _) = ask(&fx, "/lore").await;
    assert!(
        opening.contains("): Lore") && opening.ends_with("/lore"),
        "{opening}"
    );
    assert_lacks!(opening, "Risky");

    assert_contains!(
        ask(&fx, "/deploy now").await.0,
        "in .claude/skills/deploy:\n\nShip now."
    );
}

#[tokio::test]
async fn a_command_gets_its_arguments_but_no_rights() {
    let fx = Fixture::new();
    let matter = "allowed-tools: Bash(touch:*)\nargument-hint: [issue] [who]";
    fx.write(
        ".claude/commands/git/Fix.md",
        skill(matter, "Fix $1 for $2. State: !`touch ran`"),
    );

    let (sent, told) = ask(&fx, "/git:fix #12 'the shop'").await;

    assert_contains!(
        sent,
        "Fix #12 for the shop. State: !`touch ran`\n\nFirst run each command"
    );
    assert_contains!(told, "allowed-tools");
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn whatever_is_found_and_not_used_is_named() {
    let fx = Fixture::new();
    fx.write(".mm/commands/fix.md", "Fix it.");
    fx.write(".claude/commands/fix.md", "Fix it well.");
    fx.write(".claude/commands/wide.md", b"\xff\xfeH\0i\0");
    fx.write(".claude/skills/loose.md", "A skill without a folder.");
    fx.write(".claude/rules/style.md", "Use tabs.");

    let (_, told) = ask(&fx, "Hello").await;

    for cause in [
        "has the same name",
        "not UTF-8",
        "a folder with a SKILL.md",
        "rules was left out",
    ] {
        assert_contains!(told, cause);
    }
}
