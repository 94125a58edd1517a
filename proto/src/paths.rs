//! Where the socket and the daemon's files live.

use std::{
    env, fs, io,
    path::{self, PathBuf},
};

use directories::ProjectDirs;

#[derive(Clone, Debug)]
pub struct Paths {
    pub socket: PathBuf,
    /// Sessions, checkpoints and the lock. One daemon serves one such directory.
    pub data: PathBuf,
    pub logs: PathBuf,
}

impl Paths {
    /// Follows `MM_SOCKET` and the XDG variables of this process.
    pub fn from_env() -> io::Result<Self> {
        let dirs = ProjectDirs::from("", "", "mm")
            .ok_or_else(|| io::Error::other("cannot find the home directory: set HOME"))?;
        let data = xdg("XDG_DATA_HOME").unwrap_or_else(|| dirs.data_dir().into());
        let state = xdg("XDG_STATE_HOME").or_else(|| dirs.state_dir().map(PathBuf::from));
        let socket = match env::var_os("MM_SOCKET").filter(|path| !path.is_empty()) {
            Some(path) => path::absolute(path)?,
            None => xdg("XDG_RUNTIME_DIR")
                .unwrap_or_else(|| data.clone())
                .join("mmd.sock"),
        };
        let logs = state.unwrap_or_else(|| data.clone()).join("logs");
        Ok(Self { socket, data, logs })
    }

    /// The file that the running daemon holds locked. Its one line names that daemon's socket.
    pub fn lock(&self) -> PathBuf {
        self.data.join("mmd.lock")
    }

    /// The file that names the lock's holder.
    pub fn pid_file(&self) -> PathBuf {
        self.data.join("mmd.pid")
    }

    /// The process that last held the lock, which may have stopped since.
    pub fn holder(&self) -> Option<i32> {
        let line = fs::read_to_string(self.pid_file()).ok()?;
        line.trim().parse().ok().filter(|&pid| pid > 0)
    }

    /// The socket of the daemon that last held the lock, which may have stopped since.
    pub fn announced_socket(&self) -> Option<PathBuf> {
        let line = fs::read_to_string(self.lock()).ok()?;
        line.strip_suffix('\n').map(PathBuf::from)
    }
}

/// `directories` reads these variables on Linux only; mm honours them everywhere.
fn xdg(variable: &str) -> Option<PathBuf> {
    let base = PathBuf::from(env::var_os(variable)?);
    base.is_absolute().then(|| base.join("mm"))
}
