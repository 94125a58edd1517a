//! The flags that the prompt, `ask` and `acp` share.

use clap::{ValueEnum, builder::NonEmptyStringValueParser};
use mm_proto::v1::{Mode, Overrides, ReasoningLevel, SessionPurpose};

/// Which session to open, and how its turns run.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Use this session, created if it is new
    #[arg(short, long, global = true, value_name = "NAME")]
    pub session: Option<String>,

    /// Use the latest session of this directory
    #[arg(
        short = 'c',
        long = "continue",
        global = true,
        conflicts_with = "session"
    )]
    pub latest: bool,

    /// Use this profile of the configuration
    #[arg(short, long, global = true, value_name = "NAME")]
    pub profile: Option<String>,

    /// The kind of server: builtin, dmr, llamacpp, llmman, ollama, llamaswap, lmstudio, vllm or openai
    #[arg(long, global = true, value_name = "NAME")]
    pub provider: Option<String>,

    /// The model, as the server names it
    #[arg(long, global = true, value_name = "NAME")]
    pub model: Option<String>,

    /// The server's address, such as http://localhost:8080/v1
    #[arg(long, global = true, value_name = "URL")]
    pub base_url: Option<String>,

    /// What runs without asking
    #[arg(long, global = true, ignore_case = true)]
    pub mode: Option<ModeArg>,

    /// Turn the model's reasoning on or off, or set its level
    #[arg(long, global = true, ignore_case = true, value_name = "WHEN")]
    pub think: Option<Think>,

    /// Run calls that match this rule without asking; may be repeated
    #[arg(long, global = true, value_name = "RULE")]
    pub allow: Vec<String>,

    /// Run no tools
    #[arg(long, global = true)]
    pub no_tools: bool,

    /// Count the work as done only when this shell command passes
    #[arg(long, global = true, value_name = "COMMAND", value_parser = NonEmptyStringValueParser::new())]
    pub until: Option<String>,

    /// How many attempts --until gets [default: 3]
    #[arg(long, global = true, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub attempts: Option<u32>,

    /// The text of the JSON Schema that answers must be valid for.
    #[arg(skip)]
    pub schema: Option<String>,

    #[arg(skip)]
    pub purpose: SessionPurpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ModeArg {
    /// Reading and searching inside the project
    Ask,
    /// Also edits inside the project, and commands in a sandbox
    Auto,
    /// Everything
    Full,
    /// Reading only; nothing may change, and the model answers with a plan
    Plan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Think {
    On,
    Off,
    Low,
    Medium,
    High,
}

impl Options {
    pub fn overrides(&self) -> Overrides {
        let mode = self.mode.map(Mode::from).unwrap_or_default();
        Overrides {
            profile: self.profile.clone().unwrap_or_default(),
            provider: self.provider.clone().unwrap_or_default(),
            model: self.model.clone().unwrap_or_default(),
            base_url: self.base_url.clone().unwrap_or_default(),
            mode: mode.into(),
        }
    }

    /// Replaces the flags that choose the server and the model.
    pub fn set_model(&mut self, model: Overrides) {
        let flag = |value: String| Some(value).filter(|value| !value.is_empty());
        self.profile = flag(model.profile);
        self.provider = flag(model.provider);
        self.model = flag(model.model);
        self.base_url = flag(model.base_url);
    }

    /// `None` leaves it to the settings.
    pub fn no_reasoning(&self) -> Option<bool> {
        self.think.map(|think| think == Think::Off)
    }

    pub fn reasoning_level(&self) -> ReasoningLevel {
        match self.think {
            Some(Think::Low) => ReasoningLevel::Low,
            Some(Think::Medium) => ReasoningLevel::Medium,
            Some(Think::High) => ReasoningLevel::High,
            Some(Think::On | Think::Off) | None => ReasoningLevel::Unspecified,
        }
    }
}

impl Think {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl ModeArg {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// What runs without asking.
    pub fn help(self) -> String {
        let value = self.to_possible_value().unwrap_or_default();
        value
            .get_help()
            .map(ToString::to_string)
            .unwrap_or_default()
    }
}

impl From<ModeArg> for Mode {
    fn from(mode: ModeArg) -> Self {
        match mode {
            ModeArg::Ask => Self::Ask,
            ModeArg::Auto => Self::Auto,
            ModeArg::Full => Self::Full,
            ModeArg::Plan => Self::Plan,
        }
    }
}

impl From<Mode> for ModeArg {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Ask | Mode::Unspecified => Self::Ask,
            Mode::Auto => Self::Auto,
            Mode::Full => Self::Full,
            Mode::Plan => Self::Plan,
        }
    }
}
