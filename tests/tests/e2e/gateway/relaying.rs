//! What goes through untouched: other APIs, long numbers and earlier reasoning.

use mm_tests::{Dialect, Fixture, Gateway, MODEL, Reply, assert_contains, call, json, text};
use reqwest::Method;

use super::{CHAT, chat};

const HUGE: &str = "123456789012345678901234567890";

#[tokio::test]
async fn other_apis_go_to_a_server_that_has_them() {
    let fx = Fixture::new();
    let gateway = fx.gateway().await;
    for path in [
        "/v1/messages",
        "/v1/messages/count_tokens",
        "/v1/responses",
        "/v1/completions",
    ] {
        let body = |model| format!(r#"{{"model":"{model}","max_tokens":null,"input":[{HUGE}]}}"#);
        let post = || {
            gateway
                .request(Method::POST, path)
                .body(body(MODEL.to_uppercase()))
        };
        let (status, lacking) = Gateway::send(post()).await;
        assert_eq!((status, &lacking[0]["type"]), (404, &json!("error")));

        fx.server.route(
            path,
            Reply::verbatim(200, "text/event-stream").raw("event: ping\n"),
        );

        assert_eq!(
            Gateway::send(post()).await,
            (200, vec![json!("event: ping")])
        );
        let sent = fx.server.other_requests().pop().unwrap();
        assert_eq!((&*sent.path, &*sent.body), (path, &*body(MODEL.into())));
    }
}

#[tokio::test]
async fn the_key_may_come_as_anthropics_clients_send_it() {
    let mut fx = Fixture::new();
    fx.set_env("GATEWAY_KEY", "right");
    fx.configure("gateway: {api_key_env: GATEWAY_KEY}");
    let gateway = fx.gateway().await;
    for (key, status) in [("right", 200), ("wrong", 401)] {
        let request = gateway
            .request(Method::GET, "/v1/models")
            .header("x-api-key", key);
        assert_eq!(Gateway::send(request).await.0, status);
    }
}

#[tokio::test]
async fn a_whole_number_beyond_64_bits_keeps_its_digits_both_ways() {
    let fx = Fixture::new();
    let gateway = fx.gateway().await;
    for stream in [true, false] {
        fx.server
            .script([call("f", format!("{{\n\"n\": {HUGE}}}"))]);
        let mut request = chat(stream);
        request["tools"] = json!([{"type": "function", "function": {"name": "f"}}]);
        let earlier = json!([{"function": {"name": "f", "arguments": {"n": "HUGE"}}}]);
        request["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "tool_calls": earlier}),
            json!({"role": "tool", "content": "Done."}),
        ]);
        let body = request.to_string().replace(r#""HUGE""#, HUGE);
        fx.server.expect_new_prefix();

        let reply = gateway.request(Method::POST, CHAT).body(body).send().await;

        let lines = reply.unwrap().text().await.unwrap();
        assert_contains!(lines, format!(r#""arguments":{{ "n": {HUGE}}}"#));
        assert_contains!(fx.server.last_request().body, HUGE);
    }
}

#[tokio::test]
async fn vllm_gets_earlier_reasoning_under_the_name_that_it_reads() {
    for provider in ["vllm", "openai"] {
        let fx = Fixture::with(Dialect::Vllm);
        fx.configure(&format!("provider: {provider}"));
        fx.server.script([text("Yes.")]);
        let mut request = chat(false);
        request["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "content": "Hello.", "thinking": "Hm."}),
            json!({"role": "user", "content": "Sure?"}),
        ]);

        fx.gateway().await.post(CHAT, request).await;

        assert_eq!(fx.server.last_request().messages()[1]["reasoning"], "Hm.");
    }
}
