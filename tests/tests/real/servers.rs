//! Private llama-server and Ollama processes, and where to find what `.ci/run setup` installed.

use std::{
    env,
    io::{BufRead, BufReader},
    net::TcpListener,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use mm_tests::{Fixture, Transcript, json};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

const START_DEADLINE: Duration = Duration::from_secs(120);

/// The most that a server may read for a short question.
pub const SHORT_READ: u32 = 30;

/// The prompt tokens that a completed turn's last model call did not find in the cache.
#[track_caller]
pub fn tokens_read(turn: &Transcript) -> u32 {
    let usage = turn.completed().answer().usage.unwrap();
    usage.prompt_tokens.unwrap() - usage.cached_tokens.unwrap()
}

/// A file or directory under the cache that `packaging/lib.sh` fills.
pub fn installed(path: &str) -> PathBuf {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let cache = variable("MM_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("mm")))
        .or_else(|| Some(variable("HOME")?.join(".cache/mm")))
        .expect("HOME is set");
    let path = cache.join(path);
    assert!(path.exists(), "{path:?} is missing: run `.ci/run setup`");
    path
}

/// One, unless `MM_TEST_THREADS` says otherwise: tests run several servers side by side.
fn threads() -> String {
    env::var("MM_TEST_THREADS").unwrap_or("1".into())
}

/// Sampling that makes any model write the same 75 tokens and stop, so its summaries finish. The
/// bias is so large that it rounds the model's own logits away, and only the seed decides.
pub fn babble(reasoning_tokens: u32) -> Value {
    // The seed starts with a digit. The server would trim the space before a word, and miss its cache.
    let tokens = "0123456789 the cat dog bird fish runs walks sits eats sees red blue green small \
                  large old new house tree river road hill and with near over under slowly today";
    let end_of_turn = 2;
    json!({
        "samplers": ["temperature"],
        "seed": 2,
        "logit_bias": [[tokens, 1e10], [end_of_turn, 1e10]],
        "thinking_budget_tokens": reasoning_tokens,
    })
}

/// A file of this checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    assert!(output.status.success(), "{command:?}:\n{stdout}{stderr}");
    stdout.into_owned()
}

/// llama-server with a window of 8,192 tokens.
pub struct LlamaServer {
    model: &'static str,
    template: &'static str,
    flags: &'static [&'static str],
    process: Listener,
}

impl LlamaServer {
    /// SmolLM2-135M with a template that carries tools.
    pub fn start() -> Self {
        Self::with("smol135", "tools.jinja")
    }

    /// A model of `packaging/model` with a template in `packaging`.
    pub fn with(model: &'static str, template: &'static str) -> Self {
        Self::with_flags(model, template, &[])
    }

    pub fn with_flags(
        model: &'static str,
        template: &'static str,
        flags: &'static [&'static str],
    ) -> Self {
        let process = Self::listen(model, template, flags, free_port());
        Self {
            model,
            template,
            flags,
            process,
        }
    }

    /// Any build with any template, and the smallest model. It cannot be restarted.
    pub fn rendering(program: &Path, template: &Path) -> Self {
        let (model, port) = ("mamba", free_port());
        let flags = &["--parallel", "1", "--no-warmup", "--verbosity", "1"];
        let command = Self::command(program, model, template, flags, port);
        let process = Listener::start(command, port, "health");
        Self {
            model,
            template: "",
            flags,
            process,
        }
    }

    /// The same server at the same address, with nothing cached.
    pub fn restart(mut self) -> Self {
        let port = self.process.port;
        drop(self.process);
        self.process = Self::listen(self.model, self.template, self.flags, port);
        self
    }

    /// The model's name, as the server lists it.
    pub fn model(&self) -> &'static str {
        self.model
    }

    /// The URL without `/v1`.
    #[allow(dead_code, reason = "only mm-bench uses it")]
    pub fn url(&self) -> String {
        self.process.url()
    }

    /// A private mm that uses this server.
    pub fn fixture(&self) -> Fixture {
        self.process.fixture("llamacpp", self.model)
    }

    /// Calls one of the routes above `/v1`.
    pub fn call(&self, route: &str, body: Option<&Value>) -> Value {
        let reply = self.try_call(route, body);
        assert!(!reply.is_null() && reply.get("error").is_none(), "{reply}");
        reply
    }

    /// The same, but an error is a reply too. Null if there is none.
    pub fn try_call(&self, route: &str, body: Option<&Value>) -> Value {
        let mut curl = self.process.curl(route);
        if let Some(body) = body {
            curl.args(["--data", &body.to_string()]);
        }
        serde_json::from_slice(&curl.output().expect("curl starts").stdout).unwrap_or_default()
    }

    fn listen(model: &str, template: &str, flags: &[&str], port: u16) -> Listener {
        let program = installed("llama/bin/llama-server");
        let template = checkout(&format!("packaging/{template}"));
        Listener::start(
            Self::command(&program, model, &template, flags, port),
            port,
            "health",
        )
    }

    fn command(program: &Path, model: &str, template: &Path, flags: &[&str], port: u16) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .arg("--model")
            .arg(installed(&format!("models/{model}.gguf")))
            .arg("--chat-template-file")
            .arg(template)
            .args(["--alias", model, "--ctx-size", "8192"])
            .args(["--threads", &threads()])
            .args(["--port", &port.to_string()])
            .args(flags);
        // conda-forge's build has no half-precision instructions, so it writes faster in f32.
        command.args(["--flash-attn", "off", "-ctk", "f32", "-ctv", "f32"]);
        command
    }
}

