//! A model server that answers from a script, and checks every request that it gets.

mod cache;
mod chat;
mod checks;
mod gate;
mod options;
mod reply;
mod request;
mod routes;
mod stream;
pub mod template;

use std::{
    collections::{HashMap, VecDeque},
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

use tokio::{net::TcpSocket, sync::oneshot};

use self::checks::Checks;
pub use self::{
    cache::Cache,
    gate::Gate,
    options::{Dialect, MODEL, Options},
    reply::{Reply, call, capture, reasoning, status, text},
    request::Request,
};
use crate::eventually;

/// Runs on a thread of its own. Dropping it fails the test if a request broke an invariant.
pub struct Server {
    state: Shared,
    /// Bound but not listening: it keeps the port ours while the server is stopped.
    reservation: TcpSocket,
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    options: Options,
    script: VecDeque<Reply>,
    otherwise: Option<Reply>,
    preread_script: VecDeque<Reply>,
    routes: HashMap<String, Reply>,
    cache: Cache,
    checks: Checks,
    chats: Vec<Request>,
    prereads: Vec<Request>,
    others: Vec<Request>,
    /// How many call ids have been given out.
    calls: usize,
    /// How often the server has started.
    starts: usize,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|lock| lock.into_inner())
    }
}

impl Server {
    pub fn start(options: impl Into<Options>) -> Self {
        let state = State {
            options: options.into(),
            script: VecDeque::new(),
            otherwise: None,
            preread_script: VecDeque::new(),
            routes: HashMap::new(),
            cache: Cache::default(),
            checks: Checks::default(),
            chats: Vec::new(),
            prereads: Vec::new(),
            others: Vec::new(),
            calls: 0,
            starts: 0,
        };
        let server = Self {
            state: Shared(Arc::new(Mutex::new(state))),
            reservation: bind((Ipv4Addr::LOCALHOST, 0).into()),
            running: Mutex::default(),
        };
        server.resume();
        server
    }

    /// Breaks every connection, forgets the cache, and refuses connections until `resume`.
    pub fn stop(&self) {
        if let Some((stop, thread)) = self.running.lock().expect("no panic").take() {
            drop(stop);
            thread.join().ok();
        }
        self.forget();
    }

    /// Listens again, on the same port.
    pub fn resume(&self) {
        self.state.lock().starts += 1;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().expect("a runtime");
        let listener = {
            let _context = runtime.enter();
            bind(self.address()).listen(1024).expect("the port is ours")
        };
        let app = axum::Router::new().fallback(routes::handle);
        let app = app.with_state(self.state.clone());
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            runtime.spawn(axum::serve(listener, app).into_future());
            runtime.block_on(stopped).ok();
        });
        *self.running.lock().expect("no panic") = Some((stop, thread));
    }

    pub fn address(&self) -> SocketAddr {
        self.reservation.local_addr().expect("it is bound")
    }

    /// The value for `base_url`.
    pub fn url(&self) -> String {
        format!("http://{}{}", self.address(), self.dialect().base_path())
    }

    pub fn dialect(&self) -> Dialect {
        self.state.lock().options.dialect
    }

    pub fn options(&self) -> Options {
        self.state.lock().options.clone()
    }

    pub fn set(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.state.lock().options);
    }

    /// Empties the prompt cache.
    pub fn forget(&self) {
        self.state.lock().cache = Cache::default();
    }

    /// Unloads the model, and its cache with it. The next chat request loads it again.
    pub fn unload(&self) {
        self.set(|options| options.loaded = None);
        self.forget();
    }

    /// Adds replies, one for each chat request. A request that finds none fails the test.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().script.extend(replies);
    }

    /// The reply whenever the script is empty.
    pub fn otherwise(&self, reply: Reply) {
        self.state.lock().otherwise = Some(reply);
    }

    /// Replies for the next pre-reads, to hold or fail them. The server answers the rest itself.
    pub fn script_prereads(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().preread_script.extend(replies);
    }

    /// Adds or replaces the route at `path`, such as `/v1/embeddings`.
    pub fn route(&self, path: &str, reply: Reply) {
        self.state.lock().routes.insert(path.into(), reply);
    }

    /// Declares a compaction or a switch: one more request need not extend the one before it.
    pub fn expect_new_prefix(&self) {
        self.state.lock().checks.new_prefixes += 1;
    }

    /// Declares several sessions, forks or clients. Each request must extend its own conversation.
    pub fn expect_conversations(&self) -> &Self {
        self.state.lock().checks.several_conversations = true;
        self
    }

    /// Declares any number of compactions. Between two of them, requests must still grow.
    pub fn expect_compactions(&self) -> &Self {
        self.state.lock().checks.compactions = true;
        self
    }

    /// Returns the broken invariants so far, which then no longer fail the test.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().checks.violations)
    }

    /// Chat requests so far, refused ones too, without pre-reads.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().chats.clone()
    }

    #[track_caller]
    pub fn last_request(&self) -> Request {
        let last = self.state.lock().chats.last().cloned();
        last.expect("a chat request")
    }

    /// Waits for the chat request at this index.
    pub async fn request(&self, index: usize) -> Request {
        let arrived = async || self.state.lock().chats.len() > index;
        eventually(&format!("chat request {index}"), arrived).await;
        self.state.lock().chats[index].clone()
    }

    /// Chat requests with `max_tokens: 1`, and requests to `/completion`.
    pub fn prereads(&self) -> Vec<Request> {
        self.state.lock().prereads.clone()
    }

    /// Probes, and all else that is neither a chat request nor a pre-read.
    pub fn other_requests(&self) -> Vec<Request> {
        self.state.lock().others.clone()
    }

    /// Whether a cached prompt holds `text`.
    pub fn has_read(&self, text: &str) -> bool {
        self.state.lock().cache.holds(text)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        let violations = self.take_violations().join("\n");
        if thread::panicking() {
            eprintln!("{violations}");
        } else {
            assert!(violations.is_empty(), "the server saw:\n{violations}");
        }
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let bind = || {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(true)?;
        socket.set_nodelay(true)?;
        socket.bind(address).map(|()| socket)
    };
    bind().expect("a loopback port")
}
