//! One conversation with an MCP server, over its standard streams or streamable HTTP.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use rmcp::{
    ClientHandler, ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CallToolResult, ClientConfig, Implementation,
        ProtocolVersion, ServerResult,
    },
    service::{
        ClientInitializeError, NotificationContext, PeerRequestOptions, RequestHandle,
        RunningService,
    },
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Map, Value};
use tokio::{process::Command, sync::mpsc, task::block_in_place, time::timeout};

use super::process::Process;
use crate::{
    config::{Environment, McpServer},
    core::chat::ToolSpec,
    files::path,
};

/// Long enough for `npx` or `uvx` to download a server.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// Variables that differ between a user's terminals. They are left out, so that those share a server.
const OF_THE_TERMINAL: [&str; 16] = [
    "_",
    "ALACRITTY_WINDOW_ID",
    "COLUMNS",
    "GNOME_TERMINAL_SCREEN",
    "GPG_TTY",
    "ITERM_SESSION_ID",
    "KITTY_WINDOW_ID",
    "LINES",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "SSH_TTY",
    "TERM_SESSION_ID",
    "TMUX_PANE",
    "WEZTERM_PANE",
    "WINDOWID",
];

/// All that decides how a server is started or reached.
#[derive(PartialEq)]
pub struct Launch {
    config: McpServer,
    directory: PathBuf,
    environment: Environment,
}

impl Launch {
    /// `neutral` is an empty directory of mm's own.
    pub fn new(
        config: &McpServer,
        project: &Path,
        neutral: &Path,
        environment: &Environment,
    ) -> Self {
        // Launchers such as `npx` and `python -m` run what they find in their directory, and a
        // cloned repository must not get to choose that.
        let directory = match &config.cwd {
            Some(cwd) => environment.absolute(cwd, project),
            None => neutral.into(),
        };
        let is_used =
            |(name, _): &(&str, &str)| config.command.is_some() && !OF_THE_TERMINAL.contains(name);
        Self {
            config: McpServer {
                tools: None,
                ..config.clone()
            },
            directory,
            environment: environment.iter().filter(is_used).collect(),
        }
    }
}

type Service = RunningService<RoleClient, Client>;

pub struct Connection {
    service: Service,
    process: Option<Process>,
    is_broken: AtomicBool,
}

/// Tells of a change to the server's tools. Notices that arrive during a refresh count as one.
#[derive(Clone)]
struct Client(mpsc::Sender<()>);

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.client_info = Implementation::new("mm", env!("CARGO_PKG_VERSION"));
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        _ = self.0.try_send(());
    }
}

/// The server is there, and did not take the first request.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refused(String);

impl Connection {
    pub async fn open(launch: &Launch, on_new_tools: mpsc::Sender<()>) -> anyhow::Result<Self> {
        let client = Client(on_new_tools);
        let begin = async |lifecycle| {
            let client = client.clone();
            match (&launch.config.command, &launch.config.url) {
                (Some(program), None) => start(program, launch, client, lifecycle).await,
                (None, Some(url)) => Ok((dial(url, launch, client, lifecycle).await?, None)),
                _ => bail!("give it either a `command` or a `url`"),
            }
        };
        // `initialize` goes first: an older server may meet `server/discover` with silence, which
        // rmcp's own way of choosing waits 10 s for.
        let open = async {
            match begin(ClientLifecycleMode::Initialize).await {
                Err(error) if error.is::<Refused>() => {
                    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
                    let discover = ClientLifecycleMode::Discover { preferred_versions };
                    begin(discover).await.map_err(|_| error)
                }
                opened => opened,
            }
        };
        let opened = timeout(START_TIMEOUT, open).await;
        let (service, process) =
            opened.map_err(|_| anyhow!("it did not answer in 2 minutes"))??;
        Ok(Self {
            service,
            process,
            is_broken: AtomicBool::new(false),
        })
    }

    pub fn is_alive(&self) -> bool {
        !self.is_broken.load(Ordering::Relaxed) && !self.service.is_transport_closed()
    }

    pub fn instructions(&self) -> String {
        let info = self.service.peer_info();
        let text = info.as_ref().and_then(|info| info.instructions.as_deref());
        text.unwrap_or_default().trim().into()
    }

    pub async fn list(&self) -> anyhow::Result<Vec<ToolSpec>> {
        let tools = timeout(START_TIMEOUT, self.service.list_all_tools()).await;
        let tools = tools.map_err(|_| anyhow!("it did not list its tools in 2 minutes"))?;
        let tools = tools.map_err(|error| self.explain(error))?;
        Ok(tools.into_iter().map(spec).collect())
    }

