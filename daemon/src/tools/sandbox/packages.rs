//! Lets package managers work in the sandbox: with caches that are not the user's own, and with the
//! user's mirrors but not the passwords for them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use url::Url;

use crate::{config::Environment, files::path};

/// The variables that move a cache, and its usual place below the home.
const MOVED: [(&str, &str); 5] = [
    ("GOCACHE", ".cache/go-build"),
    ("PIP_CACHE_DIR", ".cache/pip"),
    ("UV_CACHE_DIR", ".cache/uv"),
    ("YARN_CACHE_FOLDER", ".cache/yarn"),
    ("npm_config_cache", ".npm"),
];

/// Looking for a newer release of itself is no reason for a tool to want the network.
const QUIET: [(&str, &str); 2] = [
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("npm_config_update_notifier", "false"),
];

/// The caches that builds read their sources from, which must therefore keep their content and
/// their place.
pub fn source_caches(environment: &Environment) -> Vec<PathBuf> {
    let cargo = placed(environment, "CARGO_HOME", ".cargo").filter(|home| home.is_dir());
    let cargo = cargo
        .iter()
        .flat_map(|it| ["registry", "git"].map(|name| it.join(name)));
    // A mount needs a place, and cargo would make these itself.
    let cargo = cargo.inspect(|cache| _ = fs::create_dir(cache));
    let go = placed(environment, "GOMODCACHE", "go/pkg/mod");
    let caches = cargo.chain(go).filter(|cache| cache.is_dir());
    caches.map(|cache| path::real(&cache)).collect()
}

/// Moves the other caches into `temporary`, but for those that the settings make `writable`.
pub fn move_caches(
    variables: &mut BTreeMap<String, String>,
    temporary: &Path,
    writable: &[PathBuf],
    environment: &Environment,
) {
    for (name, usual) in MOVED {
        let place = placed(environment, name, usual).map(|it| path::real(&it));
        if !place.is_some_and(|place| writable.iter().any(|root| place.starts_with(root))) {
            set(variables, name, temporary.join(usual).display().to_string());
        }
    }
    for (name, value) in QUIET {
        set(variables, name, value.into());
    }
}

/// Replaces a variable in either case, as npm reads both.
pub fn set(variables: &mut BTreeMap<String, String>, name: &str, value: String) {
    variables.retain(|other, _| !other.eq_ignore_ascii_case(name));
    variables.insert(name.into(), value);
}

/// The user's settings for npm, which may hold its tokens too.
pub fn npm_settings(environment: &Environment) -> String {
    let file = placed(environment, "npm_config_userconfig", ".npmrc");
    file.map(|it| path::read_text(&it)).unwrap_or_default()
}

/// Whether a variable of this name tells tools where to fetch from.
pub fn names_mirror(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words = ["INDEX", "MIRROR", "PROXY", "REGISTRY"];
    words.iter().any(|word| name.contains(word))
}

/// The mirrors and proxies in the user's own settings. A project's may be the model's work.
pub fn mirrors(environment: &Environment) -> Vec<Url> {
    let config = placed(environment, "XDG_CONFIG_HOME", ".config");
    let cargo = placed(environment, "CARGO_HOME", ".cargo");
    let files = [
        Some("/etc/pip.conf".into()),
        placed(environment, "PIP_CONFIG_FILE", ".pip/pip.conf"),
        config.as_ref().map(|it| it.join("pip/pip.conf")),
        config.map(|it| it.join("uv/uv.toml")),
        cargo.map(|it| it.join("config.toml")),
    ];
    let variables = environment.iter().filter(|(name, _)| names_mirror(name));
    let texts = (files.iter().flatten().map(|file| path::read_text(file)))
        .chain([npm_settings(environment)])
        .chain(variables.map(|(_, value)| value.into()));
    let text = Vec::from_iter(texts).join("\n");
    let lines = (text.lines()).filter(|line| !line.trim_start().starts_with(['#', ';']));
    let words = lines.flat_map(|line| line.split([' ', '\t', '=', ',', '"', '\'']));
    let urls = words.filter(|word| word.contains("://"));
    urls.filter_map(|word| word.parse().ok()).collect()
}

/// Where a variable, in either case, puts something whose usual place is below the home.
fn placed(environment: &Environment, variable: &str, usual: &str) -> Option<PathBuf> {
    let mut variables = environment.iter();
    let set =
        variables.find(|(name, value)| name.eq_ignore_ascii_case(variable) && !value.is_empty());
    let home = environment.home()?;
    Some(set.map_or_else(
        || home.join(usual),
        |(_, value)| environment.absolute(value, &home),
    ))
}
