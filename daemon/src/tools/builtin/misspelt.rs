//! Finds the path that a model meant when it names one that does not exist.

use std::{
    fs::{self, Metadata},
    io,
    path::Path,
};

use anyhow::anyhow;
use strsim::normalized_damerau_levenshtein as likeness;

use crate::{files::path, tools::CallContext};

const MOST_ENTRIES: usize = 20_000;
const LEAST_LIKENESS_OF_NAMES: f64 = 0.7;

/// The error for a missing file names the nearest one.
pub fn metadata(file: &Path, context: &CallContext) -> anyhow::Result<Metadata> {
    fs::metadata(file).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!("{error}{}", hint(file, context)),
        _ => error.into(),
    })
}

/// Goes after a sentence that has no full stop. Empty if no path of the project comes near.
pub fn hint(missing: &Path, context: &CallContext) -> String {
    let name_of = |file: &Path| path::file_name(file).to_lowercase();
    let (name, whole) = (name_of(missing), context.shown(missing));
    let mut walk = path::walk(&context.project, context.secrets().to_vec());
    let entries = walk.hidden(context.private().holds_home).build();
    let scored = entries.take(MOST_ENTRIES).flatten().filter_map(|entry| {
        let (file, other) = (entry.path(), name_of(entry.path()));
        let could_be_near = other.len().abs_diff(name.len()) <= name.len() / 2;
        let by_name = could_be_near.then(|| likeness(&name, &other))?;
        let is_near = by_name >= LEAST_LIKENESS_OF_NAMES && entry.depth() > 0;
        let shown = (is_near && !context.private().covers(file)).then(|| context.shown(file))?;
        Some((by_name + likeness(&whole, &shown), shown))
    });
    let nearest = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)));
    nearest.map_or_else(String::new, |(_, it)| format!(". The nearest path is {it}"))
}
