//! Reads git's configs. Asking git would cost a process for each, and could hang on a planted pipe.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use bstr::{BString, ByteSlice, ByteVec};
use gix_config::{File, file::Metadata};

use crate::files::path::read_regular;

/// By section, the keys that making, cloning and naming oneself in a repository set. None of them
/// names a program or another config.
const HARMLESS: [(&str, &str); 10] = [
    ("branch", "description merge rebase remote"),
    ("commit", "gpgsign"),
    (
        "core",
        "autocrlf bare eol filemode ignorecase logallrefupdates precomposeunicode \
         repositoryformatversion sparsecheckout sparsecheckoutcone symlinks worktree",
    ),
    ("extensions", "objectformat refstorage worktreeconfig"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion"),
    ("pull", "ff rebase"),
    (
        "remote",
        "fetch mirror partialclonefilter promisor tagopt url",
    ),
    ("submodule", "active url"),
    ("user", "email name"),
];

/// Parses each file once, however many repositories share it.
#[derive(Default)]
pub struct Configs(HashMap<PathBuf, Config>);

impl Configs {
    pub fn get(&mut self, file: &Path) -> &Config {
        let entry = self.0.entry(file.into());
        entry.or_insert_with(|| Config::read(file))
    }
}

/// Holds nothing if the file is malformed, in which case git does not run either.
pub struct Config(Option<File>);

impl Config {
    pub fn read(file: &Path) -> Self {
        let content = read_regular(file).unwrap_or_default();
        Self(File::from_bytes_no_includes(&content, Metadata::api(), Default::default()).ok())
    }

    /// Every value of a key, in any subsection.
    pub fn paths(&self, section: &str, key: &str) -> Vec<PathBuf> {
        let named = self.0.iter().filter_map(|it| it.sections_by_name(section));
        let values = named.flatten().flat_map(|section| section.values(key));
        (values.filter(|value| !value.is_empty()))
            .filter_map(|value| Vec::from(value).into_path_buf().ok())
            .collect()
    }

    /// The config without the keys that could run something, or `None` if it has none of them.
    pub fn disarmed(self) -> Option<BString> {
        let Some(mut file) = self.0 else {
            return Some(BString::default());
        };
        let mut was_armed = false;
        for id in Vec::from_iter(file.section_ids()) {
            let mut section = file.section_mut_by_id(id).expect("the id is the file's");
            let name = section.header().name().to_str_lossy().to_lowercase();
            for key in Vec::from_iter(section.value_names()) {
                // `ext::COMMAND` is a URL.
                let names_helper = section.values(&key).iter().any(|it| it.contains_str("::"));
                if names_helper || !is_harmless(&name, &key.to_lowercase()) {
                    while section.remove(&key).is_some() {}
                    was_armed = true;
                }
            }
        }
        was_armed.then(|| file.to_bstring())
    }
}

fn is_harmless(section: &str, key: &str) -> bool {
    let has_key = |keys: &str| keys.split(' ').any(|it| it == key);
    (HARMLESS.iter()).any(|&(name, keys)| name == section && has_key(keys))
}
