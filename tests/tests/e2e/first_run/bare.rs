//! A machine with no server, no llama.cpp and no model.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use mm_tests::{
    Fixture,
    hub::{Hub, archive},
};

pub const QWEN: &str = "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf";
pub const VECTORS: &str = "AVX2 = 1 | NEON = 1";

/// With memory for the three smallest models of the catalogue.
pub fn machine() -> (Fixture, Hub) {
    let mut fx = Fixture::new();
    fx.write(&fx.config, "engine: {memory: 8GiB}");
    fx.set_env("PATH", format!("{}/bin:/usr/bin:/bin", fx.root.display()));
    let hub = Hub::start(&mut fx);
    (fx, hub)
}

/// A script that describes itself as llama-server does, and counts its starts in `$HOME/starts`.
pub fn server(version: u32, features: &str) -> String {
    format!(
        r#"#!/bin/sh
        echo "$*" >>"$HOME/starts"
        case "$*" in
        *--version) echo 'version: {version} (abc)' >&2 ;;
        *--help) printf '%s\n' '-c, --ctx-size N' '--host HOST' '--fit [on|off]' ;;
        *--list-devices) echo 'Available devices:' ;;
        *) echo 'system_info: n_threads = 2 | CPU : {features} |' >&2; exit 1 ;;
        esac"#
    )
}

pub fn executable(fx: &Fixture, path: impl AsRef<Path>, script: &str) -> PathBuf {
    let path = fx.write(fx.root.join(path), script);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

pub fn install_server(fx: &Fixture) {
    executable(fx, "bin/llama-server", &server(10_000, VECTORS));
}

/// An entry whose name and link are written as they are, which `tar` itself would refuse.
pub fn append(tar: &mut tar::Builder<Vec<u8>>, kind: tar::EntryType, name: &str, content: &str) {
    let mut header = tar::Header::new_gnu();
    let (link, data) = if kind.is_file() {
        ("", content)
    } else {
        (content, "")
    };
    let fields = header.as_old_mut();
    fields.name[..name.len()].copy_from_slice(name.as_bytes());
    fields.linkname[..link.len()].copy_from_slice(link.as_bytes());
    header.set_entry_type(kind);
    header.set_size(data.len() as u64);
    header.set_mode(0o755);
    header.set_cksum();
    tar.append(&header, data.as_bytes()).unwrap();
}

/// Laid out as the official archives are.
pub fn release(script: &str) -> Vec<u8> {
    archive(|tar| {
        append(tar, tar::EntryType::Directory, "llama-b1/", "");
        append(
            tar,
            tar::EntryType::Symlink,
            "llama-b1/libllama.so",
            "libllama.so.0",
        );
        append(
            tar,
            tar::EntryType::Regular,
            "llama-b1/libllama.so.0",
            "code",
        );
        append(
            tar,
            tar::EntryType::Regular,
            "llama-b1/llama-server",
            script,
        );
    })
}

pub fn hub_cache(fx: &Fixture) -> PathBuf {
    fx.home.join(".cache/huggingface/hub")
}

pub fn downloaded_server(fx: &Fixture) -> PathBuf {
    fx.paths.data.join("engine/llama.cpp/llama-server")
}
