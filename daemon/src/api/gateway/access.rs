//! Who may ask: the checks of `Host`, `Origin` and the key that every request passes first.
//!
//! Bodies are read as JSON whatever their type, so these checks are all that keeps web pages out.

use std::{
    net::{IpAddr, UdpSocket},
    sync::Arc,
};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use super::{
    error::{Error, Result},
    policy::{Binding, Policy},
    upstream::{Context, Shared},
};
use crate::models::is_own_request;

const LOCAL_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];
const PRIVATE_DOMAINS: [&str; 3] = [".localhost", ".local", ".internal"];
const APP_SCHEMES: [&str; 5] = ["app", "file", "tauri", "vscode-webview", "vscode-file"];
const METHODS: &str = "GET, HEAD, POST, DELETE, OPTIONS";
const HEADERS: &str = "Authorization, Content-Type, User-Agent, Accept, X-Requested-With";

pub async fn guard(
    State((shared, binding)): State<(Arc<Shared>, Binding)>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_openai = request.uri().path().starts_with("/v1/");
    let refuse = |error: Error| match is_openai {
        true => error.into_openai_response(),
        false => error.into_response(),
    };
    let policy = match admit(&shared, &binding, request.headers()) {
        Ok(policy) => policy,
        Err(error) => return refuse(error),
    };
    let origin = request.headers().get(header::ORIGIN).cloned();
    let mut response = if request.method() == Method::OPTIONS {
        preflight(request.headers())
    } else if has_key(request.headers(), policy.key.as_deref()) {
        request
            .extensions_mut()
            .insert(Arc::new(Context { shared, policy }));
        next.run(request).await
    } else {
        let error = Error::new(401, "send the gateway's key as a bearer token");
        ([(header::WWW_AUTHENTICATE, "Bearer")], refuse(error)).into_response()
    };
    if let Some(origin) = origin {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.append(header::VARY, HeaderValue::from_static("Origin"));
    }
    response
}

fn admit(shared: &Shared, binding: &Binding, headers: &HeaderMap) -> Result<Policy> {
    let text = |name| Some(headers.get(name)?.to_str().unwrap_or("?"));
    if binding.address.ip().is_loopback() && !text(header::HOST).is_none_or(is_local_host) {
        return Err(Error::new(
            403,
            "the Host header does not name this machine",
        ));
    }
    // The cause may quote the user's file, so a client that has shown no key does not get it.
    let policy = shared.settings().ok().and_then(|it| Policy::new(it).ok());
    let policy = policy
        .filter(|it| it.listen() == Some(&binding.written) && it.may_serve(binding.address).is_ok())
        .ok_or_else(|| Error::new(503, "the gateway is off: see `mm daemon status`"))?;
    let more = &policy.settings.gateway.origins;
    if !text(header::ORIGIN).is_none_or(|origin| is_allowed_origin(origin, more)) {
        return Err(Error::new(403, "this Origin is not in gateway.origins"));
    }
    if is_own_request(headers) {
        return Err(Error::new(
            508,
            "this is mm's own gateway: set base_url to a model server",
        ));
    }
    Ok(policy)
}

fn preflight(request: &HeaderMap) -> Response {
    // SDKs add headers of their own, and the origin has been checked.
    let asked = request.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS);
    let asked = asked.iter().filter_map(|value| value.to_str().ok());
    let allowed: Vec<_> = [HEADERS].into_iter().chain(asked).collect();
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, METHODS.to_owned()),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, allowed.join(", ")),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

fn has_key(headers: &HeaderMap, key: Option<&str>) -> bool {
    let Some(key) = key else {
        return true;
    };
    let text = |name| headers.get(name)?.to_str().ok();
    let bearer = text("authorization").and_then(|value| value.split_once(' '));
    let bearer =
        bearer.and_then(|(scheme, it)| scheme.eq_ignore_ascii_case("bearer").then_some(it));
    // Clients of `/v1/messages` send it under a name of their own.
    let mut sent = bearer.into_iter().chain(text("x-api-key"));
    sent.any(|sent| sent.trim().as_bytes().ct_eq(key.as_bytes()).into())
}

/// A page whose public name was rebound to loopback still sends that name.
fn is_local_host(header: &str) -> bool {
    let Ok(authority) = header.parse::<Authority>() else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']).to_lowercase();
    let is_own = |ip| UdpSocket::bind((ip, 0)).is_ok();
    match host.parse() {
        Ok(IpAddr::V4(ip)) if ip.is_loopback() || ip.is_private() => true,
        Ok(IpAddr::V6(ip)) if ip.is_loopback() || ip.is_unique_local() => true,
        Ok(ip) => is_own(ip),
        Err(_) => {
            let machine = rustix::system::uname();
            let machine = machine.nodename().to_string_lossy();
            let is_private = PRIVATE_DOMAINS.iter().any(|it| host.ends_with(it));
            host == "localhost" || is_private || machine.eq_ignore_ascii_case(&host)
        }
    }
}

fn is_allowed_origin(origin: &str, more: &[String]) -> bool {
    let origin = origin.to_lowercase();
    let is_local = |rest: &str| {
        let authority = rest.parse::<Authority>();
        authority.is_ok_and(|it| LOCAL_HOSTS.contains(&it.host()))
    };
    let by_default = match origin.split_once("://") {
        Some(("http" | "https", rest)) => is_local(rest),
        Some((scheme, _)) => APP_SCHEMES.contains(&scheme),
        None => false,
    };
    let matches = |pattern: &String| {
        let pattern = pattern.trim().trim_end_matches('/').to_lowercase();
        match pattern.split_once('*') {
            Some((start, end)) => origin
                .strip_prefix(start)
                .is_some_and(|it| it.ends_with(end)),
            None => origin == pattern,
        }
    };
    by_default || more.iter().any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts() {
        let machine = rustix::system::uname();
        let machine = machine.nodename().to_str().unwrap();
        for host in [
            "LocalHost:1",
            "127.0.0.1",
            "[::1]:1",
            "10.0.0.2:1",
            "host.docker.internal",
            machine,
        ] {
            assert!(is_local_host(host), "{host}");
        }
        for host in [
            "page.example:1",
            "localhost.page.example",
            "notlocal",
            "a b",
            "",
        ] {
            assert!(!is_local_host(host), "{host}");
        }
    }

    #[test]
    fn origins() {
        let more = [
            "chrome-extension://*",
            "https://*.lab.example",
            "https://App.example/",
        ];
        let check = |origin| is_allowed_origin(origin, &more.map(String::from));
        for origin in [
            "http://localhost:3000",
            "https://127.0.0.1",
            "app://obsidian.md",
            "file://",
            "chrome-extension://abc",
            "https://a.lab.example",
            "https://app.example",
        ] {
            assert!(check(origin), "{origin}");
        }
        for origin in [
            "null",
            "http://localhost.page.example",
            "moz-extension://abc",
            "https://a.lab.example.page.example",
            "http://app.example",
        ] {
            assert!(!check(origin), "{origin}");
        }
    }
}
