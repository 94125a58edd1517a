//! Where secrets are: the usual homes of credentials, and files such as `.env`.

use std::path::{Path, PathBuf};

use crate::{config::Environment, files::path};

/// Relative to the home directory.
const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/stored_tokens",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/BraveSoftware",
    ".config/chromium",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/google-chrome",
    ".config/mozilla",
    ".config/op",
    ".docker",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".ollama/id_ed25519",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".var/app/org.mozilla.firefox",
    ".vault-token",
    "Library/Keychains",
    "snap/chromium",
    "snap/firefox",
];

/// The resolved places of this caller's credentials, whether or not they exist.
pub fn credentials(environment: &Environment) -> Vec<PathBuf> {
    let home = environment.home();
    let config = environment.get("XDG_CONFIG_HOME").map(Path::new);
    let places = CREDENTIALS.iter().flat_map(|name| {
        let moved = config.zip(name.strip_prefix(".config/"));
        let moved = moved.map(|(config, name)| config.join(name));
        home.iter().map(move |home| home.join(name)).chain(moved)
    });
    // Dotfile managers fill such a directory with links.
    let with_links = places.flat_map(|place| {
        let entries = path::entries(&place).into_iter();
        entries.filter(|entry| entry.is_symlink()).chain([place])
    });
    with_links.map(|place| path::real(&place)).collect()
}

/// Whether a file or directory has a secret's name. `.env` also names Python environments.
pub fn is_secret_entry(entry: &Path) -> bool {
    has_secret_name(entry) && !entry.join("pyvenv.cfg").exists()
}

/// Whether a file's name says that it holds a project's secrets: `.env` and its kin.
pub fn has_secret_name(file: &Path) -> bool {
    const NAMES: [&str; 13] = [
        ".dev.vars",
        ".envrc",
        ".flaskenv",
        ".git-credentials",
        ".htpasswd",
        ".netrc",
        ".pgpass",
        ".pypirc",
        ".secrets",
        "id_dsa",
        "id_ecdsa",
        "id_ed25519",
        "id_rsa",
    ];
    const TEMPLATES: [&str; 6] = ["defaults", "dist", "example", "sample", "template", "tmpl"];
    let name = file.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_ascii_lowercase();
    let is_env = name.ends_with(".env")
        || [".env.", ".env-", ".env_"]
            .iter()
            .any(|it| name.starts_with(it));
    let is_template = name
        .split(['.', '-', '_'])
        .any(|word| TEMPLATES.contains(&word));
    NAMES.contains(&&*name) || is_env && !is_template
}
