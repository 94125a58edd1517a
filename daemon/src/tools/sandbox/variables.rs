//! Which of the client's variables a sandboxed command gets.

use std::collections::BTreeMap;

use url::Url;

use super::packages;
use crate::tools::Scope;

/// Whole words of a name.
const WORDS: [&str; 15] = [
    "AUTH",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "CREDENTIAL",
    "CREDENTIALS",
    "CREDS",
    "DSN",
    "JWT",
    "KEY",
    "KEYS",
    "PASS",
    "PAT",
    "PW",
    "WEBHOOK",
];
/// Ends of a word, as in `PGPASSWORD`.
const ENDINGS: [&str; 11] = [
    "ACCESSKEY",
    "APIKEY",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "PRIVATEKEY",
    "SECRET",
    "SECRETKEY",
    "SECRETS",
    "SSHPASS",
    "TOKEN",
];
/// Last words of a name that says where a secret is.
const PLACES: [&str; 4] = ["DIR", "FILE", "PATH", "SOCK"];
/// How well-known tokens begin.
const PREFIXES: [&str; 12] = [
    "AIza",
    "AKIA",
    "eyJ",
    "gho_",
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "hf_",
    "sk-",
    "sk_live_",
    "xox",
];
/// Parts of a value, in lower case.
const MARKS: [&str; 7] = [
    "authorization:",
    "accountkey=",
    "api_key=",
    "password=",
    "private key-----",
    "secret=",
    "token=",
];

/// All but the secrets that the settings do not pass.
pub fn passed(scope: &Scope, overrides: &[(&str, &str)]) -> BTreeMap<String, String> {
    let pass = |(name, value): (&str, &str)| {
        let is_secret = names_secret(&name.to_ascii_uppercase()) || holds_secret(value);
        let is_passed = !is_secret || scope.sandbox.env.iter().any(|it| it == name);
        // Git fails if one of its numbered settings is missing.
        let blank = name.starts_with("GIT_CONFIG_VALUE_").then_some("");
        let passed = is_passed.then_some(value).or(blank).map(String::from);
        // Without its mirror, a tool would take packages of the same names from the public one.
        let mirror = || without_login(value).filter(|_| packages::names_mirror(name));
        Some((name.into(), passed.or_else(mirror)?))
    };
    let all = scope.environment.iter().chain(overrides.iter().copied());
    all.filter_map(pass).collect()
}

/// The `KEY=VALUE` lines of npm's settings that hold no secret. One that names a variable holds none.
pub fn without_secrets(settings: &str) -> String {
    let keep = |line: &str| {
        let (key, value) = line.trim_start_matches('\u{feff}').split_once('=')?;
        let (key, value) = (key.trim(), value.trim());
        let is_login = key.starts_with(['_', '/']) || names_secret(&key.to_ascii_uppercase());
        let variable = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
        let value = match variable {
            _ if key.starts_with(['#', ';']) => return None,
            Some(name) if !name.contains('}') => value.into(),
            _ if is_login => return None,
            _ if holds_secret(value) => without_login(value.trim_matches(['"', '\'']))?,
            _ => value.to_owned(),
        };
        Some(format!("{key}={value}\n"))
    };
    settings.lines().filter_map(keep).collect()
}

/// For a URL whose only secret is its login.
fn without_login(value: &str) -> Option<String> {
    let mut url = Url::parse(value).ok().filter(Url::has_authority)?;
    url.set_username("").and(url.set_password(None)).ok()?;
    Some(String::from(url)).filter(|bare| !holds_secret(bare) && !value.contains(' '))
}

/// Gives git a setting, after those that the variables already hold.
pub fn configure_git(variables: &mut BTreeMap<String, String>, key: &str, value: String) {
    let count = variables.get("GIT_CONFIG_COUNT");
    let index: u64 = count.and_then(|count| count.parse().ok()).unwrap_or(0);
    let count = index.saturating_add(1).to_string();
    variables.insert("GIT_CONFIG_COUNT".into(), count);
    variables.insert(format!("GIT_CONFIG_KEY_{index}"), key.into());
    variables.insert(format!("GIT_CONFIG_VALUE_{index}"), value);
}

fn names_secret(name: &str) -> bool {
    let words = Vec::from_iter(name.split(|c: char| !c.is_ascii_alphabetic()));
    let is_telling = |word: &&str| {
        WORDS.contains(word)
            || ENDINGS.iter().any(|ending| word.ends_with(ending))
            || *word == "PWD" && words.len() > 1
    };
    let is_place = words.last().is_some_and(|last| PLACES.contains(last));
    words.iter().any(is_telling) && !is_place && !name.starts_with("GIT_CONFIG_KEY_")
}

fn holds_secret(value: &str) -> bool {
    let is_token = value.len() >= 20
        && !value.contains([' ', '/'])
        && PREFIXES.iter().any(|prefix| value.starts_with(prefix));
    // A long name without a password is a token.
    let has_login = value.split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        let login = authority.rsplit_once('@').map(|(login, _)| login);
        login.is_some_and(|login| login.contains(':') || login.len() >= 20)
    });
    let value = value.to_ascii_lowercase();
    is_token || has_login || MARKS.iter().any(|mark| value.contains(mark))
}
