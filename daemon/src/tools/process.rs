//! Process groups that never outlive their owner, and those that sessions leave running.

use std::{
    fs,
    io::{self, PipeWriter, Write},
    mem,
    process::Stdio,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::{
    fs::Mode,
    process::{Pid, Signal, kill_process_group, setsid, test_kill_process_group, umask},
};
use tokio::{
    process::{Child, Command},
    task::{block_in_place, spawn_blocking},
    time::sleep,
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

impl Members {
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

/// Where `/proc` lists them, processes that made a group of their own count too.
fn has_members(leader: Pid) -> bool {
    let pid = |entry: fs::DirEntry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    let all = || fs::read_dir("/proc").into_iter().flatten().flatten();
    // Unless the ids have just wrapped around, the leader's descendants have higher ones.
    let is_member =
        |pid: Pid| pid.as_raw_pid() > leader.as_raw_pid() && session_of(pid) == Some(leader);
    test_kill_process_group(leader).is_ok() || all().filter_map(pid).any(is_member)
}

fn session_of(pid: Pid) -> Option<Pid> {
    // `getsid` in rustix assumes that there is one, which kernel threads lack.
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    let fields: Vec<_> = stat.rsplit(") ").next()?.splitn(5, ' ').collect();
    match fields[..] {
        [state, _, _, session, _] if state != "Z" => Pid::from_raw(session.parse().ok()?),
        _ => None,
    }
}

/// The groups that outlast their tool call.
#[derive(Default)]
pub struct Background(Arc<Mutex<Vec<LeftRunning>>>);

struct LeftRunning {
    session: String,
    group: Group,
    /// True until the end of the turn that left the group behind with `&`.
    ends_on_cancel: bool,
    is_new: bool,
}

impl Background {
    /// Keeps a group until its last process has ended.
    pub fn adopt(&self, session: &str, group: Group, ends_on_cancel: bool) {
        let (all, members) = (self.0.clone(), group.members());
        all.lock().push(LeftRunning {
            session: session.into(),
            group,
            ends_on_cancel,
            is_new: true,
        });
        tokio::spawn(async move {
            while members.are_alive() {
                sleep(Duration::from_secs(1)).await;
            }
            for ended in all.lock().extract_if(.., |it| it.group.id == members.0) {
                ended.group.release();
            }
        });
    }

    pub fn has(&self, session: &str, id: i32) -> bool {
        (self.0.lock().iter()).any(|it| it.session == session && it.group.id() == id)
    }

    /// Whether the session has left a group running since this was last asked.
    pub fn has_new(&self, session: &str) -> bool {
        let mut all = self.0.lock();
        let own = all.iter_mut().filter(|it| it.session == session);
        own.fold(false, |any, it| mem::take(&mut it.is_new) | any)
    }

    /// A later cancel spares the groups that outlast this turn.
    pub fn end_turn(&self, session: &str, cancelled: bool) {
        let is_of_turn =
            |it: &mut LeftRunning| it.session == session && mem::take(&mut it.ends_on_cancel);
        self.0
            .lock()
            .retain_mut(|it| !(is_of_turn(it) && cancelled));
    }

    pub fn end(&self, session: &str) {
        self.0.lock().retain(|it| it.session != session);
    }

    /// Ends the groups with these ids, and waits until they have gone.
    pub async fn stop(&self, is_meant: impl Fn(i32) -> bool) {
        let meant = Vec::from_iter(self.0.lock().extract_if(.., |it| is_meant(it.group.id())));
        join_all(meant.into_iter().map(|it| it.group.end())).await;
    }
}
