//! Replaces a daemon that an upgrade has left behind, if it has no turn running.

use std::{
    cmp::Ordering,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::{Result, bail};
use mm_proto::{
    PROTOCOL,
    v1::{ShutdownRequest, StatusResponse},
};
use tonic::Code;

use super::{launch, link::Link};
use crate::output::note;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Returns the status of the daemon that serves from here on.
pub async fn replace_if_outdated(link: &Link, status: StatusResponse) -> Result<StatusResponse> {
    if !is_outdated(&status) {
        return Ok(status);
    }
    let reply = link.rpc().shutdown(ShutdownRequest { if_idle: true }).await;
    if reply.is_err_and(|refusal| refusal.code() == Code::FailedPrecondition) {
        if status.protocol == PROTOCOL {
            note("an older build of mmd is running a turn; it is replaced once it is idle");
        }
        return Ok(status);
    }
    // Any other failure means that a client racing with us got there first.
    launch::wait_for_exit(link, status.pid).await?;
    launch::start(link).await
}

/// True if starting the daemon again would bring a newer build.
pub fn is_outdated(status: &StatusResponse) -> bool {
    let running = Build {
        path: PathBuf::from(&status.executable),
        time_ms: status.executable_time_ms,
    };
    // A service manager would start the same file again, whichever one lies beside this client.
    let next = match status.managed {
        true => Some(running.path.clone()),
        false => launch::find_mmd(),
    };
    let next = next.as_deref().and_then(Build::at);
    next.is_some_and(|next| next.supersedes(&running, compare_releases(VERSION, &status.version)))
}

pub fn check_protocol(status: &StatusResponse, remote: bool) -> Result<()> {
    let advice = match status.protocol.cmp(&PROTOCOL) {
        Ordering::Equal => return Ok(()),
        Ordering::Greater => "upgrade mm",
        Ordering::Less if remote => "upgrade mmd on that machine",
        Ordering::Less if status.busy_sessions > 0 => {
            "try again when its turns have ended, or interrupt them with `mm daemon stop`"
        }
        Ordering::Less => "upgrade mmd, then run `mm daemon stop`",
    };
    let (version, path) = (&status.version, &status.executable);
    bail!("mm {VERSION} cannot work with the running mmd {version} ({path}): {advice}")
}

struct Build {
    path: PathBuf,
    time_ms: i64,
}

impl Build {
    fn at(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let modified = path.metadata().ok()?.modified().ok()?;
        let time_ms = modified.duration_since(UNIX_EPOCH).ok()?.as_millis() as i64;
        Some(Self { path, time_ms })
    }

    /// Of two installations only one supersedes the other, so they never take turns.
    fn supersedes(&self, running: &Self, release: Ordering) -> bool {
        let same_file = self.path == running.path;
        match release {
            Ordering::Less => false,
            // Package managers keep a file's own time, so any change counts.
            _ if same_file => self.time_ms != running.time_ms,
            Ordering::Equal => self.time_ms > running.time_ms,
            Ordering::Greater => true,
        }
    }
}

fn compare_releases(ours: &str, theirs: &str) -> Ordering {
    let numbers = |version: &str| -> Vec<u64> {
        version
            .split(['.', '-'])
            .map_while(|part| part.parse().ok())
            .collect()
    };
    numbers(ours).cmp(&numbers(theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The running daemon is release 0.9.0, at /usr/bin/mmd with time 100.
    #[track_caller]
    fn check(release: &str, path: &str, time_ms: i64, expected: bool) {
        let build = |path: &str, time_ms| Build {
            path: path.into(),
            time_ms,
        };
        let (next, running) = (build(path, time_ms), build("/usr/bin/mmd", 100));
        assert_eq!(
            next.supersedes(&running, compare_releases(release, "0.9.0")),
            expected
        );
    }

    #[test]
    fn an_incompatible_pair_says_what_to_do() {
        for (protocol, busy_sessions, remote, advice) in [
            (PROTOCOL + 1, 0, false, "upgrade mm"),
            (PROTOCOL - 1, 0, true, "on that machine"),
            (
                PROTOCOL - 1,
                1,
                false,
                "interrupt them with `mm daemon stop`",
            ),
            (PROTOCOL - 1, 0, false, "then run `mm daemon stop`"),
        ] {
            let status = StatusResponse {
                protocol,
                busy_sessions,
                ..StatusResponse::default()
            };
            let message = check_protocol(&status, remote).unwrap_err().to_string();
            assert!(message.ends_with(advice), "{message}");
        }
    }

    #[test]
    fn only_a_newer_build_supersedes() {
        check("0.9.0", "/usr/bin/mmd", 100, false);
        check("0.9.0", "/usr/bin/mmd", 50, true);
        check("0.9.0", "/opt/mmd", 50, false);
        check("0.9.0", "/opt/mmd", 200, true);
        check("0.10.0", "/opt/mmd", 50, true);
        check("0.10.0", "/usr/bin/mmd", 100, false);
        check("0.8.0", "/opt/mmd", 200, false);
    }
}
