//! Writes a provider and a model to the user's file, and keeps every line that is there.

use std::{fs, io, path::PathBuf};

use serde_yaml::{Mapping, Value};

use super::{environment::Environment, file};
use crate::{
    core::error::{Error, Result},
    files::{atomic, path},
};

/// They describe one server together, so none may stay behind for another.
const SERVER_KEYS: [&str; 5] = ["provider", "model", "base_url", "fallback", "api_key_env"];
const BOM: &str = "\u{feff}";

/// The user's file as it was when a long task began.
pub struct UserFile {
    path: PathBuf,
    umask: u32,
    keys: Mapping,
}

impl UserFile {
    pub fn open(environment: &Environment) -> Result<Self> {
        let mut file = Self {
            path: file::user_path(environment),
            umask: environment.umask(),
            keys: Mapping::new(),
        };
        file.keys = file.read()?.1;
        Ok(file)
    }

    /// Returns the keys of an earlier server, which are now comments.
    pub fn set_model(&self, provider: &str, model: &str) -> Result<Vec<&'static str>> {
        let (text, keys) = self.read()?;
        let wanted = [("provider", provider), ("model", model)];
        let wanted = Mapping::from_iter(wanted.map(|(key, value)| (key.into(), value.into())));
        let differs = |key: &&str| keys.get(key) != wanted.get(key);
        let changed = Vec::from_iter(SERVER_KEYS.into_iter().filter(differs));
        if changed.is_empty() {
            return Ok(changed);
        }
        let by_hand = format!("set `provider: {provider}` and `model: {model}` there yourself");
        if (SERVER_KEYS.iter()).any(|key| keys.get(key) != self.keys.get(key)) {
            return Err(self.fault(format!("it got another model meanwhile: {by_hand}")));
        }
        let text = edited(&text, &keys, &changed, &wanted);
        // Dotfile managers make the file a link.
        atomic::write(&path::real(&self.path), text.as_bytes(), self.umask)
            .map_err(|error| self.fault(format!("{error}: {by_hand}")))?;
        let was_set = |key: &&str| keys.contains_key(key);
        Ok(changed.into_iter().filter(was_set).collect())
    }

    fn read(&self) -> Result<(String, Mapping)> {
        let text = match fs::metadata(&self.path) {
            Ok(metadata) if !metadata.is_file() => Err(io::Error::other("not a regular file")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            _ => fs::read_to_string(&self.path),
        };
        let text = text.map_err(|error| self.fault(error))?;
        let keys = parse(&text).map_err(|error| self.fault(error))?;
        Ok((text, keys))
    }

    fn fault(&self, problem: impl std::fmt::Display) -> Error {
        Error::Blocked(format!("cannot change {}: {problem}", self.path.display()))
    }
}

fn parse(text: &str) -> serde_yaml::Result<Mapping> {
    let keys: Option<Mapping> = serde_yaml::from_str(text.trim_start_matches(BOM))?;
    Ok(keys.unwrap_or_default())
}

/// Turns the lines of the `changed` keys into comments, and adds those that are `wanted`.
fn edited(text: &str, keys: &Mapping, changed: &[&str], wanted: &Mapping) -> String {
    let is_changed = |key: &Value| key.as_str().is_some_and(|key| changed.contains(&key));
    let (mut expected, mut added) = (keys.clone(), wanted.clone());
    added.retain(|key, _| is_changed(key));
    expected.retain(|key, _| !is_changed(key));
    expected.extend(added.clone());

    let starts_key = |line: &str| {
        let key = line.split(':').next().unwrap_or_default();
        changed.contains(&key.trim_end().trim_matches(['"', '\'']))
    };
    let in_place = rewritten(text, starts_key, &added);
    match parse(&in_place) {
        Ok(keys) if keys == expected => in_place,
        // Braces and anchors tie lines together, so all of them become comments.
        _ => rewritten(text, |_| true, &expected),
    }
}

fn rewritten(text: &str, retires: impl Fn(&str) -> bool, added: &Mapping) -> String {
    let body = text.trim_start_matches(BOM);
    let mut result = text[..text.len() - body.len()].to_owned();
    let mut retiring = retires("");
    for line in body.split_inclusive('\n') {
        let is_content = !line.trim().is_empty() && !line.trim_start().starts_with('#');
        if is_content && !line.starts_with(' ') {
            retiring = retires(line);
        }
        if is_content && retiring {
            result += "# ";
        }
        result += line;
    }
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    if !body.is_empty() && !body.ends_with('\n') {
        result += newline;
    }
    let added = serde_yaml::to_string(added)
        .ok()
        .filter(|_| !added.is_empty());
    result + &added.unwrap_or_default().replace('\n', newline)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let environment = Environment::from_iter([("MM_CONFIG", file.path().to_str().unwrap())]);
        let user = UserFile::open(&environment).unwrap();
        user.set_model("p", "m").unwrap();
        fs::read_to_string(&file).unwrap()
    }

    #[test]
    fn every_line_stays() {
        for (before, after) in [
            ("", "provider: p\nmodel: m\n"),
            ("provider: p\nmodel: m", "provider: p\nmodel: m"),
            (
                "\u{feff}model: old # mine\r\nmode: full",
                "\u{feff}# model: old # mine\r\nmode: full\r\nprovider: p\r\nmodel: m\r\n",
            ),
            (
                "provider: p\nbase_url:\n  http://a\nprofiles:\n  a:\n    model: x\n",
                "provider: p\n# base_url:\n#   http://a\nprofiles:\n  a:\n    model: x\nmodel: m\n",
            ),
            (
                "# top\n{model: old, mode: full}\n",
                "# top\n# {model: old, mode: full}\nmode: full\nprovider: p\nmodel: m\n",
            ),
        ] {
            assert_eq!(check(before), after);
        }
    }
}
