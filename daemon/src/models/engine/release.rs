//! The release of llama.cpp that `mm setup` downloads, and where it is kept.

use std::{env::consts, path::PathBuf};

use mm_proto::paths::Paths;

pub const TAG: &str = "b12020";
pub const RELEASES: &str = "https://github.com/ggml-org/llama.cpp/releases/download";

pub struct Archive {
    /// The system and the processor, as Rust names them.
    platform: (&'static str, &'static str),
    kind: &'static str,
    pub size: u64,
    pub sha256: &'static str,
}

/// The Vulkan builds drive the GPUs of all makers, and hold the CPU's code too.
const ARCHIVES: [Archive; 4] = [
    Archive {
        platform: ("linux", "x86_64"),
        kind: "ubuntu-vulkan-x64",
        size: 35_664_875,
        sha256: "8b7ec1fbef304ea4e024cf34f68ef1276556b38b666dc71b8af5de6e9d93b42c",
    },
    Archive {
        platform: ("linux", "aarch64"),
        kind: "ubuntu-vulkan-arm64",
        size: 28_986_505,
        sha256: "e4db03071cffa07d3ff278cc39545db7ae729fa6ca907fc96af3f01a70272b30",
    },
    Archive {
        platform: ("macos", "aarch64"),
        kind: "macos-arm64",
        size: 16_509_249,
        sha256: "b630ebd5da34b02e86f7294dd5743aba842a0a02cb023130debd64599721c541",
    },
    Archive {
        platform: ("macos", "x86_64"),
        kind: "macos-x64",
        size: 12_248_997,
        sha256: "774fba46a668cf6c94eb8d515b2dfb5897878ab6da08943585f487a1dd1aa6a0",
    },
];

impl Archive {
    pub fn for_this_platform() -> Option<&'static Self> {
        let platform = (consts::OS, consts::ARCH);
        ARCHIVES.iter().find(|it| it.platform == platform)
    }

    pub fn file_name(&self) -> String {
        format!("llama-{TAG}-bin-{}.tar.gz", self.kind)
    }
}

/// Holds one unpacked release, whichever version of mm fetched it.
pub fn directory(paths: &Paths) -> PathBuf {
    paths.data.join("engine/llama.cpp")
}
