# shellcheck shell=bash
# What the set-up scripts share: the cache directory, downloads and programs from conda-forge.
# shellcheck disable=SC2034 # The scripts that source this file use its variables.

packaging=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=$(dirname "$packaging")
cache=${MM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mm}
mkdir -p "$cache/models"
cache=$(cd "$cache" && pwd)
export MM_CACHE=$cache
export PATH=$cache/llama/bin:$cache/ollama/bin:$PATH

say() { printf '%s\n' "$*" >&2; }

die() {
    say "${0##*/}: $*"
    exit 1
}

have() { command -v "$1" >/dev/null; }

# hub_url REPOSITORY FILE
hub_url() { echo "${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/main/$2"; }

# download URL FILE: resumes a partial download. FILE appears only once it is whole.
download() {
    [[ -f $2 ]] && return
    curl --fail --location --retry 3 --continue-at - --progress-bar --output "$2.part" "$1" &&
        mv "$2.part" "$2"
}

# conda_install NAME SPEC...: installs into the cache's prefix NAME, unless it holds these already.
conda_install() {
    local prefix=$cache/$1 tool
    shift
    [[ -f $prefix/.specs && $(<"$prefix/.specs") == "$*" ]] && return
    for tool in micromamba mamba conda; do
        have "$tool" || continue
        say "Installing $* from conda-forge into $prefix"
        rm -rf "$prefix"
        "$tool" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 &&
            echo "$*" >"$prefix/.specs"
        return
    done
    die "cannot install $*: put it on PATH, or install Homebrew or micromamba"
}

# Puts cargo-zigbuild on PATH, with which Zig compiles and links for other systems than this one.
use_zig() {
    venv zig cargo-zigbuild==0.24.1 ziglang==0.15.2
    PATH=$cache/zig/bin:$PATH
}

# await PID COMMAND...: waits until COMMAND succeeds. Fails if process PID ends first, or after ten
# minutes, in which a large model loads from a slow disk.
await() {
    local pid=$1 deadline=$((SECONDS + 600))
    shift
    until "$@" >/dev/null 2>&1; do
        kill -0 "$pid" 2>/dev/null && ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# venv NAME REQUIREMENT...: installs Python packages into the cache's environment NAME, once.
venv() {
    local prefix=$cache/$1
    shift
    [[ -f $prefix/.specs && $(<"$prefix/.specs") == "$*" ]] && return
    python3 -m venv --clear "$prefix" &&
        "$prefix/bin/pip" install --quiet "$@" >&2 &&
        echo "$*" >"$prefix/.specs"
}
