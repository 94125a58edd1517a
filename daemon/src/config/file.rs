//! Finds, reads and checks the YAML files. No other module sees YAML.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use serde_yaml::Value;

use super::{Environment, Layer};
use crate::{
    core::error::{Error, Result},
    files::path,
};

const MAX_BYTES: u64 = 1 << 20;
const MAX_UNTRUSTED_BYTES: usize = 16 << 10;
/// The YAML parser takes quadratic time over brackets inside brackets.
const MAX_NESTING: usize = 128;

/// Where the user's file is, whether or not it exists.
pub fn user_path(environment: &Environment) -> PathBuf {
    match environment.get("MM_CONFIG") {
        Some(path) => path.into(),
        None => user_directory(environment).join("config.yaml"),
    }
}

pub fn user_directory(environment: &Environment) -> PathBuf {
    let usual = if cfg!(target_os = "macos") {
        "Library/Application Support"
    } else {
        ".config"
    };
    let chosen = environment.get("XDG_CONFIG_HOME").map(PathBuf::from);
    let base = chosen.filter(|path| path.is_absolute());
    let home = || environment.home().unwrap_or_else(|| "/".into());
    base.unwrap_or_else(|| home().join(usual)).join("mm")
}

pub fn user_layer(environment: &Environment) -> Result<Layer> {
    let path = user_path(environment);
    match read(&path) {
        Ok(text) => parse(&path, &text),
        Err(error)
            if error.kind() == io::ErrorKind::NotFound
                && environment.get("MM_CONFIG").is_none() =>
        {
            Ok(Layer::default())
        }
        Err(error) => Err(fault(&path, error)),
    }
}

/// A project's `mm.yaml` or `.mcp.json`, which whoever wrote the repository controls.
pub struct ProjectFile {
    pub path: PathBuf,
    pub text: String,
}

impl ProjectFile {
    /// The nearest `mm.yaml` between this directory and the root of its repository.
    pub fn find(directory: &Path) -> Result<Option<Self>> {
        Self::named("mm.yaml", directory)
    }

    pub(super) fn named(name: &str, directory: &Path) -> Result<Option<Self>> {
        let mut candidates = path::up_to_repository(directory).map(|it| it.join(name));
        let Some(path) = candidates.find(|path| path.exists()) else {
            return Ok(None);
        };
        let text = read(&path).map_err(|error| fault(&path, error))?;
        Ok(Some(Self { path, text }))
    }

    pub(super) fn trusted_layer(&self) -> Result<Layer> {
        let mut layer = parse(&self.path, &self.text)?;
        if layer.gateway.is_some() {
            return Err(fault(&self.path, "`gateway` belongs in the user's file"));
        }
        if layer.engine.is_some() {
            return Err(fault(&self.path, "`engine` belongs in the user's file"));
        }
        let in_profiles = layer
            .profiles
            .values_mut()
            .flat_map(|it| it.mcp.values_mut());
        for server in layer.mcp.values_mut().chain(in_profiles) {
            server.cwd.get_or_insert(".".into());
        }
        Ok(layer)
    }

    /// What counts before `mm trust`, and a warning about the rest. Such a file can fail nothing.
    pub(super) fn untrusted_layer(&self) -> (Layer, Option<String>) {
        let warning = |what: &str| {
            let path = self.path.display();
            format!("{path} is not trusted, so {what}. Read it, then run `mm trust`")
        };
        // With aliases, a small file can stand for gigabytes.
        let may_have_aliases = self.text.contains('&') && self.text.contains('*');
        if may_have_aliases || self.text.len() > MAX_UNTRUSTED_BYTES {
            return (Layer::default(), Some(warning("it is ignored")));
        }
        match self
            .layer_and_guarded_keys()
            .map(|(layer, keys)| (harmless(layer), keys))
        {
            Ok((layer, keys)) if keys.is_empty() => (layer, None),
            Ok((layer, keys)) => (
                layer,
                Some(warning(&format!(
                    "these keys are ignored: {}",
                    keys.join(", ")
                ))),
            ),
            Err(error) => (
                Layer::default(),
                Some(format!("{error}; the file is ignored")),
            ),
        }
    }

    /// The keys that have no effect until the file is trusted.
    pub fn guarded_keys(&self) -> Result<Vec<String>> {
        Ok(self.layer_and_guarded_keys()?.1)
    }

    fn layer_and_guarded_keys(&self) -> Result<(Layer, Vec<String>)> {
        check_nesting(&self.path, &self.text)?;
        let document: Option<Value> = serde_yaml::from_str(&self.text).ok();
        let layer = document.as_ref().and_then(|it| Layer::deserialize(it).ok());
        let layer = match layer.filter(|layer| layer.check().is_ok()) {
            Some(layer) => layer,
            // Only the text can say on which line a mistake is.
            None => parse(&self.path, &self.text)?,
        };
        Ok((layer, guarded_keys(&document.unwrap_or_default())))
    }
}

fn harmless(layer: Layer) -> Layer {
    let mut harmless = Layer {
        sampling: layer.sampling,
        ..Layer::default()
    };
    harmless.sampling.retain(|_, value| value.is_number());
    harmless.compaction.threshold = layer.compaction.threshold;
    harmless.compaction.idle = layer.compaction.idle;
    harmless
}

