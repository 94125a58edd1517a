//! The sandbox's name server. It gives each name a stand-in address and asks nobody, so a look-up
//! carries nothing out, and a later connection to that address says which name is meant.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use parking_lot::Mutex;
use simple_dns::{
    CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE,
    rdata::{A, RData},
};
use tokio::net::UdpSocket;

use super::reach::Destination;

/// The start of a range that is reserved for benchmarks, and so is no real host's.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: usize = 1 << 14;

#[derive(Default)]
pub struct Names(Mutex<Vec<String>>);

impl Names {
    pub const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 53);

    pub async fn serve(self: Arc<Self>, socket: UdpSocket) {
        let mut query = [0; 1500];
        while let Ok((length, asker)) = socket.recv_from(&mut query).await {
            if let Some(reply) = self.reply(&query[..length]) {
                _ = socket.send_to(&reply, asker).await;
            }
        }
    }

    pub fn destination(&self, address: SocketAddr) -> Destination {
        let ip = address.ip().to_canonical();
        let index = match ip {
            IpAddr::V4(ip) => ip.to_bits().checked_sub(FIRST),
            IpAddr::V6(_) => None,
        };
        let name = index.and_then(|index| self.0.lock().get(index as usize).cloned());
        Destination {
            host: name.unwrap_or_else(|| ip.to_string()),
            port: address.port(),
        }
    }

    /// Only a question for an IPv4 address gets a record.
    fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?.clone();
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if question.qtype == QTYPE::TYPE(TYPE::A)
            && let Some(address) = self.address(&question.qname.to_string().to_lowercase())
        {
            let (name, data) = (question.qname.clone(), RData::A(A { address }));
            (reply.answers).push(ResourceRecord::new(name, CLASS::IN, 60, data));
        }
        reply.questions.push(question);
        reply.build_bytes_vec().ok()
    }

    fn address(&self, name: &str) -> Option<u32> {
        let machine = rustix::system::uname();
        let is_machine = (name.as_bytes()).eq_ignore_ascii_case(machine.nodename().to_bytes());
        if is_machine || name.rsplit('.').next() == Some("localhost") {
            return Some(Ipv4Addr::LOCALHOST.to_bits());
        }
        // The user will read the name in an approval.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let mut names = self.0.lock();
        if names.len() < MAX_NAMES
            && name.chars().all(is_plain)
            && !names.iter().any(|it| it == name)
        {
            names.push(name.into());
        }
        Some(FIRST + names.iter().position(|it| it == name)? as u32)
    }
}
