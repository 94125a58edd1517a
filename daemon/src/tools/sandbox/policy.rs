//! What the daemon tells `mmd sandbox` to allow.

use std::{env, os::unix::process::CommandExt, path::PathBuf, process::Command};

/// An enclosure has one of its own, since the machine's holds other programs' memory.
pub const SHARED_MEMORY: &str = "/dev/shm";

/// What a command may do. It may read all that is not hidden.
#[derive(Debug, clap::Args)]
pub struct Policy {
    /// A writable directory that becomes TMPDIR.
    #[arg(long)]
    pub temporary: PathBuf,
    /// A path that may be read and written.
    #[arg(long)]
    pub writable: Vec<PathBuf>,
    /// A path whose files may not be read.
    #[arg(long)]
    pub hidden: Vec<PathBuf>,
    /// A path that may be read although it is below a hidden one.
    #[arg(long)]
    pub readable: Vec<PathBuf>,
    /// Allows IP sockets on the machine's own network, for a command that joins no enclosure.
    #[arg(long)]
    pub network: bool,
}

/// What Landlock cannot do: exceptions within the writable paths.
#[derive(Debug, Default, clap::Args)]
pub struct Mounts {
    /// A path that may not be renamed or removed.
    #[arg(long)]
    pub pinned: Vec<PathBuf>,
    /// A directory that becomes read-only when the program exits, for what it leaves running.
    #[arg(long)]
    pub sealed: Vec<PathBuf>,
    /// A path that may not be changed.
    #[arg(long)]
    pub read_only: Vec<PathBuf>,
    /// A file that may not be opened.
    #[arg(long)]
    pub masked: Vec<PathBuf>,
    /// Outside TMPDIR, not even a file's mode or times may be changed.
    #[arg(long)]
    pub frozen: bool,
}

/// The session's enclosure, if the command runs in one.
#[derive(Debug, Default, clap::Args)]
pub struct Joining {
    /// The process whose namespaces it joins.
    #[arg(long)]
    pub holder: Option<u32>,
    /// The file that takes the place of /etc/resolv.conf.
    #[arg(long)]
    pub resolver: Option<PathBuf>,
    /// A directory that may be written, since the enclosure's mount keeps that from the user's files.
    #[arg(long)]
    pub overlaid: Vec<PathBuf>,
}

/// Runs a hidden subcommand of the daemon, without any variable.
pub fn own_command(subcommand: &str) -> Command {
    let mut command = Command::new(match cfg!(target_os = "linux") {
        // This link leads to the running daemon even after an upgrade has replaced its file.
        true => "/proc/self/exe".into(),
        false => env::current_exe().unwrap_or_default(),
    });
    command.arg0("mmd").arg(subcommand).env_clear();
    command
}

impl Mounts {
    pub fn is_empty(&self) -> bool {
        let lists = [&self.pinned, &self.sealed, &self.read_only, &self.masked];
        !self.frozen && lists.iter().all(|paths| paths.is_empty())
    }
}

impl Policy {
    /// All that may be written.
    pub fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.writable.iter().chain([&self.temporary])
    }
}
