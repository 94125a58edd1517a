//! Process groups that never outlive their owner, and those that sessions leave running.

use std::{
    fs,
    io::{self, PipeWriter, Write},
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use rustix::{
    fs::Mode,
    process::{Pid, Signal, kill_process_group, setsid, test_kill_process_group, umask},
};
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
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

    pub fn is_alive(&self) -> bool {
        has_members(self.id)
    }

    /// Like dropping it, but waits until the processes have gone.
    pub async fn end(self) {
        let id = self.id;
        _ = kill_process_group(id, Signal::TERM);
        drop(self);
        let gone = async {
            while has_members(id) {
                sleep(POLL).await;
            }
        };
        _ = timeout(ENDING, gone).await;
    }

    /// Lets go of a group that has ended, whose id may soon be another's.
    pub fn release(mut self) {
        _ = self.warden.write_all(b"\n");
    }
}

/// A group's processes, for one who does not own them.
pub struct Members(Pid);

impl Members {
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
    test_kill_process_group(leader).is_ok() || {
        let mut all = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(pid);
        // Unless the ids have just wrapped around, its descendants have higher ones.
        all.any(|pid| pid.as_raw_pid() > leader.as_raw_pid() && session_of(pid) == Some(leader))
    }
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
pub struct Background(Arc<Mutex<Vec<Job>>>);

pub struct Job {
    pub session: String,
    pub group: Group,
    /// True until the end of the turn that left it behind with `&`.
    pub ends_on_cancel: bool,
}

impl Background {
    pub fn adopt(&self, job: Job) {
        let (jobs, id) = (self.0.clone(), job.group.id);
        jobs.lock().unwrap().push(job);
        tokio::spawn(async move {
            while has_members(id) {
                sleep(Duration::from_secs(1)).await;
            }
            let mut jobs = jobs.lock().unwrap();
            for job in jobs.extract_if(.., |job| job.group.id == id) {
                job.group.release();
            }
        });
    }

    pub fn has(&self, which: impl Fn(&Job) -> bool) -> bool {
        self.0.lock().unwrap().iter().any(which)
    }

    pub fn groups_of(&self, session: &str) -> Vec<i32> {
        let jobs = self.0.lock().unwrap();
        let own = jobs.iter().filter(|job| job.session == session);
        own.map(|job| job.group.id()).collect()
    }

    /// From now on, a cancel spares what this session has running.
    pub fn keep(&self, session: &str) {
        let mut jobs = self.0.lock().unwrap();
        for job in jobs.iter_mut().filter(|job| job.session == session) {
            job.ends_on_cancel = false;
        }
    }

    pub fn end(&self, which: impl Fn(&Job) -> bool) {
        self.0.lock().unwrap().retain(|job| !which(job));
    }

    pub async fn end_and_wait(&self, which: impl Fn(&Job) -> bool) {
        let jobs = Vec::from_iter(self.0.lock().unwrap().extract_if(.., |job| which(job)));
        join_all(jobs.into_iter().map(|job| job.group.end())).await;
    }
}
