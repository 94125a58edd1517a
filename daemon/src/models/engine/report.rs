//! What a llama-server says about itself.

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::{process::Command, time::timeout};

use super::machine::Gpu;

/// A first start on macOS compiles the GPU's programs.
const LIMIT: Duration = Duration::from_secs(60);
const MAX_STARTS: u32 = 16;
/// Only a real start lists the CPU's features. This one ends before it listens or loads.
const DOOMED_START: [&str; 5] = [
    "--verbose",
    "--host",
    "/dev/null/none.sock",
    "--model",
    "/dev/null/none.gguf",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// As `--version` has it, such as `9222 (3c585b3)`.
    pub version: String,
    /// Every flag of `--help`, with its dashes.
    pub flags: BTreeSet<String>,
    pub gpus: Vec<Gpu>,
    /// Whether it uses this CPU's vector instructions, where that can be told.
    pub has_vector_code: Option<bool>,
}

impl Report {
    /// Its errors complete a sentence that starts with the program's name.
    pub async fn ask(command: impl Fn() -> Command) -> Result<Self, String> {
        let (version, help, devices, log) = tokio::try_join!(
            output(command(), &["--version"]),
            output(command(), &["--help"]),
            output(command(), &["--verbose", "--list-devices"]),
            start_log(&command),
        )?;
        let flags = flags(&help);
        if !flags.contains("--ctx-size") || !flags.contains("--host") {
            // The loader's complaint about a missing library is one line.
            return Err(match Vec::from_iter(help.lines())[..] {
                [line] => format!("does not run ({line})"),
                _ => "is not a llama-server".into(),
            });
        }
        let version = version.lines().find_map(|it| it.split_once("version: "));
        Ok(Self {
            version: version.map_or("unknown", |(_, it)| it.trim()).into(),
            flags,
            gpus: gpus(&devices, &log),
            has_vector_code: has_vector_code(&log),
        })
    }

    /// The number of its release. Packagers that build without git's history get 0 or 1.
    pub fn number(&self) -> Option<u32> {
        let after_build = self.version.split_once("build ").map(|(_, rest)| rest);
        let mut words = after_build.unwrap_or(&self.version).split([' ', ',', ')']);
        words.next()?.parse().ok().filter(|&number| number > 1000)
    }
}

/// llama-server exits without flushing its log, so on a busy machine the lines can be missing.
async fn start_log(command: impl Fn() -> Command) -> Result<String, String> {
    for _ in 0..MAX_STARTS {
        let log = output(command(), &DOOMED_START).await?;
        if log.contains("system_info:") || log.contains("exiting") {
            return Ok(log);
        }
    }
    Ok(String::new())
}

async fn output(mut command: Command, args: &[&str]) -> Result<String, String> {
    command.args(args).stdin(Stdio::null()).kill_on_drop(true);
    let output = timeout(LIMIT, command.output()).await;
    let output = output.map_err(|_| format!("does not answer {}", args.join(" ")))?;
    let output = output.map_err(|error| format!("does not run ({error})"))?;
    Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

fn flags(help: &str) -> BTreeSet<String> {
    let is_flag = |word: &&str| word.starts_with('-') && word.contains(char::is_alphabetic);
    let lines = help.lines().filter(|line| line.starts_with('-'));
    let words = lines.flat_map(|line| {
        let words = line.split([' ', ',']).filter(|word| !word.is_empty());
        words.take_while(is_flag)
    });
    words.map(str::to_owned).collect()
}

/// Reads lines such as `  Vulkan0: Radeon 780M (8192 MiB, 7000 MiB free)`.
fn gpus(devices: &str, log: &str) -> Vec<Gpu> {
    let gpu = |line: &str| {
        let (device, rest) = line.strip_prefix("  ")?.split_once(": ")?;
        let (name, sizes) = rest.rsplit_once(" (")?;
        let mebibytes: u32 = sizes.split_once(" MiB,")?.0.parse().ok()?;
        let is_discrete = |line: &str| line.contains(name) && line.contains("uma: 0");
        (mebibytes > 0).then(|| Gpu {
            name: name.into(),
            memory: u64::from(mebibytes) << 20,
            has_own_memory: device.starts_with("CUDA")
                || device.starts_with("ROCm")
                || devices.lines().chain(log.lines()).any(is_discrete),
        })
    };
    devices.lines().filter_map(gpu).collect()
}

fn has_vector_code(log: &str) -> Option<bool> {
    let features = log.lines().find(|line| line.contains("system_info:"))?;
    Some(features.contains(&format!(" {} = 1", vector_feature()?)))
}

/// llama.cpp's name for the instructions that matter most, if this CPU has them.
fn vector_feature() -> Option<&'static str> {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2").then_some("AVX2");
    #[cfg(not(target_arch = "x86_64"))]
    return cfg!(target_arch = "aarch64").then_some("NEON");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_come_from_the_start_of_a_line() {
        let help = "----- common params -----\n\
                    -c,    --ctx-size N      the same as --other\n\
                    \x20                        --continued\n\
                    --jinja, --no-jinja      whether to";
        let expected = ["--ctx-size", "--jinja", "--no-jinja", "-c"];
        assert_eq!(Vec::from_iter(flags(help)), expected);
    }

    #[test]
    fn a_gpu_has_its_own_memory_only_if_that_is_known() {
        let devices = "Available devices:\n  BLAS: MKL (0 MiB, 0 MiB free)\n  \
                       Vulkan0: Radeon RX 7600 (RADV NAVI33) (8176 MiB, 7000 MiB free)\n  \
                       MTL0: Apple M2 (10922 MiB, 10922 MiB free)";
        let log = "ggml_vulkan: 0 = Radeon RX 7600 (RADV NAVI33) (radv) | uma: 0 | fp16: 1";
        let found = gpus(devices, log).into_iter();
        let found = Vec::from_iter(found.map(|gpu| (gpu.memory >> 20, gpu.has_own_memory)));
        assert_eq!(found, [(8176, true), (10922, false)]);
    }
}
