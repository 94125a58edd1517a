//! Tries whether a sandbox stops a write and a connection that work without it.

use std::{
    ffi::OsStr,
    fs,
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const SHELL: &str = "/bin/bash";
const SCRIPT: &str = r#"echo >"$1/file"; echo >"$2/file"; echo >"/dev/tcp/127.0.0.1/$3""#;

struct Managed {
    allowed_write: bool,
    forbidden_write: bool,
    connection: bool,
}

/// `confine` takes the one directory that may be written, and the program.
pub fn run(confine: impl Fn(&Path, &OsStr) -> Command) -> Result<()> {
    let free = attempt(|_, program| Command::new(program))?;
    ensure!(
        free.forbidden_write && free.connection,
        "the test does not work here"
    );
    let confined = attempt(confine)?;
    ensure!(confined.allowed_write, "no command runs in it");
    ensure!(!confined.forbidden_write, "it allowed a forbidden write");
    ensure!(!confined.connection, "it allowed a forbidden connection");
    Ok(())
}

fn attempt(confine: impl Fn(&Path, &OsStr) -> Command) -> Result<Managed> {
    let (allowed, forbidden) = (TempDir::new()?, TempDir::new()?);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let mut command = confine(allowed.path(), SHELL.as_ref());
    command.args(["-c", SCRIPT, SHELL]);
    command.args([allowed.path(), forbidden.path()]);
    command.arg(listener.local_addr()?.port().to_string());
    let ran = command.env_clear().stdin(Stdio::null()).output();
    ran.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    Ok(Managed {
        allowed_write: fs::exists(allowed.path().join("file"))?,
        forbidden_write: fs::exists(forbidden.path().join("file"))?,
        connection: listener.accept().is_ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stands in for a sandbox: it runs the script with some of the script's arguments.
    fn passing(arguments: &str) -> Result<(), String> {
        let confine = |_: &Path, program: &OsStr| {
            let mut command = Command::new(program);
            command.args(["-c", &format!(r#""$0" "$1" "$2" "$3" {arguments}"#)]);
            command.arg(program);
            command
        };
        run(confine).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_sandbox_that_stops_both_and_runs_commands_passes() {
        assert_eq!(passing(r#""$4" /absent none"#), Ok(()));
        for (arguments, fault) in [
            (r#""$4" "$5" none"#, "it allowed a forbidden write"),
            (r#""$4" /absent "$6""#, "it allowed a forbidden connection"),
            ("/absent /absent none", "no command runs in it"),
        ] {
            assert_eq!(passing(arguments), Err(fault.into()));
        }
    }
}
