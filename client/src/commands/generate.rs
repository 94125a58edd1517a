//! `mm generate`: man pages, completions and notices, for packages.

use std::fs;

use anyhow::{Context, Result};

use crate::{
    args::{self, Generate},
    output,
};

pub fn run(what: Generate) -> Result<()> {
    match what {
        Generate::Man { directory } => fs::create_dir_all(&directory)
            .and_then(|()| clap_mangen::generate_to(args::definition(), &directory))
            .with_context(|| format!("cannot write man pages to {}", directory.display())),
        Generate::Completions { shell } => {
            // The generator panics if its writer fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::definition(), "mm", &mut script);
            output::exact(String::from_utf8(script)?)
        }
        Generate::Notices => output::exact(two_face::acknowledgement::listing().to_md()),
    }
}
