//! What a row says about one kind of server.
//!
//! A route is relative to the server's root. In routes and advice, `{model}` is the model's name.

use serde_json::{Map, Value};

use crate::core::think::Effort;

#[derive(Debug)]
pub struct Provider {
    pub name: &'static str,

    // Where it is.
    /// Whether mmd runs it, so that it has no URL and is never found at one.
    pub supervised: bool,
    pub default_url: Option<&'static str>,
    pub default_fallback: Option<&'static str>,
    /// More places where discovery looks.
    pub usual_urls: &'static [&'static str],
    /// The path of the OpenAI API, for a URL written without one.
    pub api_path: &'static str,
    pub host_variable: Option<&'static str>,
    /// Whether `http://host` in that variable means port 80, not the server's usual port.
    pub scheme_sets_port: bool,
    /// A server is of the first kind whose marks all hold.
    pub marks: &'static [Mark],

    // How to learn about a model.
    pub names: Names,
    /// JSON pointers to the served window in an entry of `/models`.
    pub listed_window: &'static [&'static str],
    /// A JSON pointer to its other names there.
    pub listed_aliases: &'static str,
    /// A JSON pointer to the model that it stands for, where an alias has an entry of its own.
    pub listed_target: Option<&'static str>,
    pub running: Option<Running>,
    /// LM Studio's list of models, with what each can do and its instances. It beats `running`.
    pub library: Option<&'static str>,
    /// vLLM's route for counting a chat's tokens, which refuses an image that the model cannot see.
    pub counts_chats: Option<&'static str>,
    /// llama-server's properties. Read only while the model is loaded.
    pub props: Option<&'static str>,
    /// Ollama's description of a model: capabilities and sampling.
    pub show: Option<&'static str>,
    /// Docker Model Runner's settings for a model.
    pub configured: Option<&'static str>,
    pub loader: Option<Loader>,
    /// Whether it loads models on demand, and so also unloads them.
    pub unloads: bool,

    // What else it can do.
    /// Where llama-server's own routes are: `apply-template`, `completion`, `slots` and `infill`.
    pub engine: Option<&'static str>,
    /// Ollama's route for copying a model with other parameters.
    pub create: Option<&'static str>,
    /// Whether `/completions` leaves the prompt as it is, without a template.
    pub raw_prompts: bool,
    /// Whether it schedules any number of requests by itself.
    pub scales: bool,
    /// Whether its cache holds more than the last prompt.
    pub keeps_prompts: bool,
    /// The release from which it does so.
    pub keeps_prompts_since: Option<Release>,
    /// Why any request to it may cost money.
    pub billing: Option<&'static str>,
    /// A model whose name holds one of these may run on a hosted service.
    pub hosted_models: &'static [&'static str],

    // What goes into a request.
    /// Whether to ask for `return_progress`.
    pub progress: bool,
    /// A JSON object to merge into the body.
    pub reasoning_off: &'static str,
    /// Likewise, for a client of the gateway that asks for reasoning.
    pub reasoning_on: &'static str,
    /// Likewise, for a level of reasoning. `{level}` is `low`, `medium` or `high`.
    pub reasoning_level: &'static str,
    /// The key for the most tokens of reasoning, where the server can end it by itself.
    pub budget_key: Option<&'static str>,
    /// The keys under which its releases take earlier reasoning back from such a client.
    pub reasoning_keys: &'static [&'static str],
    /// Whether a `tool` message may hold images. If not, they follow in a `user` message.
    pub images_in_results: bool,
    /// Sent unless the model or the user has a value, where the server would override the model's.
    pub sampling: &'static [(&'static str, f64)],
    /// Whether it takes `top_k`, `min_p` and `repeat_penalty`.
    pub more_samplers: bool,
    /// Another name for `repeat_penalty`, sent beside it.
    pub penalty_alias: Option<&'static str>,

    // What to tell the user.
    pub start_advice: &'static str,
    pub missing_advice: &'static str,
    /// The server setting that raises the window.
    pub window_advice: &'static str,
    /// Words of an error, and the fix.
    pub error_advice: &'static [(&'static str, &'static str)],
}

/// Something by which a server is recognised.
#[derive(Debug)]
pub enum Mark {
    /// `owned_by` of a listed model.
    Owner(&'static str),
    /// This route's reply has something at this JSON pointer.
    Route(&'static str, &'static str),
}

/// Which names stand for a listed model. Letter case and `:latest` never matter.
#[derive(Debug, PartialEq)]
pub enum Names {
    Whole,
    /// The registry and namespace may be left out.
    Short,
    /// A server that was started with one model answers to any name.
    AnyIfAlone,
}

/// A route that lists the loaded models.
#[derive(Debug)]
pub struct Running {
    pub route: &'static str,
    /// A JSON pointer to the list. The other fields are keys of its entries.
    pub list: &'static str,
    pub name: &'static str,
    /// The `state` of a loaded model, where others are listed too.
    pub state: Option<&'static str>,
    pub window: Option<&'static str>,
}

#[derive(Debug)]
pub struct Release {
    /// Its reply has a `version`.
    pub route: &'static str,
    /// The major and minor number.
    pub version: [u32; 2],
}

/// A request that loads a model and generates next to nothing.
#[derive(Debug)]
pub struct Loader {
    pub route: &'static str,
    /// A JSON object to POST, with `model` added. Without one, it is a GET.
    pub body: Option<&'static str>,
    pub header: Option<(&'static str, &'static str)>,
    pub effect: LoadEffect,
}

#[derive(Debug, PartialEq)]
pub enum LoadEffect {
    /// Nothing more is known afterwards.
    WarmsUp,
    RevealsWindow,
    /// It also undoes a window that another program chose, as the next chat request would.
    ResetsWindow,
}

impl PartialEq for Provider {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Provider {
    /// The keys of a request that turn reasoning on or off.
    pub fn reasoning_switch(&self, on: bool) -> Map<String, Value> {
        let switch = if on {
            self.reasoning_on
        } else {
            self.reasoning_off
        };
        serde_json::from_str(switch).unwrap_or_default()
    }

    /// The keys of a request that ask for a level of reasoning.
    pub fn reasoning_at(&self, effort: Effort) -> Map<String, Value> {
        let keys = self.reasoning_level.replace("{level}", effort.name());
        serde_json::from_str(&keys).unwrap_or_default()
    }

    /// Whether asking for `asked` gets the model that the server lists as `listed`.
    pub fn same_model(&self, listed: &str, asked: &str) -> bool {
        let (listed, asked) = (plain(listed), plain(asked));
        listed.strip_suffix(&asked).is_some_and(|before| {
            before.is_empty() || (self.names == Names::Short && before.ends_with('/'))
        })
    }
}

fn plain(model: &str) -> String {
    let model = model.to_lowercase();
    model.strip_suffix(":latest").unwrap_or(&model).to_owned()
}
