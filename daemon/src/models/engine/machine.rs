//! How much memory this machine has for a model, and the window that fits in it.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{
    config::Settings,
    core::error::{Error, Result},
};

/// An agent works well from here, so layers leave the GPU before the window gets smaller.
pub const GOOD_WINDOW: u32 = 32_768;
const MIN_WINDOW: u32 = 4096;
/// Recurrent models claim a million tokens, and recall far fewer.
const MAX_WINDOW: u32 = 262_144;
/// A recurrent model's state, and a few of the checkpoints that the server keeps of it.
const STATES: u64 = 4;
/// The program and its buffers for one batch.
const OVERHEAD: u64 = 512 << 20;
/// What llama-server's `--fit` leaves free on each GPU.
const GPU_MARGIN: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub name: String,
    pub memory: u64,
    /// False where its memory is, or may be, a part of main memory.
    pub has_own_memory: bool,
}

/// What a model takes, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub weights: u64,
    pub per_token: u64,
    pub per_state: u64,
    pub trained_window: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    pub window: u32,
    /// Whether the GPUs hold all of the weights.
    pub on_gpu: bool,
    /// The main memory that the engine may still use, such as for its cache of prompts.
    pub spare: u64,
}

#[derive(Clone, Debug)]
pub struct Machine {
    /// Main memory, or the limit of the daemon's cgroup if that is lower.
    pub memory: u64,
    /// The part of it that the engine may take.
    pub allowance: u64,
    pub gpus: Vec<Gpu>,
}

impl Machine {
    /// The GPUs are a build's, since one that it cannot drive is of no use.
    pub async fn detect(settings: &Settings, gpus: &[Gpu]) -> Self {
        let memory = tokio::task::spawn_blocking(main_memory).await;
        Self::new(
            memory.ok().flatten().unwrap_or(0),
            settings.engine.memory,
            gpus.to_vec(),
        )
    }

    pub(super) fn new(memory: u64, allowance: Option<u64>, gpus: Vec<Gpu>) -> Self {
        let for_other_programs = (memory / 4).clamp(1 << 30, 8 << 30);
        Self {
            memory,
            allowance: allowance.unwrap_or(memory.saturating_sub(for_other_programs)),
            gpus,
        }
    }

    /// The largest window that fits. `model` is its name, for the error.
    pub fn fit(&self, model: &str, needs: &Needs) -> Result<Fit> {
        let usable = |gpu: &Gpu| gpu.memory.saturating_sub(GPU_MARGIN);
        let own = self.gpus.iter().filter(|gpu| gpu.has_own_memory);
        let own: u64 = own.map(usable).sum();
        let shared = self.gpus.iter().map(usable).max().unwrap_or(0);
        let graphics = if own > 0 {
            own
        } else {
            shared.min(self.allowance)
        };
        let all = self.allowance.saturating_add(own);

        let Some(largest) = needs.window_in(all) else {
            let size = |bytes| ByteSize(bytes).display().si();
            return Err(Error::Blocked(format!(
                "{model} needs {} of memory and this machine can spare {}: run `mm setup` to pick \
                 a smaller model, or raise engine.memory",
                size(needs.bytes(MIN_WINDOW)),
                size(all),
            )));
        };
        let within_gpu = needs.window_in(graphics);
        let window = match (within_gpu, graphics) {
            (None, 0) => largest,
            _ => largest.min(within_gpu.unwrap_or(0).max(GOOD_WINDOW)),
        };
        let in_main_memory = needs.bytes(window).saturating_sub(own);
        Ok(Fit {
            window,
            on_gpu: within_gpu.is_some(),
            spare: self.allowance.saturating_sub(in_main_memory),
        })
    }
}

impl Needs {
    fn bytes(&self, window: u32) -> u64 {
        (self.weights.saturating_add(OVERHEAD))
            .saturating_add(self.per_state.saturating_mul(STATES))
            .saturating_add(self.per_token.saturating_mul(window.into()))
    }

    fn window_in(&self, memory: u64) -> Option<u32> {
        let longest = self.trained_window.min(MAX_WINDOW);
        let tokens = memory
            .checked_sub(self.bytes(0))?
            .checked_div(self.per_token);
        let tokens = tokens.and_then(|tokens| u32::try_from(tokens / 1024 * 1024).ok());
        let window = tokens.unwrap_or(longest).min(longest);
        (window >= MIN_WINDOW.min(longest)).then_some(window)
    }
}

fn main_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let daemon = sysinfo::Pid::from_u32(std::process::id());
    let only_daemon = ProcessesToUpdate::Some(&[daemon]);
    system.refresh_processes_specifics(only_daemon, false, ProcessRefreshKind::nothing());
    let cgroup = system.process(daemon).and_then(|it| it.cgroup_limits());
    let limit = cgroup.map_or(u64::MAX, |cgroup| cgroup.total_memory);
    Some(system.total_memory().min(limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: Needs = Needs {
        weights: 5 << 30,
        per_token: 64 << 10,
        per_state: 0,
        trained_window: 131_072,
    };

    /// The window in units of 1,024 tokens and whether the GPU holds the model, for sizes in GiB.
    fn check(memory: u64, gpu: Option<(u64, bool)>) -> Result<(u32, bool)> {
        let gpu = gpu.map(|(memory, has_own_memory)| Gpu {
            name: "gpu".into(),
            memory: memory << 30,
            has_own_memory,
        });
        let fit = Machine::new(memory << 30, None, Vec::from_iter(gpu)).fit("m", &MODEL)?;
        Ok((fit.window / 1024, fit.on_gpu))
    }

    #[test]
    fn the_window_is_the_largest_that_fits() {
        assert_eq!(check(64, None).unwrap(), (128, false));
        assert_eq!(check(16, None).unwrap(), (104, false));
        assert_eq!(check(8, None).unwrap(), (8, false));
    }

    #[test]
    fn the_window_stays_within_the_gpu_but_not_below_32k() {
        assert_eq!(check(64, Some((12, true))).unwrap(), (88, true));
        assert_eq!(check(64, Some((8, true))).unwrap(), (32, true));
        assert_eq!(check(64, Some((4, true))).unwrap(), (32, false));
    }

    #[test]
    fn shared_memory_counts_once() {
        assert_eq!(check(4, Some((4, true))).unwrap(), (8, false));
        let message = check(4, Some((4, false))).unwrap_err().to_string();
        assert!(message.starts_with("m needs 6.2 GB"), "{message}");
        assert!(message.contains("`mm setup`"), "{message}");
    }
}
