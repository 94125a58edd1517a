//! Which server the scripted one plays, and how it is set up.

use super::template::Renderer;

/// The model that a server offers unless told otherwise.
pub const MODEL: &str = "test-model";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Dmr,
    LlamaCpp,
    LlamaSwap,
    Llmman,
    LmStudio,
    Ollama,
    OpenAi,
    Vllm,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub dialect: Dialect,
    pub models: Vec<String>,
    /// A chat request loads its model in place of this one.
    pub loaded: Option<String>,
    /// The served window, in tokens.
    pub window: usize,
    /// If false, only an overflow error tells the window.
    pub publishes_window: bool,
    /// How many prompts the cache holds, and how many slots the server claims.
    pub slots: usize,
    /// The bearer key that requests must carry.
    pub key: Option<String>,
    /// Answers 503, as llama-server does while it starts.
    pub loading: bool,
    /// llama-server in router mode.
    pub router: bool,
    /// Whether the template can carry tools.
    pub tools: bool,
    /// Takes the place of the built-in template.
    pub renderer: Option<Renderer>,
    /// Whether the template renders earlier calls.
    pub shows_calls: bool,
    pub vision: bool,
    /// The template keeps reasoning only after the last user message, as Qwen's do.
    pub drops_reasoning: bool,
    /// The cache can only be extended, or go back to a checkpoint.
    pub recurrent: bool,
    /// User messages and call-free assistant messages must alternate, as for Mistral and Gemma.
    pub strict_roles: bool,
    /// The model goes on with an assistant message that ends the request.
    pub continues_answers: bool,
    pub reports_cached_tokens: bool,
}

impl From<Dialect> for Options {
    fn from(dialect: Dialect) -> Self {
        Self {
            dialect,
            models: vec![MODEL.into()],
            loaded: Some(MODEL.into()),
            window: 32_768,
            publishes_window: dialect != Dialect::OpenAi,
            slots: 1,
            key: None,
            loading: false,
            router: false,
            tools: true,
            renderer: None,
            shows_calls: true,
            vision: false,
            drops_reasoning: false,
            recurrent: false,
            strict_roles: false,
            continues_answers: false,
            reports_cached_tokens: dialect != Dialect::Ollama,
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Dialect::LlamaCpp.into()
    }
}

impl Options {
    /// The offered model that a request means by `name`.
    pub(super) fn find(&self, name: &str) -> Option<String> {
        let listed = self.dialect.listed(name);
        let mut models = self.models.iter();
        models.find(|m| self.dialect.listed(m) == listed).cloned()
    }

    pub(super) fn is_loaded(&self, name: &str) -> bool {
        self.loaded.is_some() && self.loaded == self.find(name)
    }
}

impl Dialect {
    pub const ALL: [Self; 8] = [
        Self::Dmr,
        Self::LlamaCpp,
        Self::LlamaSwap,
        Self::Llmman,
        Self::LmStudio,
        Self::Ollama,
        Self::OpenAi,
        Self::Vllm,
    ];

    /// The value for the `provider` setting.
    pub fn provider(self) -> &'static str {
        match self {
            Self::Dmr => "dmr",
            Self::LlamaCpp => "llamacpp",
            Self::LlamaSwap => "llamaswap",
            Self::Llmman => "llmman",
            Self::Ollama => "ollama",
            Self::OpenAi => "openai",
            Self::LmStudio => "lmstudio",
            Self::Vllm => "vllm",
        }
    }

    /// A model's name as this server lists it.
    pub fn listed(self, name: &str) -> String {
        let namespaced = matches!(self, Self::Dmr | Self::Llmman);
        let tagged = namespaced || self == Self::Ollama;
        let namespace = (namespaced && !name.contains('/')).then_some("ai/");
        let tag = (tagged && !name.contains(':')).then_some(":latest");
        [namespace, Some(name), tag].into_iter().flatten().collect()
    }

    pub(super) fn base_path(self) -> &'static str {
        match self {
            Self::Dmr => "/engines/v1",
            _ => "/v1",
        }
    }

    /// Whether llama-server writes the replies, itself or behind a relay.
    pub fn is_llama(self) -> bool {
        !matches!(
            self,
            Self::LmStudio | Self::Ollama | Self::OpenAi | Self::Vllm
        )
    }
}
