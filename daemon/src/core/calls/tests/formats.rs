//! Each family's markup for calls and reasoning, and replies that are neither call nor answer.

use serde_json::{Value, json};

use super::*;
use crate::core::calls::{formats::FORMATS, pattern::matched};

/// The same call in every format. The fuzzer starts from these too.
macro_rules! samples {
    ($($name:literal)*) => {
        [$(include_str!(concat!("../../../../../tests/fuzz/seeds/calls/format-", $name))),*]
    };
}
const SAMPLES: [&str; 33] = samples!(
    "smollm3" "apriel" "minimax-m1" "nemotron" "mistral-small" "llama-3" "granite-3" "command-a"
    "command-r-plus" "apertus" "gigachat-3.1" "gigachat-3" "firefunction" "functionary" "lfm"
    "gemma-4" "harmony" "harmony-role" "kimi-k2" "deepseek-r1" "deepseek-3.1" "solar" "seed" "glm"
    "hunyuan" "minimax-m2" "minimax-m3" "deepseek-4" "kimi-k3" "muse" "muse-plain" "minicpm" "nemo"
);

#[track_caller]
fn arguments(answer: &str) -> Vec<Value> {
    let parse = |call: &String| serde_json::from_str(call.split_once(' ').unwrap().1).unwrap();
    let (shown, calls) = read_however_split(answer);
    assert!(
        matches!(&*shown.text, "" | "Looking.\n"),
        "{answer:?} shows {shown:?}"
    );
    calls.iter().map(parse).collect()
}

fn stall(answer: &str) -> Option<Stall> {
    let mut reader = Reader::new(tools(), true);
    reader.text(answer);
    reader.finish(false, "id").stall
}

#[test]
fn every_format_has_a_sample() {
    for format in FORMATS {
        let shows = |sample: &&str| matched(format.head, sample, &tools()).is_ok();
        assert!(SAMPLES.iter().any(shows), "{}", format.head);
    }
}

#[test]
fn every_format_runs_alone_and_twice_after_prose() {
    let ls = || json!({"command": "ls"});
    for sample in SAMPLES {
        assert_eq!(arguments(sample), [ls()], "{sample}");
        assert_eq!(
            arguments(&format!("Looking.\n{sample}\n{sample}\n")),
            [ls(), ls()],
            "{sample}"
        );
    }
}

#[test]
fn every_format_stays_text_as_an_example() {
    for sample in SAMPLES {
        for answer in [
            format!("Do not run this:\n{sample}\n{sample}"),
            format!("For example:\n{sample}"),
            format!("A call is\n{sample}\nand then you wait"),
            format!("So:\n````\n{sample}\n````"),
        ] {
            let (shown, calls) = read(answer.split_inclusive(|_| true));
            assert_eq!(
                (&shown.text, calls.len(), stall(&answer)),
                (&answer, 0, None)
            );
        }
    }
}

#[test]
fn no_format_runs_a_part_of_a_call() {
    for sample in SAMPLES {
        for (at, _) in sample.char_indices() {
            let is_whole = |call: &String| call.starts_with("bash! ") || call.contains("\"ls\"");
            assert!(
                read([&sample[..at]]).1.iter().all(is_whole),
                "{}",
                &sample[..at]
            );
        }
    }
}

#[test]
fn python_literals_and_calls_without_tags() {
    let call = r#"{'name': 'write', 'arguments': {'content': 'it\'s "<a>" }\n\d\x41', 'all': True, 'n': None}}"#;
    let meant = [json!({"content": "it's \"<a>\" }\n\\dA", "all": true, "n": null})];
    for ending in [
        "",
        "\n<tool_call>",
        "<tool_call>\n",
        "\n</tool_call>",
        "\n<tool_call>\n</tool_call>",
    ] {
        assert_eq!(arguments(&format!("{call}{ending}")), meant);
    }
    for (answer, meant) in [
        (
            "[read(path=\"a\", limit=5,), write(content=\'\'\'a\n'b'.\'\'\')]",
            json!([{"path": "a", "limit": 5}, {"content": "a\n'b'."}]),
        ),
        ("bash(command='ls')", json!([{"command": "ls"}])),
        (
            "bash\n{\"command\": \"ls\"}>>>read\n{}",
            json!([{"command": "ls"}, {}]),
        ),
        (
            " to=functions.read<|channel|>commentary<|message|>{}",
            json!([{}]),
        ),
        ("<tool_call>read</tool_call>", json!([{}])),
        (
            r#"<|tool_call>call:write{content:<|"|>"a\n"}<|"|>,o:{l:[1,true]}}"#,
            json!([{"content": "\"a\\n\"}", "o": {"l": [1, true]}}]),
        ),
    ] {
        assert_eq!(Value::from(arguments(answer)), meant, "{answer}");
    }
    check(
        "<tool_call>{'name': 'bash', 'arguments': {'command': 'echo 'a' b'}}",
        "",
        &["bash! {}"],
    );
    for prose in [
        "read(2)",
        "bash(1) documents it.",
        "Try\n>>> read(path='a')",
        "[read](a.md)",
        "Action: read it",
    ] {
        check(prose, prose, &[]);
    }
}

