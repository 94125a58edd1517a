//! Where the gateway listens, and whom it lets in.

use std::net::TcpListener;

use mm_tests::{Fixture, Gateway, assert_contains, assert_lacks, json, status, text};
use reqwest::Method;

use super::{CHAT, chat, error};

#[tokio::test]
async fn it_is_off_until_the_file_says_otherwise() {
    let fx = Fixture::new();
    let before = fx.start().await.status().await;
    assert_eq!([before.gateway_address, before.gateway_error], ["", ""]);

    let gateway = fx.gateway().await;
    assert_eq!(
        gateway.get("/").await,
        (200, vec![json!("Ollama is running")])
    );

    fx.configure("gateway: null");
    error(503, &gateway.get("/").await);
    assert_eq!(fx.client().status().await.gateway_address, "");
}

#[tokio::test]
async fn a_bad_setting_is_reported_and_sessions_work() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.otherwise(text("Fine."));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = format!("listen: '{}'", taken.local_addr().unwrap());
    for (setting, cause) in [
        (&*taken, "in use"),
        ("listen: '0.0.0.0:0'", "needs gateway.api_key_env"),
        ("listen: '127.0.0.1'", "not an address"),
        ("listen: 11435", "gateway.listen"),
        ("lisen: '127.0.0.1:0'", "lisen"),
        ("listen: '127.0.0.1:0', api_key_env: UNSET", "is not set"),
        ("listen: '127.0.0.1:0', version: new", "gateway.version"),
        (
            "listen: '127.0.0.1:0', capabilities: {m: {flying: true}}",
            "flying",
        ),
    ] {
        fx.configure("gateway: null")
            .configure(&format!("gateway: {{{setting}}}"));
        assert_contains!(fx.mm(["ask", "Hi."]).await.success().stdout, "Fine.");
        assert_contains!(fx.mm(["daemon", "status"]).await.stdout, cause);
        assert_eq!(fx.client().status().await.gateway_address, "");
    }
}

#[tokio::test]
async fn web_pages_are_kept_out() {
    let fx = Fixture::new();
    let gateway = fx.gateway().await;
    let from = |name, value| gateway.posting(CHAT, &chat(true)).header(name, value);
    error(403, &Gateway::send(from("host", "page.example")).await);
    error(
        403,
        &Gateway::send(from("origin", "https://page.example")).await,
    );
    assert!(fx.server.requests().is_empty());

    fx.configure("gateway: {origins: ['https://page.example']}");
    let preflight = gateway
        .request(Method::OPTIONS, CHAT)
        .header("origin", "https://page.example");
    let preflight = preflight.header("access-control-request-headers", "x-stainless-os");
    let response = preflight.send().await.unwrap();
    assert_eq!(response.status(), 204);
    assert_eq!(
        response.headers()["access-control-allow-origin"],
        "https://page.example"
    );
    let allowed = response.headers()["access-control-allow-headers"]
        .to_str()
        .unwrap();
    assert_contains!(allowed, "x-stainless-os");
}

#[tokio::test]
async fn each_key_stays_on_its_own_side() {
    let mut fx = Fixture::new();
    fx.set_env("DOOR_KEY", "door-secret");
    fx.set_env("SERVER_KEY", "server-secret");
    fx.configure("{api_key_env: SERVER_KEY, gateway: {api_key_env: DOOR_KEY}}");
    let quoting = json!({"error": {"message": "server-secret has expired"}});
    fx.server.script([
        status(401, &quoting),
        text("One").raw(format!("data: {quoting}\n\n")),
    ]);
    let gateway = fx.gateway().await;
    let with_key = |key| Gateway::send(gateway.posting(CHAT, &chat(true)).bearer_auth(key));

    let keyless = gateway.request(Method::GET, "/.well-known/langertha.json");
    assert_eq!(
        keyless.send().await.unwrap().headers()["www-authenticate"],
        "Bearer"
    );
    for wrong in ["door", "door-secrets", "server-secret"] {
        assert_contains!(error(401, &with_key(wrong).await), "the gateway's key");
    }
    for _ in 0..2 {
        let (_, lines) = with_key("door-secret").await;
        assert_eq!(lines.last().unwrap()["error"], "[key] has expired");
    }
    let sent = fx.server.last_request();
    assert_eq!(sent.header("authorization"), Some("Bearer server-secret"));
    assert_lacks!(format!("{sent:?}"), "door-secret");
    assert_lacks!(fx.logs(), "-secret");
}

#[tokio::test]
async fn only_the_file_picks_its_server_and_that_cannot_be_itself() {
    let mut fx = Fixture::new();
    fx.set_env("MM_BASE_URL", format!("{}/elsewhere", fx.server.url()));
    let gateway = fx.gateway().await;
    assert_eq!(gateway.get("/api/tags").await.0, 200);

    fx.configure(&format!("base_url: {}", gateway.url));
    assert_contains!(error(508, &gateway.get("/api/tags").await), "own gateway");
}
