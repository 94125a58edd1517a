//! Ollama's JSON in, OpenAI's out, and back.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    answer::Answer,
    capabilities::Capabilities,
    embed::Embed,
    names::Names,
    request::{
        Face::{self, Chat, Generate},
        Plan,
    },
    *,
};
use crate::{
    core::{
        calls::Fragment,
        chat::{ReasoningField, Usage},
        provider::named,
    },
    models::{Piece, Probe},
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn fields(value: &Value) -> Fields {
    Fields::parse(value.to_string().as_bytes()).unwrap()
}

/// The body for the server, the reason of a load request, or the error.
fn translate(row: &str, face: Face, request: &Value) -> Value {
    match Plan::new(face, fields(request), named(row).unwrap()) {
        Ok(Plan::Run(completion)) => completion.body.into(),
        Ok(Plan::Load { reason }) => reason.into(),
        Err(error) => error.status.into(),
    }
}

#[test]
fn options_and_switches() {
    #[track_caller]
    fn check(row: &str, mut request: Value, expected: Value) {
        request["Prompt"] = "p".into();
        request["stream"] = false.into();
        let mut body = translate(row, Generate, &request);
        if let Some(body) = body.as_object_mut() {
            body.retain(|key, _| !matches!(&**key, "messages" | "stream"));
        }
        assert_eq!(json!([body]), Value::Array(vec![expected]));
    }
    let llama = |request, expected| check("llamacpp", request, expected);
    let carried = json!({"temperature": 0, "top_p": 0.5, "seed": 7, "top_k": 2, "stop": ["x"]});
    llama(json!({"options": carried}), carried);
    check("ollama", json!({"options": {"top_k": 2}}), json!({}));
    llama(
        json!({"options": {"num_predict": 5, "num_ctx": 9, "odd": 1}}),
        json!({"max_tokens": 5}),
    );
    for limit in [0, -1, -2] {
        llama(json!({"options": {"num_predict": limit}}), json!({}));
    }
    llama(
        json!({"options": {"seed": null, "stop": []}, "think": null}),
        json!({}),
    );
    llama(
        json!({"options": null, "suffix": "", "template": "t", "keep_alive": "-1s"}),
        json!({}),
    );
    llama(json!({"options": {"temperature": "hot"}}), json!(400));

    llama(
        json!({"format": "json"}),
        json!({"response_format": {"type": "json_object"}}),
    );
    let schema = json!({"name": "ollama_format", "schema": {"Type": null}});
    let format = json!({"response_format": {"type": "json_schema", "json_schema": schema}});
    llama(json!({"format": {"Type": null}}), format);
    for other in [json!(""), json!("xml"), json!([1])] {
        llama(json!({"format": other}), json!({}));
    }

    llama(
        json!({"think": true}),
        json!({"chat_template_kwargs": {"enable_thinking": true}}),
    );
    check(
        "ollama",
        json!({"think": false}),
        json!({"reasoning_effort": "none"}),
    );
    llama(json!({"think": "max"}), json!({"reasoning_effort": "max"}));
    llama(json!({"think": "much"}), json!(400));

    llama(
        json!({"raw": true}),
        json!({"prompt": "p", "max_tokens": null}),
    );
    llama(json!({"raw": true, "system": "s"}), json!(400));
    check("ollama", json!({"raw": true}), json!(400));
    llama(
        json!({"suffix": "s"}),
        json!({"input_prefix": "p", "input_suffix": "s"}),
    );
}

#[test]
fn whole_requests() {
    let check = |face, request, expected: Value| {
        assert_eq!(translate("llamacpp", face, &request), expected);
    };
    let (system, user) = (
        json!({"role": "system", "content": "s"}),
        json!({"role": "user", "content": ""}),
    );
    let streamed =
        json!({"messages": [user], "stream": true, "stream_options": {"include_usage": true}});
    check(
        Chat,
        json!({"Messages": [{"Role": "USER"}], "tools": []}),
        streamed,
    );
    let tools = json!({"messages": [user], "tools": [{"Odd": null}], "tool_choice": "auto", "stream": false});
    check(Chat, tools.clone(), tools);
    let generated =
        json!({"messages": [system, {"role": "user", "content": "p"}], "stream": false});
    check(
        Generate,
        json!({"system": "s", "prompt": "p", "stream": false}),
        generated,
    );
    check(
        Chat,
        json!({"messages": [], "keep_alive": "-1s"}),
        json!("load"),
    );
    check(Chat, json!({"keep_alive": "0s"}), json!("unload"));
    check(
        Generate,
        json!({"prompt": "", "keep_alive": 0}),
        json!("unload"),
    );
    check(Chat, json!({"messages": "hi"}), json!(400));
}

fn history(messages: &Value) -> Value {
    translate("ollama", Chat, &json!({"messages": messages}))["messages"].take()
}

#[test]
fn images_are_typed_by_their_first_bytes() {
    for (bytes, kind) in [
        (&b"\x89PNG\r\n\x1a\n and the rest"[..], "png"),
        (b"\xFF\xD8\xFF", "jpeg"),
        (b"GIF89a and the rest", "gif"),
        (b"RIFF1234WEBPVP8 ", "webp"),
        (b"RIFF1234WAVEfmt ", "png"),
    ] {
        let data = BASE64_STANDARD.encode(bytes);
        let url = format!("data:image/{kind};base64,{data}");
        let image = json!({"type": "image_url", "image_url": {"url": url}});
        let sent = json!([
            {"role": "user", "content": "t", "images": [format!("{data}\n"), "", url]},
            {"role": "user", "images": [data]},
        ]);
        let expected = json!([
            {"role": "user", "content": [{"type": "text", "text": "t"}, image, image]},
            {"role": "user", "content": [image]},
        ]);
        assert_eq!(history(&sent), expected);
    }
}

#[test]
fn results_find_their_calls() {
    let call = |name: &str| json!({"function": {"name": name}});
    let result = |name: &str| json!({"role": "tool", "tool_name": name});
    let sent = history(&json!([
        {"role": "assistant", "thinking": "hm", "tool_calls": [
            {"function": {"index": 0, "name": "a", "arguments": {"N": null}}},
            {"id": "mine", "function": {"name": "a", "arguments": "{ }"}},
            call("b"),
            call("c"),
        ]},
        result("b"), {"role": "tool", "tool_call_id": "mine"}, result("other"), result(""), result("a"),
        {"role": "assistant", "tool_calls": [call("a")]},
        result("a"),
    ]));
    let ids = sent
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["tool_call_id"].as_str().unwrap_or("-"));
    let expected = "- call_mm_1 mine call_mm_0 call_mm_2 - - call_mm_3";
    assert_eq!(ids.collect::<Vec<_>>().join(" "), expected);
    let function = json!({"name": "a", "arguments": r#"{"N":null}"#});
    let calls = &sent[0]["tool_calls"];
    assert_eq!(
        calls[0],
        json!({"id": "call_mm_0", "type": "function", "function": function})
    );
    assert_eq!(
        [
            &calls[1]["function"]["arguments"],
            &calls[2]["function"]["arguments"]
        ],
        ["{ }", "{}"]
    );
    assert_eq!(sent[0]["reasoning"], "hm");
    assert_eq!(
        sent[1],
        json!({"role": "tool", "content": "", "tool_call_id": "call_mm_1"})
    );
}

/// What each line says, without the keys that all of them have.
fn answer(face: Face, stream: bool, pieces: &[Piece]) -> Value {
    let tools = json!([{"function": {"name": "f"}}]);
    let request =
        json!({"prompt": "p", "messages": [{"role": "user"}], "tools": tools, "stream": stream});
    let Ok(Plan::Run(completion)) = Plan::new(face, fields(&request), named("llamacpp").unwrap())
    else {
        panic!("not a completion");
    };
    let mut answer = Answer::new("M".into(), &completion, true, "id".into(), NOW);
    let usage = Usage {
        prompt_tokens: Some(3),
        write_ms: Some(1.5),
        ..Usage::default()
    };
    let done = Piece::Done {
        finish: "length".into(),
        usage,
    };
    let mut out = Vec::new();
    for piece in pieces.iter().cloned().chain([done]) {
        if let Err(error) = answer.write(piece, NOW, &mut out) {
            return error.status.into();
        }
    }
    let lines: Vec<_> = str::from_utf8(&out).unwrap().lines().collect();
    let said = lines.iter().enumerate().map(|(at, line)| {
        let mut line: Map<String, Value> = serde_json::from_str(line).unwrap();
        let mut expected =
            json!({"model": "M", "created_at": "1970-01-01T00:00:00Z", "done": false});
        if at + 1 == lines.len() {
            let end = json!({
                "done": true, "done_reason": "length", "total_duration": 0,
                "prompt_eval_count": 3, "eval_count": 0, "eval_duration": 1_500_000,
            });
            expected
                .as_object_mut()
                .unwrap()
                .extend(end.as_object().unwrap().clone());
        }
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(line.shift_remove(key).as_ref(), Some(value), "{key}");
        }
        line.shift_remove("message").unwrap_or(line.into())
    });
    said.collect()
}

#[test]
fn answers() {
    let text = |text: &str| Piece::Text(text.into());
    let call = |arguments: &str| {
        let (name, arguments) = (Some("f".into()), arguments.into());
        Piece::Call(Fragment {
            name,
            arguments,
            ..Fragment::default()
        })
    };
    let says = |content: &str| json!({"role": "assistant", "content": content});
    let calls = |content: &str| {
        let call =
            json!({"id": "id_0", "function": {"index": 0, "name": "f", "arguments": {"n": 1}}});
        json!({"role": "assistant", "content": content, "tool_calls": [call]})
    };
    let thought = [
        Piece::Reasoning(ReasoningField::Reasoning, "hm".into()),
        text("a"),
    ];
    let thinks = json!({"role": "assistant", "content": "", "thinking": "hm"});
    assert_eq!(
        answer(Chat, true, &thought),
        json!([thinks, says("a"), says("")])
    );
    assert_eq!(
        answer(Generate, false, &thought),
        json!([{"response": "a", "thinking": "hm"}])
    );

    let native = [call("{\"n\""), text("a"), call(":1}")];
    assert_eq!(
        answer(Chat, true, &native),
        json!([says("a"), calls(""), says("")])
    );
    assert_eq!(answer(Chat, false, &native), json!([calls("a")]));
    assert_eq!(answer(Chat, true, &native[..1]), json!(502));

    let block = r#"<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>"#;
    let written = [
        text(&format!(" a {}", &block[..5])),
        text(&format!("{} b ", &block[5..])),
    ];
    assert_eq!(
        answer(Chat, true, &written),
        json!([says(" a "), says(" b "), calls(""), says("")])
    );
    assert_eq!(answer(Chat, false, &written), json!([calls("a  b")]));
    assert_eq!(
        answer(Generate, false, &[text(block)]),
        json!([{"response": block}])
    );
    for faulty in [
        &block[..45],
        &block.replace('1', "one"),
        &block.replace('f', "g"),
    ] {
        assert_eq!(answer(Chat, false, &[text(faulty)]), json!([says(faulty)]));
    }
}

fn names() -> Names {
    let ids = ["Smol", "smol", "big:7b", "host:1/path"].map(String::from);
    let aliases = [
        ("coder", "BIG:7b"),
        ("lost", "nothing"),
        ("smol:latest", "big:7b"),
    ];
    let aliases = aliases.map(|(name, target)| (name.into(), target.into()));
    Names::new(named("openai").unwrap(), &ids, &aliases.into())
}

#[test]
fn names_are_tagged_listed_once_and_resolved() {
    let names = names();
    let listed: Vec<_> = names.models().iter().map(|it| &*it.name).collect();
    let expected = "coder:latest lost:latest smol:latest Smol:latest big:7b host:1/path:latest";
    assert_eq!(listed.join(" "), expected);
    let check = |asked| names.find(asked).map(|it| it.id.unwrap_or_default());
    assert_eq!(check("Smol:latest").unwrap(), "Smol");
    assert_eq!(check("smol").unwrap(), "big:7b");
    assert_eq!(check("CODER").unwrap(), "big:7b");
    assert_eq!(check("lost").unwrap(), "");
    assert_eq!(check("big"), None);
}

#[test]
fn only_found_or_declared_capabilities_are_claimed() {
    let model = names().find("coder").unwrap();
    let probe = Probe {
        tools: Some(true),
        vision: Some(true),
        ..Probe::default()
    };
    let unknown = Capabilities::new(&model, &Probe::default(), &BTreeMap::new());
    assert_eq!(unknown.for_show(), ["completion"]);
    let shown = catalogue::show(&model, &unknown, None, NOW);
    assert_eq!(
        shown["model_info"],
        json!({"general.architecture": "openaibase"})
    );

    let declared =
        json!({"big:7b": {"insert": true, "seed": true}, "Coder": {"image_input": false}});
    let capabilities =
        Capabilities::new(&model, &probe, &serde_json::from_value(declared).unwrap());
    assert_eq!(capabilities.for_show(), ["completion", "tools", "insert"]);
    let claims = json!({"chat": true, "streaming": true, "tools_native": true, "seed": true});
    assert_eq!(json!(capabilities.for_manifest()), claims);
}

#[test]
fn embeddings_come_in_the_order_of_the_input() {
    let vectors =
        json!([{"index": 1, "embedding": [0, 2, 9]}, {"index": 0, "embedding": [3, 4, 9]}]);
    let reply = json!({"data": vectors, "usage": {"prompt_tokens": 2}});
    let two = Embed::many(fields(&json!({"input": ["a", "b"], "dimensions": 2}))).unwrap();
    let expected =
        json!({"model": "m", "embeddings": [[0.6, 0.8], [0.0, 1.0]], "prompt_eval_count": 2});
    assert_eq!(two.answer("m", reply.clone()), Ok(expected));
    let one = Embed::one(fields(&json!({"prompt": "a"}))).unwrap();
    assert_eq!(one.answer("m", reply).unwrap_err().status, 502);
    let none = Embed::one(Fields::default()).unwrap();
    assert_eq!(
        (none.request("m"), none.answer("m", Value::Null)),
        (None, Ok(json!({"embedding": []})))
    );
}
