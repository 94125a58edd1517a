//! A private home, project, configuration and daemon for one test.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs::{self, File},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
    time::Instant,
};

use mm_proto::{paths::Paths, v1::Caller};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Client, DEADLINE, Dialect, MODEL, Options, Output, Process, Server, Session, Signal, binary,
    eventually, is_running, signal, wait::POLL,
};

/// Dropping it ends its daemon, and fails the test if the server saw a broken invariant.
pub struct Fixture {
    pub server: Server,
    /// The whole environment of `mm`, `mmd` and callers. Changes apply to those made afterwards.
    pub env: BTreeMap<String, String>,
    /// Holds all the other paths, and whatever else a test wants outside the project.
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    /// The user's `config.yaml`.
    pub config: PathBuf,
    pub paths: Paths,
    daemon: Mutex<Option<Child>>,
    _directory: TempDir,
}

impl Default for Fixture {
    fn default() -> Self {
        Self::new()
    }
}

impl Fixture {
    /// With a scripted llama-server. No daemon runs until `start`, `session` or `mm` starts one.
    pub fn new() -> Self {
        Self::with(Dialect::LlamaCpp)
    }

    pub fn with(options: impl Into<Options>) -> Self {
        // Not under TMPDIR, which may be too long for a socket's path.
        let directory = TempDir::with_prefix_in("mm", "/tmp").expect("/tmp is writable");
        let root = directory.path().canonicalize().expect("it was just made");
        let home = root.join("home");
        let directories = [
            ("HOME", home.clone()),
            ("XDG_CONFIG_HOME", home.join(".config")),
            ("XDG_DATA_HOME", home.join(".local/share")),
            ("XDG_STATE_HOME", home.join(".local/state")),
            ("XDG_CACHE_HOME", home.join(".cache")),
            ("XDG_RUNTIME_DIR", root.join("run")),
            ("TMPDIR", root.join("tmp")),
        ];
        let mut env = BTreeMap::from([
            ("PATH".into(), env::var("PATH").expect("PATH is set")),
            ("LANG".into(), "C.UTF-8".into()),
            ("MM_DISCOVER".into(), "none".into()),
        ]);
        for (name, path) in directories {
            fs::create_dir_all(&path).expect("the root is writable");
            env.insert(name.into(), path.display().to_string());
        }
        let project = root.join("project");
        fs::create_dir(&project).expect("the root is writable");
        let fixture = Self {
            server: Server::start(options),
            env,
            config: home.join(".config/mm/config.yaml"),
            paths: Paths {
                socket: root.join("run/mm/mmd.sock"),
                data: home.join(".local/share/mm"),
                logs: home.join(".local/state/mm/logs"),
            },
            root,
            home,
            project,
            daemon: Mutex::default(),
            _directory: directory,
        };
        fixture.write(&fixture.config, "{}");
        let settings = json!({
            "provider": fixture.server.dialect().provider(),
            "model": MODEL,
            "base_url": fixture.server.url(),
            "fallback": "",
            "preread": false,
            "compaction": {"background": false},
        });
        fixture.configure(&settings.to_string());
        fixture
    }

    /// Merges YAML into the user's configuration. `key: null` removes a key.
    pub fn configure(&self, yaml: &str) -> &Self {
        let parse = |text: &str| serde_yaml::from_str::<Value>(text).expect("valid YAML");
        let mut settings = parse(&self.read(&self.config));
        merge(&mut settings, parse(yaml));
        // Renamed into place, since a running daemon may read it at any moment.
        let draft = self.root.join("config.draft");
        self.write(
            &draft,
            serde_yaml::to_string(&settings).expect("plain data"),
        );
        fs::rename(draft, &self.config).expect("the home is writable");
        self
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        let value = value.as_ref().to_string_lossy();
        self.env.insert(name.into(), value.into());
    }