/// Ollama with its default window, and SmolLM2-135M under the two names below.
pub struct Ollama {
    process: Listener,
    home: TempDir,
}

impl Ollama {
    /// With a template that carries tools.
    pub const MODEL: &str = "smol135-tools";
    /// With the model's own template, which does not.
    pub const MODEL_WITHOUT_TOOLS: &str = "smol135";

    pub fn start() -> Self {
        let home = TempDir::new().unwrap();
        let port = free_port();
        let mut serve = ollama(home.path(), &format!("127.0.0.1:{port}"));
        serve.arg("serve");
        let process = Listener::start(serve, port, "api/version");
        let server = Self { process, home };

        let plain = server.home.path().join("Modelfile");
        let weights = installed("models/smol135.gguf");
        let text = format!(
            "FROM {}\nPARAMETER num_thread {}\n",
            weights.display(),
            threads()
        );
        std::fs::write(&plain, text).unwrap();
        for (name, file) in [
            (Self::MODEL_WITHOUT_TOOLS, plain),
            (Self::MODEL, checkout("packaging/tools.Modelfile")),
        ] {
            let mut create = ollama(server.home.path(), &server.url());
            run(create.args(["create", name, "--file"]).arg(file));
        }
        server
    }

    /// A private mm that uses this server.
    pub fn fixture(&self) -> Fixture {
        self.process.fixture("ollama", Self::MODEL)
    }

    /// The URL without `/v1`.
    pub fn url(&self) -> String {
        self.process.url()
    }
}

/// The `ollama` command, aimed at `host`.
pub fn ollama(home: &Path, host: &str) -> Command {
    let mut command = Command::new(installed("ollama/bin/ollama"));
    command
        .env_clear()
        .env("HOME", home)
        .env("OLLAMA_HOST", host)
        .env("OLLAMA_NO_CLOUD", "1");
    command
}

/// A port of loopback that nothing listens on.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
    listener.local_addr().expect("it is bound").port()
}

/// A server on loopback that dies, with its children, when this is dropped.
pub struct Listener {
    child: Child,
    port: u16,
}

impl Listener {
    /// Waits until `route` answers with success. The log goes to the test's captured output, so a
    /// failure shows it.
    pub fn start(mut command: Command, port: u16, route: &str) -> Self {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .expect("the server starts");
        let log = BufReader::new(child.stderr.take().unwrap());
        thread::spawn(move || {
            for line in log.split(b'\n').map_while(Result::ok) {
                eprintln!("{}", String::from_utf8_lossy(&line));
            }
        });

        let mut listener = Self { child, port };
        let mut check = listener.curl(route);
        check.args(["--max-time", "5"]);
        let deadline = Instant::now() + START_DEADLINE;
        while !check.output().expect("curl starts").status.success() {
            let ended = listener.child.try_wait().expect("it is our child");
            assert_eq!(ended, None, "{command:?} ended");
            assert!(Instant::now() < deadline, "{command:?} never got ready");
            thread::sleep(Duration::from_millis(50));
        }
        listener
    }

    fn curl(&self, route: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--fail-with-body", "--silent", "--noproxy", "*"]);
        curl.arg(format!("{}/{route}", self.url()));
        curl
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn fixture(&self, provider: &str, model: &str) -> Fixture {
        let base_url = format!("{}/v1", self.url());
        let settings = json!({"provider": provider, "base_url": base_url, "model": model});
        let fixture = Fixture::new();
        fixture.configure(&settings.to_string());
        fixture
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.child.wait().ok();
    }
}
