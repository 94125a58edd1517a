//! The command line that suits a model, a build and this machine, and why it may have failed.

use std::{
    ops::Range,
    os::unix::{fs::MetadataExt, process::ExitStatusExt},
    path::Path,
    process::ExitStatus,
};

use mm_proto::paths::Paths;
use rustix::process::Signal;
use serde_json::{Map, Value, json};
use sha1::{Digest, Sha1};

use crate::{
    config::Settings,
    core::error::Result,
    models::engine::{
        build::{Build, find_build},
        machine::Machine,
        model_files::{ModelFile, find_model},
        tuned::Tuning,
    },
};

/// Sessions are saved to disk, so the server's own cache of prompts serves only the gateway.
const MOST_CACHE_RAM_MIB: u64 = 2048;
/// What buffers may take beside half of the spare memory, out of the engine's overhead.
const USUAL_BUFFERS: u64 = 256 << 20;

#[derive(Clone)]
pub struct Launch {
    pub model: ModelFile,
    pub build: Build,
    pub window: u32,
    /// All but those that say where the server listens and saves.
    pub args: Vec<String>,
    /// The place in `args` of those that tuning found.
    tuned_args: Range<usize>,
    pub tuning: Tuning,
    pub is_on_trial: bool,
    /// Differs between any two launches that one tuning does not hold for.
    pub identity: String,
    /// The bytes that tuning may add in buffers.
    pub room_for_buffers: u64,
    /// Differs between any two launches that cannot use each other's saved caches.
    pub cache_key: String,
}

impl Launch {
    pub async fn plan(name: &str, settings: &Settings, paths: &Paths) -> Result<Self> {
        let (model, build) = tokio::join!(find_model(name, settings), find_build(settings, paths));
        let (model, build) = (model?, build?);
        let machine = Machine::detect(settings, &build.report.gpus).await;
        let fit = machine.fit(&model.name, &model.needs())?;
        let valued = [
            ("--model", model.path.display().to_string()),
            ("--alias", model.name.clone()),
            ("--ctx-size", fit.window.to_string()),
            // With one slot, mmd knows when a session is about to lose it.
            ("--parallel", "1".into()),
            (
                "--cache-ram",
                (fit.spare >> 20).min(MOST_CACHE_RAM_MIB).to_string(),
            ),
        ];
        let no_pages = ["--no-ui", "--no-webui"]
            .into_iter()
            .find(|flag| build.has_flag(flag));
        // A server sees that a request was dropped only between batches. It computes this many
        // tokens at a time anyway, and only GPUs gain from taking in more.
        let batch = build
            .report
            .gpus
            .is_empty()
            .then(|| ("--batch-size", "512".into()));
        let own = valued
            .into_iter()
            .chain(batch)
            .flat_map(|(flag, value)| [flag.into(), value]);
        let own = own.chain(no_pages.into_iter().chain(["--jinja"]).map(String::from));
        let own = Vec::from_iter(own);

        // An argument may name a file that changes what the model computes, as `--lora` does.
        let named = settings
            .engine
            .args
            .iter()
            .map(Path::new)
            .filter(|it| it.is_absolute());
        let mut identity =
            Sha1::new_with_prefix(json!([build.report.version, settings.engine.args]).to_string());
        for path in [&*model.path, &*build.program].into_iter().chain(named) {
            let file = tokio::fs::metadata(path)
                .await
                .ok()
                .filter(|it| it.is_file());
            let state = file.map(|it| (it.len(), it.mtime(), it.mtime_nsec()));
            identity.update(json!([path.to_string_lossy(), state]).to_string());
        }
        let mut cache_key = format!("{:.16x}", identity.finalize());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let gpus = Vec::from_iter(build.report.gpus.iter().map(|gpu| &gpu.name));
        let identity = json!([cache_key, fit.window, cores, gpus]).to_string();
        let tuning = Tuning::of(paths, &model.path, &identity).await;
        let tuned = tuning.args();
        // Plain attention lays its cache out otherwise.
        if tuned.iter().any(|arg| arg == "--flash-attn") {
            cache_key += "-plain";
        }
        Ok(Self {
            // Of a flag that is given twice, llama-server takes the later.
            args: [&own, tuned, &settings.engine.args].concat(),
            tuned_args: own.len()..own.len() + tuned.len(),
            tuning,
            is_on_trial: false,
            identity,
            // On a GPU, llama-server moves layers out until its buffers fit.
            room_for_buffers: if fit.on_gpu {
                u64::MAX
            } else {
                fit.spare / 2 + USUAL_BUFFERS
            },
            cache_key,
            window: fit.window,
            model,
            build,
        })
    }

    /// The same launch with other tuned flags, which no session is ever given.
    pub fn on_trial(&self, flags: &[String]) -> Self {
        let mut trial = self.clone();
        trial
            .args
            .splice(self.tuned_args.clone(), flags.iter().cloned());
        trial.is_on_trial = true;
        trial
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.args == other.args
            && self.cache_key == other.cache_key
            && self.is_on_trial == other.is_on_trial
    }

    /// What the catalogue advises for the model, as fields of a request.
    pub fn sampling(&self, think: bool) -> Map<String, Value> {
        let Some(entry) = self.model.entry else {
            return Map::new();
        };
        let mut sampling = entry.sampling(think);
        if let Some(effort) = entry.reasoning_effort {
            sampling.insert(
                "chat_template_kwargs".into(),
                json!({"reasoning_effort": effort}),
            );
        }
        sampling
    }

    /// About how large a saved cache of so many tokens is.
    pub fn cache_bytes(&self, tokens: u64) -> u64 {
        let header = &self.model.header;
        header
            .cache_bytes_per_token
            .saturating_mul(tokens)
            .saturating_add(header.state_bytes)
    }

    /// One line that names the fix. `log` is the end of what the server wrote.
    pub fn explain_exit(&self, status: ExitStatus, log: &str) -> String {
        let (name, program, fix) = (
            &self.model.name,
            self.build.program.display(),
            self.build.fix(),
        );
        let log = log.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| log.contains(phrase));
        let got = |signal: Signal| status.signal() == Some(signal.as_raw());
        if says(&[
            "unknown model architecture",
            "unknown pre-tokenizer",
            "invalid ggml type",
        ]) {
            format!("{program} is too old for {name}: {fix}")
        } else if got(Signal::ILL) {
            format!("{program} uses instructions that this CPU lacks: {fix}")
        } else if says(&["failed to allocate", "out of memory", "bad_alloc"]) {
            format!(
                "{name} ran out of memory: lower engine.memory, or run `mm setup` to pick a smaller model"
            )
        } else if got(Signal::KILL) {
            "the engine was killed, most likely for lack of memory: close other programs, or lower engine.memory".into()
        } else if says(&["invalid argument:", "error while handling argument"]) {
            format!(
                "{program} refuses its arguments: see `mm engine logs`, and correct engine.args"
            )
        } else if says(&["error loading model"]) {
            format!(
                "{program} cannot load {name}: see `mm engine logs`, or run `mm setup` to pick another model"
            )
        } else {
            format!("the engine ended ({status}): see `mm engine logs`")
        }
    }
}
