//! The selectors that an editor draws for a session: mode, model and reasoning.

use agent_client_protocol::v1::schema::{
    SessionConfigOption, SessionConfigOptionCategory as Category, SessionConfigSelectOption,
    SetSessionConfigOptionRequest,
};
use anyhow::Result;
use clap::ValueEnum;
use mm_proto::v1::{ModelChoice, Overrides, Session};

use crate::{
    args::{ModeArg, Options, Think},
    exit::UsageError,
    session::open::overrides_for,
};

/// The value that leaves reasoning to the settings.
const AS_CONFIGURED: &str = "default";

#[derive(Default)]
pub struct Selectors {
    pub models: Vec<ModelChoice>,
    /// The session's server, once its log has named one.
    pub base_url: Option<String>,
}

/// What the user has selected.
pub enum Selection {
    Mode(ModeArg),
    Think(Option<Think>),
    Model(Overrides),
    /// The model that the session has.
    Unchanged,
}

impl Selectors {
    pub fn describe(&self, session: &Session, options: &Options) -> Vec<SessionConfigOption> {
        let modes = ModeArg::value_variants().iter().map(|mode| {
            SessionConfigSelectOption::new(mode.name(), mode.name()).description(about(*mode))
        });
        let mode = options.mode.unwrap_or(ModeArg::Ask).name();

        let model = self.current(session);
        let models = self.models.iter().map(|it| {
            let place = format!("{} at {}", it.provider, it.base_url);
            SessionConfigSelectOption::new(self.id(it), self.id(it)).description(place)
        });
        let mut models = Vec::from_iter(models);
        if !models.iter().any(|it| *it.value.0 == *model) {
            models.insert(0, SessionConfigSelectOption::new(model.clone(), &model));
        }

        let levels = Think::value_variants().iter().copied().map(Some);
        let levels = [None].into_iter().chain(levels).map(think_id);
        let levels = levels.map(|id| SessionConfigSelectOption::new(id.clone(), id));
        let think = think_id(options.think);
        vec![
            SessionConfigOption::select("mode", "Mode", mode, Vec::from_iter(modes))
                .category(Category::Mode),
            SessionConfigOption::select("model", "Model", model, models).category(Category::Model),
            SessionConfigOption::select("think", "Reasoning", think, Vec::from_iter(levels))
                .category(Category::ThoughtLevel),
        ]
    }

    pub fn read(
        &self,
        request: &SetSessionConfigOptionRequest,
        session: &Session,
    ) -> Result<Selection> {
        let value = request.value.as_value_id().map_or("", |id| &id.0);
        let option = &*request.config_id.0;
        let selection = match option {
            "mode" => ModeArg::from_str(value, true).ok().map(Selection::Mode),
            "think" if value == AS_CONFIGURED => Some(Selection::Think(None)),
            "think" => (Think::from_str(value, true).ok()).map(|it| Selection::Think(Some(it))),
            "model" if value == self.current(session) => Some(Selection::Unchanged),
            "model" => {
                let listed = self.models.iter().find(|it| self.id(it) == value);
                listed.map(|it| Selection::Model(overrides_for(it)))
            }
            _ => return Err(UsageError(format!("there is no option {option:?}")).into()),
        };
        selection.ok_or_else(|| UsageError(format!("{value:?} is no value of {option}")).into())
    }

    fn current(&self, session: &Session) -> String {
        let is_current = |it: &&ModelChoice| {
            // Ollama lists a model with the tag that settings may leave out.
            let is_named =
                [&*it.model, it.model.trim_end_matches(":latest")].contains(&&*session.model);
            is_named && self.base_url.iter().all(|url| *url == it.base_url)
        };
        let listed = self.models.iter().filter(is_current);
        match listed.min_by_key(|it| it.profile != session.profile) {
            Some(choice) => self.id(choice),
            None if session.model.is_empty() => AS_CONFIGURED.into(),
            None => session.model.clone(),
        }
    }

    /// The model's name, and whatever else tells it from the others.
    fn id(&self, choice: &ModelChoice) -> String {
        let is_twin = |it: &ModelChoice| it.model == choice.model && it.base_url != choice.base_url;
        match &*choice.profile {
            "" if self.models.iter().any(is_twin) => {
                format!("{} at {}", choice.model, choice.base_url)
            }
            "" => choice.model.clone(),
            profile => format!("{profile}: {}", choice.model),
        }
    }
}

pub fn about(mode: ModeArg) -> String {
    format!("Runs without asking: {}", mode.help())
}

fn think_id(think: Option<Think>) -> String {
    let value = think.and_then(|it| it.to_possible_value());
    value.map_or(AS_CONFIGURED.into(), |it| it.get_name().into())
}