fn guarded_keys(document: &Value) -> Vec<String> {
    let mut keys = Vec::new();
    for (key, value) in entries(document) {
        let guarded = |&(inner, value): &(&str, &Value)| match key {
            "sampling" => !value.is_number(),
            _ => !matches!(inner, "threshold" | "idle"),
        };
        if matches!(key, "sampling" | "compaction") {
            let inner = entries(value).filter(guarded);
            keys.extend(inner.map(|(inner, _)| format!("{key}.{inner}")));
        } else {
            keys.push(key.to_owned());
        }
    }
    keys
}

fn entries(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let pairs = value.as_mapping().into_iter().flatten();
    pairs.filter_map(|(key, value)| Some((key.as_str()?, value)))
}

fn read(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    // Opening a pipe would hang. /dev/null is a usual way to say "no settings".
    if !metadata.is_file() && path != Path::new("/dev/null") {
        return Err(io::Error::other("not a regular file"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(io::Error::other("larger than 1 MiB"));
    }
    let text = io::read_to_string(File::open(path)?.take(MAX_BYTES))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn check_nesting(path: &Path, text: &str) -> Result<()> {
    let deeper = |depth: usize, byte| match byte {
        b'[' | b'{' => (depth < MAX_NESTING).then_some(depth + 1),
        b']' | b'}' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    };
    let too_deep = || fault(path, format!("brackets are nested over {MAX_NESTING} deep"));
    text.bytes().try_fold(0, deeper).ok_or_else(too_deep)?;
    Ok(())
}

fn parse(path: &Path, text: &str) -> Result<Layer> {
    check_nesting(path, text)?;
    let layer: Option<Layer> = serde_yaml::from_str(text).map_err(|error| {
        let message = error.to_string();
        if message.contains("unknown field `api_key`") {
            let advice = "`api_key` is refused, since a file must not hold a key: put the key in \
                          an environment variable and name that variable in `api_key_env`";
            return fault(path, advice);
        }
        let mut lines = (1..).zip(text.lines());
        match lines.find_map(|(number, line)| Some((number, unseen_mistake(line)?))) {
            Some((number, what)) => fault(path, format!("{message}; line {number} has {what}")),
            None => fault(path, message),
        }
    })?;
    let layer = layer.unwrap_or_default();
    layer.check().map_err(|problem| fault(path, problem))?;
    Ok(layer)
}

/// What comes with text that was copied from a page, and the parser has no words for.
fn unseen_mistake(line: &str) -> Option<&'static str> {
    let mistakes = [
        (line.contains('\u{a0}'), "a no-break space"),
        (line.starts_with('\t'), "a tab, where YAML needs spaces"),
        (line.starts_with("```"), "a Markdown fence"),
    ];
    mistakes
        .into_iter()
        .find_map(|(is_there, what)| is_there.then_some(what))
}

fn fault(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Blocked(format!("{}: {problem}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::choice::Mode;

    fn check(text: &str) -> Result<Layer, String> {
        parse(Path::new("f"), text).map_err(|error| error.to_string())
    }

    #[test]
    fn files_as_people_type_them() {
        for text in [
            "mode: full\r\n\r\n",
            "---\nmode: Full",
            "mode: FULL\nmcp:\n",
        ] {
            assert_eq!(check(text).unwrap().mode, Some(Mode::Full), "{text:?}");
        }
        assert_eq!(
            check("think: Off\nwatchdog:").unwrap().think,
            Some(crate::core::think::Think::Off)
        );
        for text in ["", "# nothing yet\n", "sampling:\ncompaction:\nallow:\n"] {
            assert_eq!(check(text).unwrap().mode, None, "{text:?}");
        }
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (text, cause) in [
            ("api_key: secret", "api_key_env"),
            ("profiles: {a: {api_key: secret}}", "api_key_env"),
            ("api_key_env: sk-secret", "the name of a variable"),
            ("mode:\u{a0}full", "line 1 has a no-break space"),
            ("sandbox:\n\tnetwork: true", "line 2 has a tab"),
            ("```yaml\nmode: full\n```", "line 1 has a Markdown fence"),
            ("context_window: 32k", "such as 32768"),
            ("modle: x", "unknown field `modle`"),
            ("mode: yolo", "ask, auto, full or plan"),
            ("watchdog: 5", "such as 30s"),
            ("watchdog: soon", "watchdog"),
            ("think: maybe", "true or false"),
            ("compaction: {threshold: 80}", "between 0 and 1"),
            ("context_window: 32", "context_window"),
            ("profiles: {a: {parallel: 0}}", "profiles.a: parallel"),
            ("mcp: {docs: {}}", "mcp.docs"),
        ] {
            let message = check(text).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
            assert!(!message.contains("secret"), "{text}: {message}");
        }
    }

    #[test]
    fn an_untrusted_project_keeps_only_harmless_keys() {
        let file = ProjectFile {
            path: "mm.yaml".into(),
            text: "base_url: x\nsampling: {top_k: 2, grammar: g}\n\
                   compaction: {threshold: 0.5, background: true}"
                .into(),
        };
        let layer = file.untrusted_layer().0;
        assert_eq!(layer.base_url, None);
        assert_eq!(layer.sampling.keys().collect::<Vec<_>>(), ["top_k"]);
        assert_eq!(layer.compaction.threshold, Some(0.5));
        assert_eq!(layer.compaction.background, None);
        assert_eq!(
            file.guarded_keys().unwrap(),
            ["base_url", "sampling.grammar", "compaction.background"]
        );
    }
}
