//! The models that `mm setup` offers.

use serde_json::{Map, Value};

use super::machine::Needs;

/// One model. Its sizes serve to choose before a download; afterwards the file's header counts.
#[derive(Debug)]
pub struct Entry {
    pub name: &'static str,
    pub repository: &'static str,
    pub file: &'static str,
    pub needs: Needs,
    /// Whether it writes too slowly on a CPU to be recommended there.
    pub wants_gpu: bool,
    /// For a template whose own default reasons too long for an agent.
    pub reasoning_effort: Option<&'static str>,
    reasoning: Sampling,
    direct: Sampling,
}

type Sampling = &'static [(&'static str, f64)];

const QWEN_PRECISE: Sampling = &[
    ("temperature", 0.6),
    ("top_p", 0.95),
    ("top_k", 20.0),
    ("min_p", 0.0),
];
const QWEN_REASONING: Sampling = &[
    ("temperature", 1.0),
    ("top_p", 0.95),
    ("top_k", 20.0),
    ("min_p", 0.0),
];
const QWEN_DIRECT: Sampling = &[
    ("temperature", 0.7),
    ("top_p", 0.8),
    ("top_k", 20.0),
    ("min_p", 0.0),
    ("presence_penalty", 1.5),
];
const SMOL: Sampling = &[("temperature", 0.6), ("top_p", 0.95)];

/// The most capable first.
pub const ALL: &[Entry] = &[
    Entry {
        name: "qwen3.8-27b",
        repository: "unsloth/Qwen3.8-27B-GGUF",
        file: "Qwen3.8-27B-UD-Q4_K_M.gguf",
        needs: Needs {
            weights: 16_500_000_000,
            per_token: 68 << 10,
            per_state: 150 << 20,
            trained_window: 262_144,
        },
        wants_gpu: true,
        reasoning_effort: Some("medium"),
        reasoning: QWEN_REASONING,
        direct: QWEN_DIRECT,
    },
    Entry {
        name: "qwen3.6-35b-a3b",
        repository: "unsloth/Qwen3.6-35B-A3B-MTP-GGUF",
        file: "Qwen3.6-35B-A3B-UD-Q4_K_M.gguf",
        needs: Needs {
            weights: 22_700_000_000,
            per_token: 22 << 10,
            per_state: 63 << 20,
            trained_window: 262_144,
        },
        wants_gpu: false,
        reasoning_effort: None,
        reasoning: QWEN_REASONING,
        direct: QWEN_DIRECT,
    },
    Entry {
        name: "qwen3.5-9b",
        repository: "unsloth/Qwen3.5-9B-GGUF",
        file: "Qwen3.5-9B-Q4_K_M.gguf",
        needs: Needs {
            weights: 5_700_000_000,
            per_token: 32 << 10,
            per_state: 51 << 20,
            trained_window: 262_144,
        },
        wants_gpu: true,
        reasoning_effort: None,
        reasoning: QWEN_PRECISE,
        direct: QWEN_DIRECT,
    },
    Entry {
        name: "qwen3.5-4b",
        repository: "unsloth/Qwen3.5-4B-GGUF",
        file: "Qwen3.5-4B-Q4_K_M.gguf",
        needs: Needs {
            weights: 2_700_000_000,
            per_token: 32 << 10,
            per_state: 51 << 20,
            trained_window: 262_144,
        },
        wants_gpu: false,
        reasoning_effort: None,
        reasoning: QWEN_PRECISE,
        direct: QWEN_DIRECT,
    },
    Entry {
        name: "smollm3-3b",
        repository: "ggml-org/SmolLM3-3B-GGUF",
        file: "SmolLM3-Q4_K_M.gguf",
        needs: Needs {
            weights: 1_915_305_312,
            per_token: 72 << 10,
            per_state: 0,
            trained_window: 65_536,
        },
        wants_gpu: false,
        reasoning_effort: None,
        reasoning: SMOL,
        direct: SMOL,
    },
];

pub fn by_name(name: &str) -> Option<&'static Entry> {
    ALL.iter().find(|it| it.name.eq_ignore_ascii_case(name))
}

/// The entry whose weights a file holds, in any quantisation and from any publisher.
pub fn by_file_name(file: &str) -> Option<&'static Entry> {
    let file = file.to_ascii_lowercase();
    let is_its = |entry: &&Entry| {
        let rest = file.split_once(entry.name).map(|(_, rest)| rest);
        file.eq_ignore_ascii_case(entry.file) || rest.is_some_and(|it| it.starts_with(['-', '.']))
    };
    ALL.iter().find(is_its)
}

impl Entry {
    /// What its makers advise, as fields of a request.
    pub fn sampling(&self, think: bool) -> Map<String, Value> {
        let row = if think { self.reasoning } else { self.direct };
        let field = |&(key, value): &(&str, f64)| match key {
            "top_k" => (key.to_owned(), Value::from(value as u64)),
            _ => (key.to_owned(), Value::from(value)),
        };
        row.iter().map(field).collect()
    }
}