#[test]
fn nested_tags_make_lists_and_objects() {
    let item = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let parameters = json!({"properties": {"list": {"type": "array", "items": item}}});
    let mut reader = Reader::new(
        Arc::new([ToolSpec {
            parameters,
            ..tools()[0].clone()
        }]),
        true,
    );
    let call =
        "<invoke name=\"bash\"><list><item><n>1</n></item><item><n>2</n></item></list></invoke>";
    reader.text(&call.replace('<', "]<]minimax[>[<"));
    assert_eq!(
        summary(&reader.finish(false, "id").calls[0]),
        r#"bash {"list":[{"n":1},{"n":2}]}"#
    );
}

#[test]
fn reasoning_in_any_tags_or_with_only_the_closing_one() {
    for answer in [
        "<seed:think>Hm.</seed:think>Yes.",
        "[THINK]Hm.[/THINK]Yes.",
        "<|channel>thought\nHm.<channel|>Yes.",
        "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Yes.<|END_RESPONSE|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>",
        "Hm.</think>Yes.",
        "Hm.\n</think>\n\nYes.",
        "Hm.\n[BEGIN FINAL RESPONSE]\nYes.",
    ] {
        let (shown, _) = read_however_split(answer);
        assert_eq!(
            (shown.reasoning.trim(), &*shown.text),
            ("Hm.", "Yes."),
            "{answer}"
        );
    }
    check(&format!("Hm.</think>{LS}"), "", &[RAN_LS]);
    for prose in ["It ends at </think> then.", "It ends at `a</think>`."] {
        check(prose, prose, &[]);
    }
    check("<think>Hm.</think>a</think>b", "a</think>b", &[]);
}

#[test]
fn a_call_runs_if_it_ends_the_reasoning_and_nothing_follows() {
    let call = format!("<tool_call>{LS}</tool_call>");
    check(&format!("<think>I look.\n{call}"), "", &[RAN_LS]);
    check(&format!("<think>I look.\n{call}</think>\n"), "", &[RAN_LS]);
    check(&format!("I look.\n{call}\n</think>"), "", &[RAN_LS]);
    check(&format!("<think>{call} No.</think>"), "", &[]);
    check(&format!("<think>I must not run this:\n{call}"), "", &[]);
    check("<think><tool_call>{\"name\": \"bash\", \"argu", "", &[]);
}

#[test]
fn unreadable_calls_and_announcements_are_no_answers() {
    for answer in [
        "<tool_call>",
        "<tool_call>{\"name\": \"launch\", \"arguments\": {}}</tool_call>",
        "Looking.\n<tool_call>\nbash ls -l\n</tool_call>",
        "<tool_use><name>bash</name><input>ls</input></tool_use> I ran it.",
        "<bash>ls</bash>",
        "{'name': 'bash', 'arguments': {'command': 'echo 'a''}}",
        &format!("Listing.\n{LS}"),
    ] {
        assert_eq!(stall(answer), Some(Stall::Unreadable), "{answer}");
    }
    for answer in [
        "Let me check the tests.",
        "That failed. Now I’ll quickly read `a.py`:",
    ] {
        assert_eq!(stall(answer), Some(Stall::Announces), "{answer}");
    }
    for answer in [
        "The tag is <tool_call>",
        "#include <functional>\nint main() {}",
        "{\"name\": \"bash\", \"version\": 5}",
        "Done. Let me know what to check.",
        "I'll fix it if you agree.",
        "I will not run that.",
        "I'll check. It passes.",
    ] {
        assert_eq!(stall(answer), None, "{answer}");
    }
}
