//! Process groups that never outlive their owner.

use std::{
    fs,
    io::{self, PipeWriter, Write},
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    fs::Mode,
    process::{Pid, Signal, kill_process_group, setsid, test_kill_process_group, umask},
};
use tokio::{
    process::{Child, Command},
    task::{block_in_place, spawn_blocking},
};

/// Reads a group's id, then ends the group when its input closes without a second line. That also
/// happens when the daemon is killed, so no list of ids is needed, which could name strangers later.
/// `pkill` finds those that made a group of their own, as `timeout` does.
const WARDEN: &str = r#"
read -r group || exit
read -r _ && exit
signal() { kill -s "$1" -- "-$group"; found=$?; pkill "-$1" -s "$group" || return "$found"; }
signal TERM || exit
sleep 1
signal KILL
"#;

/// A little longer than the warden takes to end a group.
const ENDING: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(10);

/// A process and its descendants. Dropping it ends them: TERM, and KILL a second later.
pub struct Group {
    id: Pid,
    warden: PipeWriter,
}

impl Group {
    /// Starts the command in a session of its own, so that it has no controlling terminal.
    pub fn spawn(mut command: Command) -> io::Result<(Child, Self)> {
        let (orders, mut warden) = io::pipe()?;
        Command::new("/bin/sh")
            .args(["-c", WARDEN, "mmd-warden"])
            .current_dir("/")
            // The daemon's own PATH may lead into a project, where a model could plant a `sleep`.
            .env_clear()
            .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
            .process_group(0)
            .stdin(orders)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        // The child names itself, so that there is no moment in which it runs unknown to the warden.
        let mut to_warden = warden.try_clone()?;
        #[expect(
            unsafe_code,
            reason = "std has no stable way to call setsid in a child"
        )]
        // SAFETY: the closure makes system calls and formats a number. It neither allocates nor
        // takes a lock.
        unsafe {
            command.pre_exec(move || writeln!(to_warden, "{}", setsid()?.as_raw_pid()));
        }
        let child = command
            .spawn()
            .inspect_err(|_| _ = warden.write_all(b"\n\n"))?;
        let id = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let id = id.expect("a child has an id until it is waited for");
        Ok((child, Self { id, warden }))
    }

    pub fn id(&self) -> i32 {
        self.id.as_raw_pid()
    }

    pub fn members(&self) -> Members {
        Members(self.id)
    }

    /// Like dropping it, but waits until the processes have gone.
    pub async fn end(self) {
        let members = self.members();
        _ = kill_process_group(self.id, Signal::TERM);
        drop(self);
        _ = spawn_blocking(move || members.wait()).await;
    }

    /// Lets go of a group that has ended, whose id may soon be another's.
    pub fn release(mut self) {
        _ = self.warden.write_all(b"\n");
    }
}

/// A group's processes, for one who does not own them.
pub struct Members(Pid);

pub struct Member {
    pub id: i32,
    /// Whether it runs, or waits for a processor or a disk.
    pub is_busy: bool,
}

impl Members {
    pub fn list(&self) -> Vec<Member> {
        block_in_place(|| members(self.0).collect())
    }

    pub fn are_alive(&self) -> bool {
        block_in_place(|| has_members(self.0))
    }

    /// Blocks for as long as a dropped group takes to end.
    pub fn wait(&self) {
        let start = Instant::now();
        while has_members(self.0) && start.elapsed() < ENDING {
            thread::sleep(POLL);
        }
    }
}

/// The daemon's own umask is that of whoever happened to start it.
pub fn set_umask(command: &mut Command, mask: u32) {
    let mask = Mode::from_bits_truncate(mask as _);
    #[expect(unsafe_code, reason = "std has no way to set a child's umask")]
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(move || {
            umask(mask);
            Ok(())
        });
    }
}

fn has_members(leader: Pid) -> bool {
    test_kill_process_group(leader).is_ok() || members(leader).next().is_some()
}

/// Where `/proc` lists them, with those that made a group of their own.
fn members(leader: Pid) -> impl Iterator<Item = Member> {
    let all = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // Unless the ids have just wrapped around, the leader's descendants have higher ones.
    ids.filter(move |&id| id >= leader.as_raw_pid())
        .filter_map(move |id| {
            // `getsid` in rustix assumes that there is a session, which kernel threads lack.
            let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
            let fields: Vec<_> = stat.rsplit(") ").next()?.splitn(5, ' ').collect();
            let [state, _, _, session, _] = fields[..] else {
                return None;
            };
            let is_busy = matches!(state, "R" | "D");
            (state != "Z" && session.parse() == Ok(leader.as_raw_pid()))
                .then_some(Member { id, is_busy })
        })
}
