//! A server's URL from what people type, and the root above its OpenAI API.

use std::net::{Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

use super::Provider;

impl Provider {
    /// A `base_url`. The scheme and the path may be missing. The result has no trailing slash.
    pub fn url(&self, written: &str) -> Result<Url, String> {
        let mut url = parse(written.trim())?;
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix("/chat/completions").unwrap_or(path);
        let path = if path.is_empty() { self.api_path } else { path }.to_owned();
        url.set_path(&path);
        Ok(url)
    }

    /// The value of `host_variable`: `[scheme://][host][:port][/path]`, which names the root.
    pub fn url_from_host(&self, value: &str) -> Result<Url, String> {
        let value = value.trim().trim_matches(['"', '\'']);
        let (scheme, rest) = match value.split_once("://") {
            Some((scheme, rest)) => (Some(scheme), rest),
            None => (None, value),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let mut authority = match authority {
            host if host.parse::<Ipv6Addr>().is_ok() => format!("[{host}]"),
            port if port.is_empty() || port.starts_with(':') => format!("127.0.0.1{port}"),
            whole => whole.to_owned(),
        };
        let has_port = authority.contains(':') && !authority.ends_with(']');
        let port_follows_scheme = self.scheme_sets_port && scheme.is_some();
        if !has_port
            && !port_follows_scheme
            && let Some(port) = self.usual_port()
        {
            authority = format!("{authority}:{port}");
        }
        let path = path.trim_end_matches('/');
        let root = path.strip_suffix(self.api_path).unwrap_or(path);
        let scheme = scheme.unwrap_or("http");
        parse(&format!("{scheme}://{authority}{root}{}", self.api_path))
    }

    /// Where the routes outside the OpenAI API begin. It ends in a slash.
    pub fn root(&self, url: &Url) -> Url {
        let path = format!("{}/", url.path().trim_end_matches('/'));
        let first_segment = self.api_path.split('/').nth(1).unwrap_or_default();
        let api = path.rfind(&format!("/{first_segment}/"));
        let end = api.or_else(|| path.rfind("/v1/"));
        let mut root = url.clone();
        root.set_path(end.map_or(&path, |end| &path[..=end]));
        root
    }

    fn usual_port(&self) -> Option<u16> {
        Url::parse(self.default_url?).ok()?.port()
    }
}

fn parse(written: &str) -> Result<Url, String> {
    // Not quoted back, since it may hold a password.
    if written.contains('@') {
        return Err("a server's URL cannot hold a user or a password: use api_key_env".into());
    }
    let parsed = if written.contains("://") {
        Url::parse(written)
    } else {
        Url::parse(&format!("http://{written}"))
    };
    let mut url = parsed.map_err(|error| format!("{written:?} is not a URL: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("{written:?} must begin with http:// or https://"));
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if url.domain().is_some_and(|name| !name.chars().all(is_plain)) {
        return Err(format!("{written:?} does not name a host"));
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err("a server's URL cannot have a part after ? or #".into());
    }
    // An address to listen on, which not every system lets a client dial.
    let loopback = match url.host() {
        Some(Host::Ipv4(Ipv4Addr::UNSPECIFIED)) => Ipv4Addr::LOCALHOST.into(),
        Some(Host::Ipv6(Ipv6Addr::UNSPECIFIED)) => Ipv6Addr::LOCALHOST.into(),
        _ => return Ok(url),
    };
    url.set_ip_host(loopback).expect("an HTTP URL has a host");
    Ok(url)
}

#[cfg(test)]
mod tests {
    use crate::core::provider::named;

    #[test]
    fn base_urls_and_their_roots() {
        let check = |row, written, url: &str, root: &str| {
            let row = named(row).unwrap();
            let parsed = row.url(written).unwrap();
            assert_eq!((parsed.as_str(), row.root(&parsed).path()), (url, root));
        };
        check("llamacpp", " box:8080 ", "http://box:8080/v1", "/");
        check("llamacpp", "HTTP://Box/v1/", "http://box/v1", "/");
        check("llamacpp", "0.0.0.0:1/", "http://127.0.0.1:1/v1", "/");
        check("llamacpp", "box/llm/v1", "http://box/llm/v1", "/llm/");
        check("openai", "box/v1/chat/completions", "http://box/v1", "/");
        check("openai", "https://box/ai", "https://box/ai", "/ai/");
        check("dmr", "box:1", "http://box:1/engines/v1", "/");
        check("dmr", "box/v1", "http://box/v1", "/");
        check("dmr", "box/engines/x/v1", "http://box/engines/x/v1", "/");
    }

    #[test]
    fn bad_urls_name_the_cause() {
        for (written, cause) in [
            ("", "not a URL"),
            ("box:port", "invalid port"),
            ("http://${HOST}:8080", "does not name a host"),
            ("ftp://box", "http://"),
            ("http://me:secret@box", "api_key_env"),
            ("box/v1?key=secret", "after ?"),
        ] {
            let error = named("openai").unwrap().url(written).unwrap_err();
            assert!(
                error.contains(cause) && !error.contains("secret"),
                "{error}"
            );
        }
    }

    #[test]
    fn host_variables() {
        for (row, value, url) in [
            ("ollama", "box", "http://box:11434/v1"),
            ("ollama", "box:80", "http://box/v1"),
            ("ollama", ":99", "http://127.0.0.1:99/v1"),
            ("ollama", "\"0.0.0.0\"", "http://127.0.0.1:11434/v1"),
            ("ollama", "http://box", "http://box/v1"),
            ("ollama", "https://box/llm/", "https://box/llm/v1"),
            ("ollama", "http://box:99/v1", "http://box:99/v1"),
            ("ollama", "::1", "http://[::1]:11434/v1"),
            ("ollama", "[::]:99", "http://[::1]:99/v1"),
            ("llmman", "http://box", "http://box:17434/v1"),
        ] {
            let parsed = named(row).unwrap().url_from_host(value).unwrap();
            assert_eq!(parsed.as_str(), url, "{value}");
        }
    }
}
