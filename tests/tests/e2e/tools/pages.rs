//! `read` of a URL.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{
    Router,
    extract::{RawQuery, Request},
    http::header::CONTENT_TYPE,
    middleware::{Next, from_fn},
    response::{Html, Redirect},
    routing::get,
};
use mm_proto::v1::Decision;
use mm_tests::{assert_contains, assert_lacks, call, json, text};
use tokio::net::TcpListener;

use super::{Agent, Used};

const GUIDE: &str = r#"<!doctype html><title>Widget guide</title>
<script>track()</script><nav><a href="/">Home</a> <a href="/buy">Pricing</a></nav>
<main><h2>Install</h2><p>Run it (twice). Set max_size to 3 &amp; see <a href="/api">the API</a>.</p>
<pre><code>if a &lt; b:
    grow(*parts)</code></pre></main><footer>All rights reserved</footer>"#;

struct Site {
    url: String,
    requests: Arc<AtomicUsize>,
}

impl Site {
    async fn start() -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = requests.clone();
        let latin = &b"<meta charset='iso-8859-1'><p>Gr\xfc\xdfe aus M\xfcnchen</p>"[..];
        let router = Router::new()
            .route("/guide", get(Html(GUIDE)))
            .route(
                "/long",
                get(async || String::from_iter((0..3000).map(|n| format!("word{n} ")))),
            )
            .route("/latin", get(([(CONTENT_TYPE, "text/html")], latin)))
            .route(
                "/app",
                get(Html("<div id=root></div><script>draw()</script>")),
            )
            .route("/huge", get(async || "a".repeat(6 << 20)))
            .route("/deep", get(async || Html("<div>".repeat(1000) + "text")))
            .route("/binary", get(async || vec![0_u8; 100]))
            .route("/loop", get(async || Redirect::to("/loop")))
            .route(
                "/to",
                get(async |RawQuery(to): RawQuery| Redirect::to(&to.unwrap())),
            )
            .layer(from_fn(move |request: Request, next: Next| {
                counter.fetch_add(1, Ordering::SeqCst);
                next.run(request)
            }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, requests }
    }

    fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

#[tokio::test]
async fn a_page_gives_its_main_text() {
    let (agent, site) = (Agent::new("full").await, Site::start().await);

    let guide = agent.read(site.at("/guide#install")).await;
    for part in [
        "# Widget guide",
        "Run it (twice). Set max_size to 3 & see",
        &format!("[the API]({})", site.at("/api")),
        "if a < b:\n    grow(*parts)",
    ] {
        assert_contains!(guide.ok(), part);
    }
    for part in ["track()", "Pricing", "reserved", "<p>"] {
        assert_lacks!(guide.ok(), part);
    }
    assert_contains!(
        agent.read(site.at("/latin")).await.ok(),
        "Grüße aus München"
    );
    assert_contains!(agent.read(site.at("/app")).await.ok(), "no text");
}

#[tokio::test]
async fn a_long_page_is_fetched_and_approved_once() {
    let (agent, site) = (Agent::new("auto").await, Site::start().await);
    let Agent { fx, session } = &agent;
    fx.server.script([
        call("read", json!({"path": site.at("/long")})),
        text("Done."),
    ]);
    let turn = session.ask("Read.").await;
    let (approval, _) = session.follow().await.approval().await;
    assert_eq!(site.requests(), 0);
    session.approve(approval, Decision::Once).await.unwrap();
    assert_contains!(Used(session.finish(turn).await).ok(), "read with offset");

    let rest = agent
        .call("read", json!({"path": site.at("/long"), "offset": 24}))
        .await;
    assert_contains!(rest.ok(), "word2999");
    agent.read(site.at("/long")).await.denied();
    assert_eq!(site.requests(), 1);
}

#[tokio::test]
async fn each_host_asks_also_after_a_redirect() {
    let (agent, first, second) = (
        Agent::new("plan").await,
        Site::start().await,
        Site::start().await,
    );
    let Agent { fx, session } = &agent;
    fx.configure("allow: [read]");
    agent.read(first.at("/guide")).await.denied();
    fx.configure(&format!("allow: ['read({})']", first.url));
    assert_contains!(agent.read(first.at("/to?/guide")).await.ok(), "Widget");
    let away = first.at(&format!("/to?{}", second.at("/guide")));
    assert_contains!(agent.read(&away).await.failed(), "denied");
    assert_eq!(second.requests(), 0);

    fx.server
        .script([call("read", json!({"path": away})), text("Done.")]);
    let turn = session.ask("Read.").await;
    let (approval, asked) = session.follow().await.approval().await;
    assert_contains!(asked.reason, second.at("/guide"));
    assert_eq!(asked.rules, [format!("read({})", second.url)]);
    session.approve(approval, Decision::Always).await.unwrap();

    assert_contains!(Used(session.finish(turn).await).ok(), "Widget");
    agent.read(second.at("/latin")).await.ok();
    agent.read(&away).await.ok();
}

#[tokio::test]
async fn what_cannot_be_read_says_why() {
    let (agent, site) = (Agent::new("full").await, Site::start().await);
    let file = format!("/to?file://{}", agent.fx.write("own", "text").display());
    for (url, why) in [
        (site.at("/missing"), "404"),
        (site.at("/huge"), "over 5 MiB"),
        (site.at("/deep"), "nested"),
        (site.at("/binary"), "binary"),
        (site.at("/loop"), "more than 10"),
        (site.at(&file), "only http"),
        (site.url.replace("//", "//me:secret@"), "password"),
        ("http://".into(), "not a URL"),
    ] {
        assert_contains!(agent.read(url).await.failed(), why);
    }
}
