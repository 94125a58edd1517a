//! The daemon's way onto an enclosure's loopback, and the ports that it forwards there.

use std::{
    collections::{HashMap, HashSet},
    io::{self, ErrorKind, Write},
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr},
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpSocket, TcpStream},
    task::{JoinSet, block_in_place},
    time::sleep,
};

use super::descriptors;
use crate::tools::listening;

const MAX_FORWARDED: usize = 64;
/// How long a port stays taken on the host after its server has gone.
const SWEEP_PERIOD: Duration = Duration::from_millis(500);
const LOOPBACKS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

pub struct Loopback {
    /// To the holder, which makes the sockets.
    channel: Mutex<UnixStream>,
    holder: u32,
    servers: Mutex<Servers>,
}

#[derive(Default)]
struct Servers {
    by_port: HashMap<u16, Server>,
    is_swept: bool,
}

#[derive(Default)]
struct Server {
    /// It may have a socket for each family.
    addresses: Vec<SocketAddr>,
    host_port: Option<u16>,
    forwarding: JoinSet<()>,
}

impl Loopback {
    pub fn new(channel: UnixStream, holder: u32) -> Self {
        Self {
            channel: Mutex::new(channel),
            holder,
            servers: Mutex::default(),
        }
    }

    /// Tells the holder to end.
    pub fn close(&self) {
        _ = self.channel.lock().shutdown(Shutdown::Both);
        self.servers.lock().by_port.clear();
    }

    /// A new socket inside, of this address's family.
    pub fn socket(&self, address: IpAddr) -> io::Result<TcpSocket> {
        let (socket, _) = block_in_place(|| {
            let mut channel = self.channel.lock();
            channel.write_all(&[address.is_ipv6().into()])?;
            descriptors::receive(&*channel)
        })?;
        Ok(TcpSocket::from_std_stream(socket.into()))
    }

    pub fn has_server(&self, port: u16) -> bool {
        self.servers.lock().by_port.contains_key(&port)
    }

    /// Has a command's socket listen, and forwards the host's port of that number to it, or another
    /// if that one is taken or `reserved`. Returns the port inside, and the host's.
    pub fn listen(
        self: &Arc<Self>,
        socket: OwnedFd,
        backlog: i32,
        reserved: Option<u16>,
    ) -> io::Result<(u16, Option<u16>)> {
        // Held from before the port listens, so that no sweep comes between.
        let mut servers = self.servers.lock();
        rustix::net::listen(&socket, backlog)?;
        let mut address = net::TcpListener::from(socket).local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(LOOPBACKS[usize::from(address.is_ipv6())]);
        }
        if !std::mem::replace(&mut servers.is_swept, true) {
            tokio::spawn(self.clone().sweep());
        }
        let (port, has_room) = (address.port(), servers.by_port.len() < MAX_FORWARDED);
        let server = servers.by_port.entry(port).or_default();
        if !server.addresses.contains(&address) {
            server.addresses.push(address);
        }
        if server.host_port.is_none() && has_room {
            let same = (reserved != Some(port)).then(|| bind_on_host(port).ok());
            let listeners = same.flatten().or_else(|| bind_on_host(0).ok());
            for listener in listeners.unwrap_or_default() {
                server.host_port = listener.local_addr().ok().map(|it| it.port());
                (server.forwarding).spawn(self.clone().forward(listener, port));
            }
        }
        Ok((port, server.host_port))
    }

    /// Gives the host back the ports of servers that have gone. Returns whether any is left.
    pub fn release_ports(&self) -> bool {
        let mut servers = self.servers.lock();
        if !servers.by_port.is_empty() {
            let listening = listening_ports(&self.holder.to_string());
            servers.by_port.retain(|port, _| listening.contains(port));
        }
        !servers.by_port.is_empty()
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(SWEEP_PERIOD).await;
            block_in_place(|| self.release_ports());
            let mut servers = self.servers.lock();
            if servers.by_port.is_empty() {
                servers.is_swept = false;
                return;
            }
        }
    }

    async fn forward(self: Arc<Self>, listener: TcpListener, port: u16) {
        loop {
            let Ok((outside, _)) = listener.accept().await else {
                // Out of descriptors, for now.
                sleep(SWEEP_PERIOD).await;
                continue;
            };
            let loopback = self.clone();
            tokio::spawn(async move { relay(loopback.connect(port).await?, outside).await });
        }
    }

    async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let addresses = (self.servers.lock().by_port.get(&port)).map(|it| it.addresses.clone());
        for address in addresses.unwrap_or_default() {
            if let Ok(stream) = self.socket(address.ip())?.connect(address).await {
                return Ok(stream);
            }
        }
        Err(ErrorKind::ConnectionRefused.into())
    }
}

pub async fn relay(mut inside: TcpStream, mut outside: TcpStream) -> io::Result<()> {
    inside.set_nodelay(true)?;
    outside.set_nodelay(true)?;
    copy_bidirectional(&mut inside, &mut outside).await?;
    Ok(())
}

/// Takes the port in both families or in neither: `localhost` may mean either to a browser.
fn bind_on_host(mut port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for ip in LOOPBACKS {
        match net::TcpListener::bind((ip, port)) {
            Ok(listener) => {
                port = listener.local_addr()?.port();
                listener.set_nonblocking(true)?;
                listeners.push(listener.try_into()?);
            }
            Err(error) if ip.is_ipv4() || error.kind() == ErrorKind::AddrInUse => {
                return Err(error);
            }
            // The host has no IPv6.
            Err(_) => {}
        }
    }
    Ok(listeners)
}

/// The TCP ports that listen in the network of a process, as `/proc` names it.
pub fn listening_ports(process: &str) -> HashSet<u16> {
    listening::sockets(process)
        .into_iter()
        .map(|(port, _)| port)
        .collect()
}
