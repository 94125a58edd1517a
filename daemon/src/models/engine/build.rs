//! Which llama-server to run.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use mm_proto::paths::Paths;
use tokio::process::Command;

use super::{model_files::off_runtime, release, report::Report};
use crate::{
    config::{Environment, Settings},
    core::error::{Error, Result},
    files::atomic,
};

/// The oldest release that mm is tested with.
const OLDEST: u32 = 9222;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Setting,
    Path,
    Download,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Build {
    pub program: PathBuf,
    pub origin: Origin,
    /// Its version, flags, GPUs and vector code.
    pub report: Report,
}

/// `engine.command`, else a good one on the `PATH`, else the download, else a flawed one on the `PATH`.
pub async fn find_build(settings: &Settings, paths: &Paths) -> Result<Build> {
    let environment = settings.tool_environment();
    let (command, project) = (settings.engine.command.clone(), settings.project.clone());
    let (search_in, download) = (environment.clone(), release::directory(paths));
    let search = move || candidates(command.as_deref(), &search_in, project, &download);

    let mut flawed = None;
    let mut problem = "there is no llama-server on this machine".to_owned();
    for (origin, program) in off_runtime(search).await? {
        match Build::examine(program, origin, &environment, paths).await {
            Ok(build) if origin != Origin::Path || build.flaw().is_none() => return Ok(build),
            Ok(build) => _ = flawed.get_or_insert(build),
            Err(error) if origin == Origin::Setting => return Err(wrong_setting(error)),
            Err(error) => problem = error.to_string(),
        }
    }
    flawed.ok_or_else(|| Error::Blocked(format!("{problem}: run `mm setup`")))
}

fn candidates(
    command: Option<&str>,
    environment: &Environment,
    project: Option<PathBuf>,
    download: &Path,
) -> Result<Vec<(Origin, PathBuf)>> {
    let project = project.unwrap_or_else(|| "/dev/null".into());
    let on_path = |name| environment.program(name, &project);
    let Some(command) = command else {
        let on_path = ["llama-server", "llama"].into_iter().filter_map(on_path);
        let download = Some(download.join("llama-server")).filter(|it| it.exists());
        let download = download.map(|program| (Origin::Download, program));
        return Ok(on_path
            .map(|it| (Origin::Path, it))
            .chain(download)
            .collect());
    };
    // The setting is the user's, so it must not lead into whichever project is open.
    let program = match command.contains('/') {
        true => Some(environment.absolute(command, Path::new(""))).filter(|it| it.is_absolute()),
        false => on_path(command),
    };
    let missing = || wrong_setting(format!("{command} is neither on the PATH nor a full path"));
    Ok(vec![(Origin::Setting, program.ok_or_else(missing)?)])
}

fn wrong_setting(problem: impl std::fmt::Display) -> Error {
    let fix = "correct engine.command, or remove it and run `mm setup`";
    Error::Blocked(format!("{problem}: {fix}"))
}

impl Build {
    /// Starts the program only if it, or the GPUs that it may see, could have changed since last time.
    async fn examine(
        program: PathBuf,
        origin: Origin,
        environment: &Environment,
        paths: &Paths,
    ) -> Result<Self> {
        let failed = |problem| Error::Blocked(format!("{} {problem}", program.display()));
        let metadata = tokio::fs::metadata(&program).await;
        let metadata = metadata.map_err(|error| failed(format!("does not run ({error})")))?;
        let (stamp, file) = (stamp(&metadata, environment), reports_file(paths));
        let saved = tokio::fs::read(&file).await.unwrap_or_default();
        let mut reports: BTreeMap<PathBuf, (String, Report)> =
            serde_json::from_slice(&saved).unwrap_or_default();

        let report = match reports.remove(&program) {
            Some((then, report)) if then == stamp => report,
            _ => {
                let report = Report::ask(|| command(&program, environment)).await;
                let report = report.map_err(failed)?;
                reports.insert(program.clone(), (stamp, report.clone()));
                let json = serde_json::to_vec(&reports).unwrap_or_default();
                // Without the file, the next start only takes longer.
                _ = tokio::task::spawn_blocking(move || atomic::write(&file, &json, 0o077)).await;
                report
            }
        };
        Ok(Self {
            program,
            origin,
            report,
        })
    }

    /// The server's command before any flag, in this environment and no other.
    pub fn command(&self, environment: &Environment) -> Command {
        command(&self.program, environment)
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.report.flags.contains(flag)
    }

    /// One line on what is wrong with a build that still runs, and the fix.
    pub fn flaw(&self) -> Option<String> {
        let is_old = self.report.number().is_some_and(|number| number < OLDEST);
        let flaw = if is_old || !self.has_flag("--fit") {
            "is too old for current models"
        } else if self.report.has_vector_code == Some(false) {
            "was built without vector code, so it writes many times slower than this CPU can"
        } else {
            return None;
        };
        Some(format!("{} {flaw}: {}", self.program.display(), self.fix()))
    }

    /// How to get a better build than this one.
    pub fn fix(&self) -> &'static str {
        match self.origin {
            Origin::Setting => "remove engine.command and run `mm setup` for the official build",
            Origin::Path => "run `mm setup` for the official build",
            Origin::Download => "install a newer llama.cpp and name it in engine.command",
        }
    }
}

pub(super) fn command(program: &Path, environment: &Environment) -> Command {
    // Each of these stands for a flag, and is meant for a server that the user runs.
    let is_flag = |name: &str| name.starts_with("LLAMA_ARG_") || name == "LLAMA_API_KEY";
    let mut command = Command::new(program);
    command.env_clear().current_dir("/");
    command.envs(environment.iter().filter(|(name, _)| !is_flag(name)));
    if program.ends_with("llama") {
        command.arg("serve");
    }
    command
}

fn stamp(program: &fs::Metadata, environment: &Environment) -> String {
    let picks_gpus = |(name, _): &(&str, &str)| name.ends_with("_VISIBLE_DEVICES");
    let gpus = Vec::from_iter(environment.iter().filter(picks_gpus));
    let (size, time) = (program.len(), (program.mtime(), program.mtime_nsec()));
    // A new GPU or driver comes with a restart.
    let boot = sysinfo::System::boot_time().ok();
    format!("{size} {time:?} {boot:?} {gpus:?}")
}

pub(super) fn reports_file(paths: &Paths) -> PathBuf {
    paths.data.join("engine/builds.json")
}
