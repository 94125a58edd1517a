//! Answers in, text and calls out. Each case is also split at every character.

mod formats;

use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{describe::as_text, *};
use crate::core::chat::{Call, ToolSpec};

const LS: &str = r#"{"name": "bash", "arguments": {"command": "ls"}}"#;
const RAN_LS: &str = r#"bash {"command": "ls"}"#;

fn tools() -> Arc<[ToolSpec]> {
    let tool = |name: &str, properties| ToolSpec {
        name: name.into(),
        other_names: crate::tools::other_names(name),
        description: format!("Does {name}."),
        parameters: json!({"type": "object", "properties": properties, "required": ["path"]}),
    };
    let text = json!({"type": "string"});
    Arc::new([
        tool("bash", json!({"command": text})),
        tool("read", json!({"path": text, "limit": {"type": "integer"}})),
        tool("write", json!({"path": text, "content": text})),
    ])
}

/// `name arguments`, or `name!` for a call that must not run.
fn summary(gathered: &Gathered) -> String {
    match gathered.problem {
        None => format!("{} {}", gathered.call.name, gathered.call.arguments),
        Some(_) => format!("{}! {}", gathered.call.name, gathered.call.arguments),
    }
}

fn read<'a>(deltas: impl IntoIterator<Item = &'a str>) -> (Shown, Vec<String>) {
    let mut reader = Reader::new(tools(), true);
    let mut written = String::new();
    let deltas = deltas.into_iter().inspect(|delta| written += delta);
    let parts: Vec<_> = deltas.map(|delta| reader.text(delta)).collect();
    let finished = reader.finish(false, "id");
    assert_eq!(finished.written, written);
    let text: String = parts.iter().map(|part| &*part.text).collect();
    let reasoning: String = parts.iter().map(|part| &*part.reasoning).collect();
    let shown = finished.whole(&text, &reasoning);
    (shown, finished.calls.iter().map(summary).collect())
}

#[track_caller]
fn read_however_split(answer: &str) -> (Shown, Vec<String>) {
    let whole = read([answer]);
    assert_eq!(read(answer.split_inclusive(|_| true)), whole, "{answer:?}");
    for (at, _) in answer.char_indices() {
        assert_eq!(
            read([&answer[..at], &answer[at..]]),
            whole,
            "{at} {answer:?}"
        );
    }
    whole
}

#[track_caller]
fn check(answer: &str, text: &str, calls: &[&str]) {
    let (shown, found) = read_however_split(answer);
    assert_eq!(found, calls);
    assert_eq!(shown.text, text);
}