    /// Writes a file and its directories. A relative path starts at the project.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().expect("a file")).expect("the root is writable");
        fs::write(&path, content).expect("the root is writable");
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.project.join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.project.join(path).exists()
    }

    /// `mm`, `mmd` or any other program, in the project and with the fixture's environment only.
    pub fn command(&self, program: &str) -> Command {
        let mut command = match program {
            "mm" | "mmd" => Command::new(binary(program)),
            _ => Command::new(program),
        };
        command.env_clear().envs(&self.env);
        command.current_dir(&self.project);
        command
    }

    /// Starts `mm` with stdin open.
    pub fn spawn(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Process {
        let mut command = self.command("mm");
        command.args(args);
        Process::spawn(command)
    }

    /// Runs `mm` to its end, with nothing on stdin.
    pub async fn mm(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.spawn(args).finish().await
    }

    /// A gRPC client that calls from the project. It needs a daemon, and outlives restarts.
    pub fn client(&self) -> Client {
        let caller = Caller {
            name: "test".into(),
            directory: self.project.display().to_string(),
            environment: self.env.clone().into_iter().collect(),
            ..Caller::default()
        };
        Client::new(self.socket(), caller)
    }

    /// Opens or creates a session, and starts the daemon if none runs.
    pub async fn session(&self, name: &str) -> Session {
        self.start().await.session(name).await
    }

    /// Starts `mmd`, outside the project, unless one answers already.
    pub async fn start(&self) -> Client {
        if !self.answers() {
            let mut command = self.command("mmd");
            command.current_dir(&self.root);
            self.start_with(command).await;
        }
        self.client()
    }

    /// Runs a command that becomes the daemon, and waits until it answers.
    pub async fn start_with(&self, mut command: Command) {
        let mut log = File::options();
        let log = log.create(true).append(true).open(self.stderr_log());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(log.expect("the root is writable"));
        *self.daemon() = Some(command.spawn().expect("mmd starts"));
        eventually("mmd to listen", async || {
            let ended = self.daemon().as_mut().and_then(|mmd| mmd.try_wait().ok()?);
            assert_eq!(ended, None, "mmd ended");
            self.answers()
        })
        .await;
    }

    /// `kill -9`.
    pub async fn kill(&self) {
        self.end(Signal::KILL).await;
    }

    /// SIGTERM. Returns the exit status if the fixture started the daemon itself.
    pub async fn terminate(&self) -> Option<ExitStatus> {
        self.end(Signal::TERM).await
    }

    /// Stops the daemon in good order and starts another.
    pub async fn restart(&self) -> Client {
        self.terminate().await;
        self.start().await
    }

    /// The running daemon's process id, whoever started it.
    pub fn pid(&self) -> Option<u32> {
        let own = self.daemon().as_ref().map(Child::id);
        own.filter(|&pid| is_running(pid))
            .or_else(|| listener_pid(&self.socket()))
    }

    /// All that this fixture's daemons have logged.
    pub fn logs(&self) -> String {
        let files = fs::read_dir(&self.paths.logs).into_iter().flatten();
        let files = files.flatten().map(|entry| entry.path());
        let files = files.chain([self.stderr_log()]);
        files.flat_map(fs::read_to_string).collect()
    }

    async fn end(&self, with: Signal) -> Option<ExitStatus> {
        let pid = self.pid().expect("a daemon runs");
        signal(pid, with);
        eventually("mmd to end", async || !is_running(pid) && !self.locked()).await;
        self.daemon().take()?.wait().ok()
    }

    fn socket(&self) -> PathBuf {
        let moved = self.env.get("MM_SOCKET").map(PathBuf::from);
        moved.unwrap_or_else(|| self.paths.socket.clone())
    }

    fn answers(&self) -> bool {
        UnixStream::connect(self.socket()).is_ok()
    }

    fn locked(&self) -> bool {
        File::open(self.paths.lock()).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    fn stderr_log(&self) -> PathBuf {
        self.root.join("mmd.stderr")
    }

    fn daemon(&self) -> std::sync::MutexGuard<'_, Option<Child>> {
        self.daemon.lock().unwrap_or_else(|lock| lock.into_inner())
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let announced = || listener_pid(&self.paths.announced_socket()?);
        if let Some(pid) = self.pid().or_else(announced) {
            // In good order first, so that it ends its own children.
            signal(pid, Signal::TERM);
            signal(pid, Signal::CONT);
            let start = Instant::now();
            while is_running(pid) {
                if start.elapsed() > DEADLINE / 4 {
                    signal(pid, Signal::KILL);
                }
                thread::sleep(POLL);
            }
        }
        if let Some(mut daemon) = self.daemon().take() {
            daemon.wait().ok();
        }
        let logs = self.logs();
        if thread::panicking() {
            eprintln!("mmd logged:\n{logs}");
        } else {
            assert!(!logs.contains("panicked at"), "mmd panicked:\n{logs}");
        }
    }
}

/// Tokio reads a peer's id on every platform. It gets a thread, since `drop` may run in a runtime.
fn listener_pid(socket: &Path) -> Option<u32> {
    let ask = || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_io().build().ok()?;
        let stream = runtime.block_on(tokio::net::UnixStream::connect(socket));
        u32::try_from(stream.ok()?.peer_cred().ok()?.pid()?).ok()
    };
    let pid = thread::scope(|scope| scope.spawn(ask).join().ok())??;
    // A test may hold the socket itself, as a service manager does.
    (pid != std::process::id()).then_some(pid)
}

fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.shift_remove(&key);
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (target, patch) => *target = patch,
    }
}
