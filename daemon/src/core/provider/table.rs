//! The rows. Each says only where it differs from a plain OpenAI-compatible server.

use super::row::{LoadEffect, Loader, Mark, Names, Provider, Release, Running};

/// In the order in which their marks are tried.
pub static ALL: &[Provider] = &[
    LLAMACPP, LLAMASWAP, DMR, LLMMAN, OLLAMA, LMSTUDIO, VLLM, ENGINE, OPENAI,
];

/// The row for a server that no other row describes.
pub static GENERIC: &Provider = &OPENAI;

/// The row of the llama-server that mmd runs.
pub static BUILTIN: &Provider = &ENGINE;

/// The row of that name, in any letter case.
pub fn named(name: &str) -> Option<&'static Provider> {
    ALL.iter()
        .find(|row| row.name.eq_ignore_ascii_case(name.trim()))
}

const PLAIN: Provider = Provider {
    name: "",
    supervised: false,
    default_url: None,
    default_fallback: None,
    usual_urls: &[],
    api_path: "/v1",
    host_variable: None,
    scheme_sets_port: false,
    marks: &[],
    names: Names::Whole,
    listed_window: &[],
    listed_aliases: "/aliases",
    listed_target: None,
    running: None,
    library: None,
    counts_chats: None,
    props: None,
    show: None,
    configured: None,
    loader: None,
    unloads: false,
    engine: None,
    create: None,
    raw_prompts: true,
    scales: false,
    keeps_prompts: false,
    keeps_prompts_since: None,
    billing: None,
    hosted_models: &[],
    progress: false,
    reasoning_off: "{}",
    reasoning_on: "{}",
    reasoning_level: r#"{"reasoning_effort": "{level}"}"#,
    budget_key: None,
    reasoning_keys: &["reasoning_content"],
    images_in_results: true,
    sampling: &[],
    more_samplers: false,
    penalty_alias: None,
    start_advice: "start the server, or correct base_url",
    missing_advice: "`mm models` lists the names that it takes",
    window_advice: "raise the context length in the server's settings",
    error_advice: &[],
};

/// What holds for every server that relays chat requests to llama-server.
const LLAMA_INSIDE: Provider = Provider {
    keeps_prompts: true,
    progress: true,
    reasoning_off: r#"{"chat_template_kwargs": {"enable_thinking": false}}"#,
    reasoning_on: r#"{"chat_template_kwargs": {"enable_thinking": true}}"#,
    reasoning_level: r#"{"chat_template_kwargs": {"reasoning_effort": "{level}"}}"#,
    budget_key: Some("thinking_budget_tokens"),
    more_samplers: true,
    error_advice: &[
        ("--jinja", "restart llama-server with --jinja"),
        ("mmproj", "use a model that sees, with its --mmproj file"),
        (
            "model is not loaded",
            "load it with the router's POST /models/load, or leave out --no-models-autoload",
        ),
    ],
    ..PLAIN
};

const API_PS: Running = Running {
    route: "api/ps",
    list: "/models",
    name: "name",
    state: None,
    window: Some("context_length"),
};

const API_GENERATE: Loader = Loader {
    route: "api/generate",
    body: Some("{}"),
    header: None,
    effect: LoadEffect::RevealsWindow,
};