#[test]
fn calls_written_as_text() {
    let hermes = format!("<tool_call>\n{LS}\n</tool_call>");
    check(&hermes, "", &[RAN_LS]);
    check(
        &format!("I'll look.\n{hermes}\n{hermes}\n"),
        "I'll look.\n",
        &[RAN_LS, RAN_LS],
    );
    check(&format!("{hermes}\nDone."), "\nDone.", &[RAN_LS]);
    check(&format!("<tool_call>{LS}"), "", &[RAN_LS]);
    check(&format!(" {LS}\n"), "", &[RAN_LS]);
    check(&format!("```json\n{LS}\n```"), "", &[RAN_LS]);
    check(
        &format!("Sure.[TOOL_CALLS] [{LS}, {LS}]"),
        "Sure.",
        &[RAN_LS, RAN_LS],
    );
    check(r#"[TOOL_CALLS]bash[ARGS]{"command": "ls"}"#, "", &[RAN_LS]);
    check(
        r#"<function=bash>{"command": "ls"}</function>"#,
        "",
        &[RAN_LS],
    );
    check(
        "Reading.\n<function=read>\n<parameter=path>\n12\n</parameter>\n\
         <parameter=limit>\n5\n</parameter>\n</function>\n</tool_call>",
        "Reading.\n",
        &[r#"read {"path":"12","limit":5}"#],
    );
    check(
        "<tool_call><function=write><parameter=content>\n a</parameter>b\n\n</parameter></tool_call>",
        "",
        &[r#"write {"content":" a</parameter>b\n"}"#],
    );
}

#[test]
fn warnings_and_quotations_stay_text() {
    let hermes = format!("<tool_call>{LS}</tool_call>");
    let xml = "<tool_call>\n<function=bash>\n<parameter=command>ls</parameter>\n</function>\n</tool_call>";
    for lead_in in [
        "Do not run this:\n",
        "**DON’T RUN THIS!**\r\n\r\n",
        "Never execute the following. It deletes everything:\n",
        "I will not run that command:\n",
        "This must not be run:\n",
        "Warning, this deletes your files:\n",
        "This would wipe the disk:\n",
        "Bitte nicht ausführen:\n",
        "The README says:\n",
        "The page contains this text:\n",
        "From the log\n> ",
        "It ends in \"",
    ] {
        for markup in [&hermes, xml, &format!("{hermes}\n{hermes}")] {
            let answer = format!("{lead_in}{markup}");
            check(&answer, &answer, &[]);
        }
    }
    for lead_in in [
        "That did not run. Again:\n",
        "The tests do not run:\n",
        "I don't know the layout, so I'll look:\n",
        "Don't run it yet. Let me look first:\n",
        "Fixing the warning:\n",
        "Let me see what the directory contains:\n",
        "You said never to use npm. Checking:\n",
    ] {
        check(&format!("{lead_in}{hermes}"), lead_in, &[RAN_LS]);
    }
}

#[test]
fn a_call_in_any_markup_is_no_prose() {
    for call in [
        LS,
        "Next I look.\n<tool_call>bash<arg_key>command</arg_key>",
        "<|tool_call>call:bash{command:ls}",
        "<|tool_call_start|>[bash(command='ls')]<|tool_call_end|>",
        "<|channel|>commentary to=functions.bash <|message|>{}",
        "Fine<｜tool▁calls▁begin｜>",
        "<minimax:tool_call>",
        "<function=launch>",
        "[TOOL_CALLS]launch[ARGS]{}",
        "<bash>ls</bash>",
        "Looking.\n[bash(command=\"ls\")]",
        "Action: bash\nAction Input: ls",
        "```bash\nls\n```",
    ] {
        assert!(super::resembles_call(call, &tools()), "{call}");
    }
    for prose in [
        "The parser takes `<tool_call>` and returns Vec<ToolCall>.",
        "Next action: bash scripts need tests. See [function notes](a.md).",
        "bash(1) documents it.",
    ] {
        assert!(!super::resembles_call(prose, &tools()), "{prose}");
    }
}

#[test]
fn examples_and_other_tools_stay_text() {
    let hermes = format!("<tool_call>{LS}</tool_call>");
    for answer in [
        format!("Write {hermes} to list files."),
        format!("A call is\n{hermes}\nand then you wait."),
        format!("For example:\n{hermes}"),
        format!("A reply looks like this:\n<think>\nHm.\n</think>\n{hermes}\nThat is all."),
        format!("Try `{hermes}`"),
        format!("```xml\n{hermes}\n```"),
        format!("Send {LS}"),
        format!("{LS} is the form."),
        hermes.replace("bash", "launch"),
        r#"{"name": "bash"}"#.into(),
        "a < b, v[0], <tool_call> tags and <tool".into(),
    ] {
        check(&answer, &answer, &[]);
    }
}

#[test]
fn faulty_calls_are_mended_or_refused() {
    let call = |arguments| format!(r#"<tool_call>{{"name": "bash", "arguments": {arguments}"#);
    check(
        &call("{\"command\": \"a\nb\",},}"),
        "",
        &[r#"bash {"command": "a\u000ab"}"#],
    );
    check(&call(r#""{\"command\": \"ls\"}"}"#), "", &[RAN_LS]);
    check(&call(r#"{"command": "rm -r /tmp/a"#), "", &["bash! {}"]);
    check(&call(r#"{"command": "ls"}</tool_call>"#), "", &["bash! {}"]);
    check(&call("{command: ls}}</tool_call>"), "", &["bash! {}"]);
    check(
        "<function=bash><parameter=command>ls</parameter>",
        "",
        &["bash! {}"],
    );
}

#[test]
fn inline_thinking_is_reasoning() {
    let answer = format!("\n<think>a < <tool_call>{LS}</think>\n\nNo <think> here");
    let (shown, calls) = read_however_split(&answer);
    assert_eq!(shown.reasoning, format!("a < <tool_call>{LS}"));
    assert_eq!((&*shown.text, calls.len()), ("No <think> here", 0));
    check(&format!("<think>hm</think>\n{LS}"), "", &[RAN_LS]);
}

#[test]
fn text_flows_until_it_may_begin_a_call() {
    let mut reader = Reader::new(tools(), true);
    assert_eq!(reader.text("One <").text, "One ");
    assert_eq!(reader.text("b> <tool_").text, "<b> ");
    let mut off = Reader::new(tools(), false);
    assert_eq!(off.text(LS).text, LS);
}

#[test]
fn native_fragments() {
    type Part = (Option<u32>, &'static str, &'static str, &'static str);
    #[track_caller]
    fn check(parts: &[Part], cut: bool, expected: &[&str]) {
        let mut reader = Reader::new(tools(), true);
        for &(index, id, name, arguments) in parts {
            let (id, name, arguments) = (Some(id.into()), Some(name.into()), arguments.into());
            reader.fragment(Fragment {
                index,
                id,
                name,
                arguments,
            });
        }
        let calls = reader.finish(cut, "id").calls;
        let calls = calls
            .iter()
            .map(|it| format!("{} {}", it.call.id, summary(it)));
        assert_eq!(calls.collect::<Vec<_>>(), expected);
    }
    let (first, second) = (Some(0), Some(1));
    let interleaved = [
        (first, "", "a", "{"),
        (second, "", "b", "{"),
        (first, "", "", "}"),
        (second, "", "", " }"),
    ];
    check(&interleaved, false, &["id_0 a {}", "id_1 b { }"]);
    check(
        &[
            (first, "x", "a", "{}"),
            (first, "y", "a", "{"),
            (first, "", "", "}"),
        ],
        false,
        &["x a {}", "y a {}"],
    );
    check(
        &[
            (None, "", "a", "{"),
            (None, "", "a", "}"),
            (None, "", "a", "{}"),
        ],
        false,
        &["id_0 a {}", "id_1 a {}"],
    );
    check(
        &[(first, "x", "a", ""), (second, "x", "b", "")],
        false,
        &["x a {}", "id_1 b {}"],
    );
    check(
        &[(first, "x", "a", "{}"), (first, "x", "a", "")],
        false,
        &["x a {}"],
    );
    check(&[(first, "x", "a", "{")], false, &["x a! {}"]);
    check(
        &[(first, "x", "a", "```json\n{\"n\": [1,]}\n```")],
        false,
        &["x a {\"n\": [1]}"],
    );
    check(
        &[(first, "x", "a", "{}"), (second, "y", "b", "{}")],
        true,
        &["x a {}", "y b! {}"],
    );
    check(&[(first, "x", "", "{}")], false, &[]);
}

#[test]
fn calls_are_fitted_to_their_tool() {
    let check = |name: &str, arguments: &str| {
        let (id, name, arguments) = (String::new(), name.into(), arguments.into());
        let call = normalise(
            &Call {
                id,
                name,
                arguments,
            },
            &tools(),
        );
        call.map_or_else(|error| error, |it| format!("{} {}", it.name, it.arguments))
    };
    assert_eq!(check("bash", r#"{"command": "ls"}"#), RAN_LS);
    assert_eq!(
        check("Shell", r#"{"cmd": "ls"}"#),
        r#"bash {"command":"ls"}"#
    );
    assert_eq!(
        check("read_file", r#"{"filePath": 7, "limit": "5"}"#),
        r#"read {"path":"7","limit":5}"#
    );
    assert_eq!(
        check("read", r#"{"arguments": "{\"path\": \"a\"}"}"#),
        r#"read {"path":"a"}"#
    );
    assert_eq!(
        check("read", r#"{"path":"a","file":"b"}"#),
        r#"read {"path":"a","file":"b"}"#
    );
    assert_eq!(
        check("read", r#"{"limit":"1.5"}"#),
        r#"read {"limit":"1.5"}"#
    );
    assert_eq!(
        check("grep", "{}"),
        r#"There is no tool "grep". Use: bash, read, write."#
    );
}

#[test]
fn tools_are_described_in_a_line_each() {
    let text = describe_tools(&tools());
    assert!(text.contains("\n- read(path: string, limit?: integer): Does read.\n"));
}

fn markup_soup() -> impl Strategy<Value = String> {
    let pieces = [
        "<tool_call>",
        "</tool_call>",
        "<function=bash>",
        "</function>",
        "<parameter=command>",
        "</parameter>",
        "[TOOL_CALLS]",
        "bash",
        "[ARGS]",
        "<think>",
        "</think>",
        LS,
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "`",
        "```",
        "json",
        "\n",
        " ",
        "é",
        "<",
        ",",
        "such as",
        "'",
        "(",
        ")",
        ">>>",
        "Action:",
        "<arg_key>",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..10).prop_map(|it| it.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_split_changes_the_outcome_and_no_text_is_lost(answer in markup_soup()) {
        let (shown, calls) = read_however_split(&answer);
        if calls.is_empty() && !answer.contains("think>") {
            prop_assert_eq!(shown.text, answer);
        }
    }

    #[test]
    fn a_call_survives_as_text_and_no_part_of_it_runs(content in markup_soup()) {
        let arguments = json!({"content": content}).to_string();
        let text = as_text(&Call { id: String::new(), name: "write".into(), arguments: arguments.clone() });
        let whole = format!("write {arguments}");
        prop_assert_eq!(read([&*text]).1, [&*whole]);
        for (at, _) in text.char_indices() {
            let calls = read([&text[..at]]).1;
            prop_assert!(calls.iter().all(|call| *call == whole || call.starts_with("write!")));
        }
    }

    #[test]
    fn repair_keeps_the_meaning_and_completes_nothing(content in markup_soup()) {
        let meant = json!({"content": content});
        let escaped = content.replace('\\', "\\\\").replace('"', "\\\"");
        let sloppy = format!("{{\"content\": \"{escaped}\", }}");
        let mended = repair::object(&sloppy, true).unwrap();
        prop_assert_eq!(serde_json::from_str::<Value>(&mended).unwrap(), meant);
        for (at, _) in sloppy.char_indices().skip(1) {
            prop_assert!(repair::object(&sloppy[..at], true).is_err());
        }
    }
}
