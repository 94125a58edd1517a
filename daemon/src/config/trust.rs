//! What `mm trust` accepts.

use std::path::Path;

use super::{McpFile, ProjectFile};
use crate::core::error::{Error, Result};

/// The project's files that need trust, each with the keys that it would put into effect.
pub fn files_to_trust(directory: &Path) -> Result<Vec<(ProjectFile, Vec<String>)>> {
    let mut files = Vec::new();
    if let Some(file) = ProjectFile::find(directory)? {
        let keys = file.guarded_keys()?;
        files.push((file, keys));
    }
    let with_keys = |file: McpFile| file.keys().map(|keys| (file.0, keys));
    match McpFile::find(directory).and_then(|file| file.map(with_keys).transpose()) {
        Ok(file) => files.extend(file),
        Err(error) if files.is_empty() => return Err(error),
        // Another agent's faulty file must not hold up mm's own. Each session warns of it.
        Err(_) => {}
    }
    if files.is_empty() {
        let directory = directory.display();
        return Err(Error::NotFound(format!(
            "{directory} has no mm.yaml or .mcp.json"
        )));
    }
    Ok(files)
}
