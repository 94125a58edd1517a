//! `mm ask --schema`.

use mm_tests::{Fixture, assert_contains, json, text};

use crate::scenario::read;

fn with_schema() -> Fixture {
    let fx = Fixture::new();
    let schema = json!({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]});
    fx.write("schema.json", format!("\u{feff}{schema:#}\r\n"));
    fx
}

const ASK: [&str; 4] = ["ask", "--schema", "schema.json", "How many?"];

#[tokio::test]
async fn tools_run_as_usual_and_only_a_correction_is_constrained() {
    let fx = with_schema();
    fx.write("notes", "milk, eggs");
    fx.server.script([
        read("notes"),
        text("There are two."),
        text(r#"{"count": 2}"#),
    ]);

    let output = fx.mm(ASK).await;

    assert_eq!(output.success().stdout, "{\"count\": 2}\n");
    let requests = fx.server.requests();
    assert_contains!(requests[0].last_text(), r#""required":["count"]"#);
    assert!(
        requests[..2]
            .iter()
            .all(|it| it.json.get("response_format").is_none())
    );
    let sent = &requests[2].json["response_format"]["json_schema"]["schema"];
    assert_eq!(sent["required"], json!(["count"]));
    assert!(requests[2].extends(&requests[1]));
}

#[tokio::test]
async fn a_valid_answer_costs_no_second_request_and_drives_no_terminal() {
    let fx = with_schema();
    fx.server.script([text(
        "```json\r\n{\"count\": 2,\r\n\"a\": \"\u{9b}\"}\r\n```",
    )]);

    let output = fx.mm(ASK).await;

    assert_eq!(
        output.success().stdout,
        "{\"count\": 2,\n\"a\": \"\\u009b\"}\n"
    );
}

#[tokio::test]
async fn an_answer_that_stays_invalid_fails_with_nothing_on_stdout() {
    let fx = with_schema();
    fx.server.otherwise(text(r#"{"count": "two"}"#));

    let output = fx.mm(ASK).await;

    assert_eq!(output.exits(1).stdout, "");
    assert_contains!(output.stderr, "at /count");
    assert_eq!(fx.server.requests().len(), 3);
}

#[tokio::test]
async fn a_bad_schema_is_refused_and_no_reference_is_fetched() {
    let fx = with_schema();
    let local = fx.write("other.json", "{}");
    let reference = |target: String| json!({"$ref": target}).to_string();
    for schema in [
        String::new(),
        "{".into(),
        r#"{"type": "whole"}"#.into(),
        reference(format!("{}/schema.json", fx.server.url())),
        reference(format!("file://{}", local.display())),
        json!({"title": "x".repeat(70_000)}).to_string(),
    ] {
        fx.write("schema.json", &schema);
        assert_contains!(fx.mm(ASK).await.exits(2).stderr, "schema");
    }
    fx.mm(["ask", "--schema", "missing.json", "Hi"])
        .await
        .exits(2);
    let others = fx.server.other_requests();
    assert!(others.iter().all(|it| !it.path.contains("schema")));
    assert!(fx.server.requests().is_empty());
}

#[tokio::test]
async fn a_schema_that_refers_to_itself_does_not_end_the_daemon() {
    let fx = Fixture::new();
    fx.write("schema.json", r##"{"allOf": [{"$ref": "#"}]}"##);
    fx.server.otherwise(text("{}"));
    let pid = fx.start().await.status().await.pid;

    fx.mm(ASK).await;

    assert_eq!(fx.client().status().await.pid, pid);
}