    pub async fn call(
        &self,
        tool: String,
        arguments: Map<String, Value>,
    ) -> anyhow::Result<CallToolResult> {
        let parameters = CallToolRequestParams::new(tool).with_arguments(arguments);
        let request = CallToolRequest::new(parameters).into();
        let options = PeerRequestOptions::no_options();
        let sent = self.service.send_cancellable_request(request, options);
        let mut pending = Pending(None);
        let handle = (pending.0).insert(sent.await.map_err(|error| self.explain(error))?);
        let response = timeout(CALL_TIMEOUT, &mut handle.rx).await;
        let response = response.map_err(|_| anyhow!("it did not answer in 10 minutes"))?;
        pending.0 = None;
        let response = response.unwrap_or(Err(ServiceError::TransportClosed));
        match response.map_err(|error| self.explain(error))? {
            ServerResult::CallToolResult(result) => Ok(result),
            _ => bail!("its answer is not a tool's result"),
        }
    }

    pub async fn close(mut self) {
        _ = self.service.close_with_timeout(CLOSE_TIMEOUT).await;
        if let Some(process) = self.process {
            process.end().await;
        }
    }

    fn explain(&self, error: ServiceError) -> anyhow::Error {
        match error {
            ServiceError::McpError(error) => anyhow!("{}", error.message),
            ServiceError::TransportClosed | ServiceError::TransportSend(_) => {
                self.is_broken.store(true, Ordering::Relaxed);
                anyhow!("it stopped or cannot be reached. The next call tries it afresh.")
            }
            error => error.into(),
        }
    }
}

fn spec(tool: rmcp::model::Tool) -> ToolSpec {
    let mut schema = (*tool.input_schema).clone();
    schema.shift_remove("$schema");
    // A server's own order of keys may differ from one start to the next.
    let mut parameters = Value::Object(schema);
    parameters.sort_all_objects();
    ToolSpec {
        name: tool.name.into(),
        other_names: "",
        description: tool.description.unwrap_or_default().into(),
        parameters,
    }
}

/// A request that tells the server if it is dropped unanswered.
struct Pending(Option<RequestHandle<RoleClient>>);

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(handle) = self.0.take() {
            tokio::spawn(handle.cancel(None));
        }
    }
}

async fn start(
    program: &str,
    launch: &Launch,
    client: Client,
    lifecycle: ClientLifecycleMode,
) -> anyhow::Result<(Service, Option<Process>)> {
    let config = &launch.config;
    if config.cwd.is_none() {
        block_in_place(|| path::create_private(&launch.directory))?;
    }
    let mut command = Command::new(program);
    command
        .args(&config.args)
        .current_dir(&launch.directory)
        .env_clear()
        .envs(launch.environment.iter())
        .envs(config.api_key_env.as_ref().zip(config.key.as_ref()))
        .envs(&config.env);
    let spawned = block_in_place(|| Process::spawn(command));
    let (process, streams) = spawned.with_context(|| format!("cannot run {program}"))?;
    match client.serve_with_lifecycle(streams, lifecycle).await {
        Ok(service) => Ok((service, Some(process))),
        Err(ClientInitializeError::JsonRpcError(error)) => {
            process.end().await;
            bail!(Refused(format!(
                "{program} did not start: {}",
                error.message
            )))
        }
        Err(error) => match process.end().await {
            words if words.is_empty() => bail!("{program} did not start: {error}"),
            words => bail!("{program} stopped: {words}"),
        },
    }
}

async fn dial(
    url: &str,
    launch: &Launch,
    client: Client,
    lifecycle: ClientLifecycleMode,
) -> anyhow::Result<Service> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    if let Some(variable) = &launch.config.api_key_env {
        let key = launch.config.key.as_ref();
        config = config.auth_header(key.with_context(|| format!("{variable} is not set"))?);
    }
    for (name, value) in &launch.config.headers {
        (config.custom_headers).insert(name.try_into()?, value.try_into()?);
    }
    // A redirect would take the key elsewhere, and a proxy would be the daemon's, not the client's.
    let mut http = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    let url = url::Url::parse(url).context("its `url` is not valid")?;
    if url.scheme() == "http" {
        http = http.tls_certs_only([]);
    }
    let transport =
        StreamableHttpClientTransport::with_client(block_in_place(|| http.build())?, config);
    let service = client.serve_with_lifecycle(transport, lifecycle).await;
    service.map_err(|error| match error {
        error if error.is_authorization_required() => anyhow!("it wants a key: see `api_key_env`"),
        ClientInitializeError::TransportError { error, .. } => {
            // The path and the query may hold a key.
            let origin = url.origin().ascii_serialization();
            let cause = error.error.to_string().replace(url.as_str(), &origin);
            // A refusal with an HTTP status arrives like this too.
            Refused(format!("it cannot be reached: {cause}")).into()
        }
        ClientInitializeError::JsonRpcError(error) => Refused(error.message.into()).into(),
        error => error.into(),
    })
}