const LLAMACPP: Provider = Provider {
    name: "llamacpp",
    default_url: Some("http://127.0.0.1:8080/v1"),
    default_fallback: Some("http://127.0.0.1:9931/v1"),
    usual_urls: &["http://127.0.0.1:9931/v1"],
    marks: &[Mark::Owner("llamacpp")],
    names: Names::AnyIfAlone,
    listed_window: &["/meta/n_ctx"],
    props: Some("props?model={model}&autoload=false"),
    // It makes a router load the model, and unlike `props` it also wakes a server that sleeps.
    loader: Some(Loader {
        route: "tokenize",
        body: Some(r#"{"content": ""}"#),
        header: None,
        effect: LoadEffect::RevealsWindow,
    }),
    engine: Some(""),
    start_advice: "start it with `llama-server -m MODEL.gguf`",
    missing_advice: "use a name from `mm models`, or start llama-server with `--alias {model}`",
    window_advice: "start llama-server with a larger --ctx-size",
    ..LLAMA_INSIDE
};

const ENGINE: Provider = Provider {
    name: "builtin",
    supervised: true,
    names: Names::AnyIfAlone,
    props: Some("props"),
    engine: Some(""),
    start_advice: "see `mm engine logs`",
    missing_advice: "get it with `mm models pull {model}`",
    window_advice: "raise engine.memory or a --ctx-size in engine.args, or pick another model with `mm setup`",
    error_advice: &[],
    ..LLAMA_INSIDE
};

const LLAMASWAP: Provider = Provider {
    name: "llamaswap",
    default_url: Some("http://127.0.0.1:8080/v1"),
    marks: &[Mark::Owner("llama-swap")],
    listed_window: &["/context_length"],
    listed_aliases: "/meta/llamaswap/aliases",
    listed_target: Some("/meta/llamaswap/modelID"),
    running: Some(Running {
        route: "running",
        list: "/running",
        name: "model",
        state: Some("ready"),
        window: None,
    }),
    // Any request under /upstream swaps that model in.
    props: Some("upstream/{model}/props"),
    loader: Some(Loader {
        route: "upstream/{model}/health",
        body: None,
        header: None,
        effect: LoadEffect::RevealsWindow,
    }),
    unloads: true,
    engine: Some("upstream/{model}/"),
    start_advice: "start it with `llama-swap --config config.yaml`",
    missing_advice: "add {model} to the models or aliases in llama-swap's config.yaml",
    window_advice: "raise --ctx-size in the model's cmd in llama-swap's config.yaml",
    ..LLAMA_INSIDE
};

const DMR: Provider = Provider {
    name: "dmr",
    default_url: Some("http://localhost:12434/engines/v1"),
    default_fallback: Some("http://host.docker.internal:12434/engines/v1"),
    api_path: "/engines/v1",
    marks: &[Mark::Route("engines/v1/models", "/data")],
    names: Names::Short,
    listed_window: &["/dmr/context_window"],
    running: Some(Running {
        route: "engines/ps",
        list: "",
        name: "model_name",
        state: None,
        window: None,
    }),
    configured: Some("engines/_configure?model={model}"),
    loader: Some(Loader {
        route: "engines/v1/chat/completions",
        body: Some("{}"),
        header: Some(("x-preload-only", "true")),
        effect: LoadEffect::WarmsUp,
    }),
    unloads: true,
    start_advice: "start Docker Model Runner (on Docker Desktop: `docker desktop enable model-runner --tcp 12434`)",
    missing_advice: "get it with `docker model pull {model}`",
    window_advice: "raise it with `docker model configure --context-size N MODEL`",
    ..LLAMA_INSIDE
};

const LLMMAN: Provider = Provider {
    name: "llmman",
    default_url: Some("http://127.0.0.1:17434/v1"),
    host_variable: Some("LLMMAN_HOST"),
    marks: &[
        Mark::Route("api/version", "/version"),
        Mark::Route("props", "/role"),
    ],
    names: Names::Short,
    running: Some(API_PS),
    props: Some("props?model={model}"),
    loader: Some(API_GENERATE),
    unloads: true,
    hosted_models: &["llmman.provider/", "llmman.hybrid/"],
    start_advice: "start it with `llmman serve`",
    missing_advice: "if it exists, it will be pulled at the first request",
    window_advice: "start `llmman serve` with a larger LLMMAN_CONTEXT_LENGTH",
    ..LLAMA_INSIDE
};

const OLLAMA: Provider = Provider {
    name: "ollama",
    default_url: Some("http://127.0.0.1:11434/v1"),
    host_variable: Some("OLLAMA_HOST"),
    scheme_sets_port: true,
    marks: &[Mark::Route("api/version", "/version")],
    running: Some(API_PS),
    show: Some("api/show"),
    loader: Some(Loader {
        effect: LoadEffect::ResetsWindow,
        ..API_GENERATE
    }),
    unloads: true,
    create: Some("api/create"),
    raw_prompts: false,
    // From then on it runs llama-server inside.
    keeps_prompts_since: Some(Release {
        route: "api/version",
        version: [0, 30],
    }),
    hosted_models: &[":cloud", "-cloud"],
    reasoning_off: r#"{"reasoning_effort": "none"}"#,
    reasoning_keys: &["reasoning"],
    // Ollama's own defaults. Under /v1 it would use 1.0 for both.
    sampling: &[("temperature", 0.8), ("top_p", 0.9)],
    start_advice: "start it with `ollama serve`",
    missing_advice: "get it with `ollama pull {model}`",
    window_advice: "start `ollama serve` with a larger OLLAMA_CONTEXT_LENGTH",
    ..PLAIN
};

const LMSTUDIO: Provider = Provider {
    name: "lmstudio",
    default_url: Some("http://127.0.0.1:1234/v1"),
    marks: &[Mark::Owner("organization_owner")],
    running: OPENAI.running,
    library: Some("api/v1/models"),
    // Its own route for loading would exempt the model from the user's idle time and eviction.
    loader: Some(Loader {
        route: "v1/chat/completions",
        body: Some(r#"{"messages": [{"role": "user", "content": "."}], "max_tokens": 1}"#),
        header: None,
        effect: LoadEffect::RevealsWindow,
    }),
    unloads: true,
    reasoning_off: OPENAI.reasoning_off,
    reasoning_on: OPENAI.reasoning_on,
    reasoning_keys: OPENAI.reasoning_keys,
    images_in_results: false,
    more_samplers: true,
    start_advice: "start it with `lms server start`",
    missing_advice: "load it with `lms load {model}`, or get it with `lms get {model}`",
    window_advice: "load it again with `lms load MODEL --context-length N`",
    ..PLAIN
};

const VLLM: Provider = Provider {
    name: "vllm",
    default_url: Some("http://127.0.0.1:8000/v1"),
    marks: &[Mark::Owner("vllm")],
    listed_window: &["/max_model_len"],
    counts_chats: Some("tokenize"),
    scales: true,
    keeps_prompts: true,
    reasoning_off: LLAMA_INSIDE.reasoning_off,
    reasoning_on: LLAMA_INSIDE.reasoning_on,
    reasoning_keys: OPENAI.reasoning_keys,
    more_samplers: true,
    penalty_alias: OPENAI.penalty_alias,
    start_advice: "start it with `vllm serve MODEL`",
    missing_advice: "use a name from `mm models`, or start vLLM with `--served-model-name {model}`",
    window_advice: "start vLLM with a larger --max-model-len",
    error_advice: &[OPENAI.error_advice[1]],
    ..PLAIN
};

const OPENAI: Provider = Provider {
    name: "openai",
    listed_window: &[
        "/meta/n_ctx",
        "/max_model_len",
        "/context_length",
        "/context_window",
    ],
    // LM Studio's. Where it is missing, every listed model counts as loaded.
    running: Some(Running {
        route: "api/v0/models",
        list: "/data",
        name: "id",
        state: Some("loaded"),
        window: Some("loaded_context_length"),
    }),
    scales: true,
    billing: Some("the openai provider may charge for requests"),
    reasoning_off: r#"{"chat_template_kwargs": {"enable_thinking": false}, "reasoning_effort": "none"}"#,
    reasoning_on: LLAMA_INSIDE.reasoning_on,
    reasoning_keys: &["reasoning_content", "reasoning"],
    more_samplers: true,
    penalty_alias: Some("repetition_penalty"),
    error_advice: &[
        LLAMA_INSIDE.error_advice[0],
        (
            "--enable-auto-tool-choice",
            "restart vLLM with --enable-auto-tool-choice and the model's --tool-call-parser",
        ),
    ],
    ..PLAIN
};

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value};

    use super::*;

    #[test]
    fn every_row_is_well_formed() {
        for row in ALL {
            assert_eq!(named(&row.name.to_uppercase()), Some(row));
            let urls = row.default_url.iter().chain(&row.default_fallback);
            for url in urls.chain(row.usual_urls) {
                assert_eq!(row.url(url).unwrap().as_str(), *url);
            }
            let load = row.loader.as_ref().and_then(|loader| loader.body);
            for object in load
                .into_iter()
                .chain([row.reasoning_off, row.reasoning_on])
            {
                serde_json::from_str::<Map<String, Value>>(object).unwrap();
            }
        }
        assert_eq!(ALL.last(), Some(GENERIC), "it matches every server");
    }

    #[test]
    fn model_names() {
        let check = |row, listed, asked| named(row).unwrap().same_model(listed, asked);
        assert!(check("ollama", "smol:latest", "SMOL"));
        assert!(!check("ollama", "smol:1b", "smol"));
        assert!(!check("ollama", "someone/smol:latest", "smol"));
        assert!(check("dmr", "registry.example/ai/smol:latest", "ai/smol"));
        assert!(check("llmman", "registry.example/ai/smol:latest", "smol"));
        assert!(!check("dmr", "ai/not-smol:latest", "smol"));
    }
}
