//! An HTTP client for a daemon's Ollama gateway.

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::{Fixture, within};

pub struct Gateway {
    /// `http://` and the address.
    pub url: String,
    client: reqwest::Client,
}

impl Fixture {
    /// Turns the gateway on at a free port, and starts the daemon if none runs.
    pub async fn gateway(&self) -> Gateway {
        self.server.expect_conversations();
        self.configure("gateway: {listen: '127.0.0.1:0'}");
        let status = self.start().await.status().await;
        assert_eq!(status.gateway_error, "");
        Gateway::at(format!("http://{}", status.gateway_address))
    }
}

impl Gateway {
    /// It also talks to any other server on plain HTTP, for comparison.
    pub fn at(url: String) -> Self {
        #[expect(deprecated, reason = "the successor needs a far larger C library")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = client.build().expect("a client without TLS");
        Self { url, client }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// A POST with no content type, which Ollama accepts.
    pub fn posting(&self, path: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).body(body.to_string())
    }

    pub async fn get(&self, path: &str) -> (u16, Vec<Value>) {
        Self::send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, Vec<Value>) {
        Self::send(self.posting(path, &body)).await
    }

    /// The status and the body's lines. A line that is not JSON comes back as a string.
    pub async fn send(request: RequestBuilder) -> (u16, Vec<Value>) {
        let exchange = async {
            let response = request.send().await?;
            reqwest::Result::Ok((response.status().as_u16(), response.text().await?))
        };
        let (status, body) = within("a reply", exchange).await.expect("a whole reply");
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| Value::from(line));
        (status, body.lines().map(parse).collect())
    }
}
