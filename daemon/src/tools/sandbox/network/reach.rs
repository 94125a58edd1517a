//! What stays out of reach although the network is allowed: this machine and the model server.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr, UdpSocket},
    sync::OnceLock,
};

use tokio::{net::lookup_host, task::block_in_place};
use url::Url;

use crate::{config::Environment, tools::sandbox::packages};

#[derive(PartialEq)]
pub struct Destination {
    /// A name or an IP address.
    pub host: String,
    pub port: u16,
}

pub struct Reach {
    /// The ports of this machine that the settings open to commands.
    ports: Vec<u16>,
    model_server: Option<Destination>,
    environment: Environment,
    mirrors: OnceLock<Vec<Destination>>,
}

impl Destination {
    fn of(url: &Url) -> Option<Self> {
        Some(Self {
            host: url.host_str()?.trim_matches(['[', ']']).into(),
            port: url.port_or_known_default()?,
        })
    }

    pub fn is_loopback(&self) -> bool {
        let is_own = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
        self.host == "localhost" || self.host.parse().is_ok_and(is_own)
    }

    fn is_same(&self, other: &Self) -> bool {
        self == other || self.port == other.port && self.is_loopback() && other.is_loopback()
    }

    async fn look_up(&self) -> io::Result<Vec<SocketAddr>> {
        let found = lookup_host((&*self.host, self.port)).await?;
        let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
        Ok(found.map(plain).collect())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl Reach {
    pub fn new(ports: &[u16], model_server: Option<&Url>, environment: &Environment) -> Self {
        Self {
            ports: ports.into(),
            model_server: model_server.and_then(Destination::of),
            environment: environment.clone(),
            mirrors: OnceLock::new(),
        }
    }

    /// A command that got this port on the host could pose as the model server.
    pub fn model_port(&self) -> Option<u16> {
        self.model_server.as_ref().map(|server| server.port)
    }

    /// Whether it needs no approval.
    pub fn is_granted(&self, destination: &Destination) -> bool {
        destination.is_loopback() && self.ports.contains(&destination.port)
    }

    /// What can be told without looking up a name.
    pub fn is_barred(&self, destination: &Destination) -> bool {
        let is_model_server = (self.model_server.iter()).any(|it| it.is_same(destination));
        let bars = |ip| self.bars(destination, ip);
        is_model_server || destination.host.parse().is_ok_and(bars)
    }

    /// The addresses that may be tried, IPv4 first. None are left of a host that is barred.
    pub async fn addresses(&self, destination: &Destination) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = destination.look_up().await?;
        addresses.retain(|it| !block_in_place(|| self.bars(destination, it.ip())));
        if let Some(server) = (self.model_server.iter()).find(|it| it.port == destination.port) {
            let barred = server.look_up().await.unwrap_or_default();
            let is_here = barred.iter().any(|it| is_local(it.ip()));
            addresses.retain(|it| !(barred.contains(it) || is_here && is_local(it.ip())));
        }
        addresses.sort_by_key(SocketAddr::is_ipv6);
        Ok(addresses)
    }

    fn bars(&self, destination: &Destination, ip: IpAddr) -> bool {
        let find = || {
            let urls = packages::mirrors(&self.environment);
            urls.iter().filter_map(Destination::of).collect()
        };
        let is_mirror =
            || (self.mirrors.get_or_init(find).iter()).any(|it| it.is_same(destination));
        let is_granted = ip.is_loopback() && self.ports.contains(&destination.port);
        is_local(ip) && !is_granted && !is_mirror()
    }
}

/// Whether an address is this machine's, or one of those at which clouds hand out its credentials.
fn is_local(ip: IpAddr) -> bool {
    let is_reserved = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.octets()[0] == 0,
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.segments()[..2] == [0xfd00, 0xec2],
    };
    // Only an address of this machine can be bound.
    is_reserved || ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_machine_and_the_model_server_are_barred() {
        let environment = [("PIP_INDEX_URL", "http://localhost:3141/simple")];
        let server = "http://192.0.2.7:8080/v1".parse().unwrap();
        let reach = Reach::new(&[5432], Some(&server), &environment.into_iter().collect());
        for (host, port, is_barred) in [
            ("127.0.0.1", 3000, true),
            ("127.9.9.9", 3000, true),
            ("0.0.0.0", 3000, true),
            ("169.254.1.1", 80, true),
            ("192.0.2.7", 8080, true),
            ("192.0.2.7", 443, false),
            ("127.0.0.1", 5432, false),
            ("::1", 3141, false),
        ] {
            let host = host.into();
            let destination = Destination { host, port };
            assert_eq!(reach.is_barred(&destination), is_barred, "{destination}");
        }
    }
}
