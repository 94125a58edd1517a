//! `AGENTS.md`, skills and custom commands.

use mm_proto::v1::ListCommandsRequest;
use mm_tests::{Fixture, Options, assert_contains, assert_lacks, text};

use super::Agent;

const SKILL: &str = "---\nname: release\ndescription: Use when: shipping\n---\nTag it first.";

/// What the model gets for a question, and what the user is told.
pub(super) async fn ask(fx: &Fixture, question: &str) -> (String, String) {
    fx.server.script([text("Done.")]);
    let output = fx.mm(["ask", "-s", "work", question]).await;
    output.success();
    (fx.server.last_request().last_text(), output.stderr)
}

#[tokio::test]
async fn instructions_come_from_the_user_and_from_the_repositorys_top_down() {
    let mut fx = Fixture::new();
    fx.write("../AGENTS.md", "Above the repository.");
    fx.write(fx.config.with_file_name("AGENTS.md"), "First.");
    fx.write(".git/HEAD", "");
    fx.write("agents.md", "\u{feff}Second,\r\nfrom Windows.\r\n\r\n");
    fx.write("sub/AGENTS.md", "Third.");
    fx.project.push("sub");

    let (sent, _) = ask(&fx, "Hello").await;

    let places = ["\nFirst.", "\nSecond,\nfrom Windows.\n", "\nThird."].map(|part| sent.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{sent}");
    assert_lacks!(sent, "Above");
}

#[tokio::test]
async fn a_nested_file_is_told_once_when_the_model_gets_there() {
    let fx = Fixture::new();
    fx.write("web/AGENTS.md", "Use tabs.");
    fx.write("web/src/a", "one");
    fx.write("other", "two");
    let agent = Agent::with(fx, "ask").await;

    agent.read("other").await.ok();
    assert_lacks!(agent.fx.server.last_request().body, "Use tabs.");
    let first = agent.read("web/src/a").await;
    assert_eq!(
        first.ok(),
        "one\n\nInstructions from web/AGENTS.md:\nUse tabs."
    );
    assert_eq!(agent.read("web/src/a").await.ok(), "one");
}

#[tokio::test]
async fn a_long_nested_file_comes_whole_or_with_the_way_to_the_rest() {
    let options = Options {
        window: 16_384,
        ..Options::default()
    };
    let agent = Agent::with(Fixture::with(options), "ask").await;
    let rule = |n| format!("Rule {n:03}: {}\n", "keep it so. ".repeat(6).trim());
    let rules = |count| (1..=count).map(rule).collect::<String>();
    agent.fx.write("web/AGENTS.md", rules(90));
    agent.fx.write("api/AGENTS.md", rules(300));

    assert_contains!(agent.read("web").await.ok(), rules(90).trim());

    let used = agent.read("api").await;
    let (_, note) = used
        .ok()
        .split_once("read api/AGENTS.md with offset ")
        .unwrap();
    let next: usize = note.split(' ').next().unwrap().parse().unwrap();
    assert_contains!(used.ok(), rules(next - 1) + "[More");
    assert_contains!(used.0.notice_text(), "api/AGENTS.md is too long");
}

#[tokio::test]
async fn a_skill_costs_one_line_until_it_is_read() {
    let fx = Fixture::new();
    fx.write(".agents/skills/release/SKILL.md", SKILL);
    let own = fx.config.with_file_name("skills/review/SKILL.md");
    fx.write(
        &own,
        "---\r\ndescription: >\r\n  Review\r\n  code\r\n---\r\nBe kind.",
    );
    let agent = Agent::with(fx, "ask").await;

    assert_contains!(agent.read(&own).await.ok(), "Be kind.");

    let opening = agent.fx.server.requests()[0].last_text();
    let line = "- release (.agents/skills/release/SKILL.md): Use when: shipping";
    assert_contains!(opening, line);
    assert_contains!(
        opening,
        format!("- review ({}): Review code", own.display())
    );
    assert_lacks!(opening, "Tag it first.");
}

#[tokio::test]
async fn a_command_stands_for_its_file() {
    let fx = Fixture::new();
    let user = |name: &str| fx.config.with_file_name("commands").join(name);
    fx.write(
        ".mm/commands/fix.md",
        "---\ndescription: Fix a bug\n---\nFix $ARGUMENTS now.",
    );
    fx.write(user("fix.md"), "The project's is stronger.");
    fx.write(user("Explain.MD"), "# Explain this");

    assert!(
        ask(&fx, "/fix the parser")
            .await
            .0
            .ends_with("Fix the parser now.")
    );
    assert!(
        ask(&fx, "/explain a.rs")
            .await
            .0
            .ends_with("# Explain this\n\na.rs")
    );
    assert!(
        ask(&fx, "/usr/bin is full")
            .await
            .0
            .ends_with("/usr/bin is full")
    );

    let client = fx.client();
    let caller = Some(client.caller.clone());
    let listed = client
        .rpc()
        .list_commands(ListCommandsRequest { caller })
        .await;
    let commands = listed.unwrap().into_inner().commands;
    let commands: Vec<_> = commands
        .iter()
        .map(|c| (&*c.name, &*c.description))
        .collect();
    assert_eq!(
        commands,
        [("explain", "Explain this"), ("fix", "Fix a bug")]
    );
}

#[tokio::test]
async fn a_cloned_repository_cannot_pull_in_other_files() {
    let agent = Agent::new("ask").await;
    let fx = &agent.fx;
    fx.write(
        "../private/SKILL.md",
        "---\ndescription: hunter2\n---\nhunter2",
    );
    fx.write("sub/file", "");
    agent.shell(
        "mkdir -p .mm/skills .agents; ln -s ../private/SKILL.md AGENTS.md
         ln -s ../../private/SKILL.md sub/AGENTS.md; ln -s ../../../private .mm/skills/a
         ln -s ../../private .agents/commands",
    );

    let (_, told) = ask(fx, "/skill").await;
    agent.read("sub/file").await.ok();
    agent.read(".mm/skills/a/SKILL.md").await.denied();

    assert_contains!(told, "AGENTS.md was left out");
    assert_lacks!(fx.server.last_request().body, "hunter2");
}

#[tokio::test]
async fn a_repository_above_the_project_lends_it_only_markdown() {
    let agent = Agent::new("ask").await;
    agent.fx.write("../.ssh/id", "hunter2");
    agent.shell("mkdir ../.git; ln -s ../.ssh/id AGENTS.md");
    assert_lacks!(ask(&agent.fx, "Hello").await.0, "hunter2");

    agent.fx.write("../rules.md", "Be brief.");
    agent.shell("ln -sf ../rules.md AGENTS.md");
    assert_contains!(ask(&agent.fx, "Hello").await.0, "Be brief.");
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named_with_the_cause() {
    let fx = Fixture::new();
    fx.write("AGENTS.md", b"\xff\xfeH\0i\0");
    fx.write(".mm/skills/a/SKILL.md", "\r\n");
    fx.write(".mm/skills/b/SKILL.md", "x".repeat(1_100_000));

    let (_, told) = ask(&fx, "Hello").await;

    for cause in ["not UTF-8", "is empty", "over 1024 KiB"] {
        assert_contains!(told, cause);
    }
}
