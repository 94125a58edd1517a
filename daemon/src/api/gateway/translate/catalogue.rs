//! The replies that describe models. A fact that is not known gets a plain placeholder.

use jiff::Timestamp;
use serde_json::{Value, json};
use url::Url;

use super::{
    Error, Result,
    capabilities::Capabilities,
    names::{Model, Names},
};

pub fn tags(names: &Names, now: Timestamp) -> Value {
    let entries = names.models().iter().map(|model| {
        json!({
            "name": model.name,
            "model": model.name,
            "modified_at": now.to_string(),
            "size": 0,
            // `ollama list` crashes on a short one.
            "digest": "0".repeat(64),
            "details": details(model),
        })
    });
    json!({"models": entries.collect::<Value>()})
}

pub fn openai_models(names: &Names, now: Timestamp) -> Value {
    let entries = names.models().iter().map(|model| {
        json!({"id": model.name, "object": "model", "created": now.as_second(), "owned_by": model.family})
    });
    json!({"object": "list", "data": entries.collect::<Value>()})
}

pub fn show(
    model: &Model,
    capabilities: &Capabilities,
    window: Option<u32>,
    now: Timestamp,
) -> Value {
    let capabilities = capabilities.for_show();
    let mut info = json!({"general.architecture": model.family});
    if let Some(window) = window {
        info[format!("{}.context_length", model.family)] = window.into();
    }
    // Continue sends a suffix only to a model whose template names one.
    let inserts = capabilities.contains(&"insert");
    json!({
        "parameters": window.map(|window| format!("num_ctx {window}")).unwrap_or_default(),
        "template": if inserts { "{{ .Prompt }}{{ .Suffix }}" } else { "" },
        "details": details(model),
        "model_info": info,
        "capabilities": capabilities,
        "modified_at": now.to_string(),
    })
}

fn details(model: &Model) -> Value {
    json!({
        "parent_model": "",
        "format": "",
        "family": model.family,
        "families": [model.family],
        "parameter_size": "unknown",
        "quantization_level": "unknown",
    })
}

/// A pull succeeds only if there is nothing to do.
pub fn check_served(names: &Names, asked: &str) -> Result<()> {
    if names.find(asked).is_some_and(|model| model.id.is_some()) {
        return Ok(());
    }
    let served = names.models().iter().filter(|model| model.id.is_some());
    let served = served
        .map(|model| &*model.name)
        .collect::<Vec<_>>()
        .join(", ");
    let message =
        format!("model '{asked}' not found, and the gateway cannot pull. It serves: {served}");
    Err(Error::new(404, message))
}

/// The Langertha provider manifest, whose readers refuse any field that they do not know.
pub fn manifest(root: &Url, needs_key: bool, models: &[(String, Capabilities)]) -> Value {
    let root = root.as_str().trim_end_matches('/');
    let faces = [("ollama", "ollama", ""), ("openai", "openai-chat", "/v1")];
    let endpoints = faces.map(|(id, dialect, path)| {
        let mut endpoint =
            json!({"id": id, "dialect": dialect, "base_url": format!("{root}{path}")});
        if needs_key {
            endpoint["auth_ref"] = "api".into();
        }
        endpoint
    });
    let entries = models.iter().flat_map(|(name, capabilities)| {
        faces.map(|(endpoint, ..)| {
            let mut claims = capabilities.for_manifest();
            if endpoint == "openai" {
                // That face passes answers on unread.
                claims.shift_remove("tools_hermes");
            }
            json!({"id": name, "endpoint_ref": endpoint, "capabilities": claims})
        })
    });
    let auth = needs_key.then(|| json!({"id": "api", "type": "api_key"}));
    json!({
        "schema_version": 1,
        "kind": "langertha-provider",
        "provider_id": "mm",
        "issuer": root,
        "endpoints": endpoints,
        "auth": auth.as_slice(),
        "models": entries.collect::<Value>(),
        "extensions": {},
    })
}
