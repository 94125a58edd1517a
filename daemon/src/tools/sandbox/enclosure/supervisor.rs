//! Answers the `connect` and `listen` calls of one command.

use std::{
    io,
    net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use futures_util::future::{MaybeDone, maybe_done};
use rustix::io::Errno;
use tokio::{
    io::Interest,
    net::{TcpStream, UnixStream},
    task::{JoinSet, block_in_place},
    time::timeout,
};
use tokio_util::sync::DropGuard;

use super::{
    calls::{Call, Calls},
    descriptors,
    loopback::{self, Loopback},
};
use crate::tools::sandbox::network::{Destination, Gate, Names};

/// A held `connect` stops its thread, timers and all. So one to a slow host succeeds after this
/// long, and its connection closes if the host never answers.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

pub struct Supervisor {
    pub loopback: Arc<Loopback>,
    pub names: Arc<Names>,
    pub gate: Arc<Gate>,
}

impl Supervisor {
    /// Drops `running` when the command's last process has ended.
    pub async fn run(self, channel: UnixStream, running: DropGuard) -> io::Result<()> {
        let receive = || descriptors::receive(&channel);
        let calls = Calls::new(channel.async_io(Interest::READABLE, receive).await?.0)?;
        drop(channel);
        let (this, mut answering) = (Arc::new(self), JoinSet::new());
        while let Some(call) = calls.next().await {
            while answering.try_join_next().is_some() {}
            answering.spawn(this.clone().answer(call));
        }
        drop(running);
        block_in_place(|| this.loopback.release_ports());
        // What the command sent last may still be on its way.
        _ = timeout(Duration::from_secs(10), answering.join_all()).await;
        Ok(())
    }

    async fn answer(self: Arc<Self>, call: Call) -> Option<()> {
        let Some(backlog) = call.backlog() else {
            return self.connect(call).await;
        };
        let reserved = self.gate.reach.model_port();
        let listening = block_in_place(|| {
            let socket = call.socket()?;
            Some(self.loopback.listen(socket, backlog, reserved))
        })?;
        call.answer(listening.map(|(port, host_port)| self.gate.listened(port, host_port)));
        None
    }

    /// Leaves to the kernel each call that it does not answer, which then stays inside.
    async fn connect(&self, call: Call) -> Option<()> {
        let address = block_in_place(|| call.address())?;
        let destination = self.names.destination(address);
        if destination.is_loopback() && self.loopback.has_server(address.port()) {
            return None;
        }
        let socket = net::TcpStream::from(block_in_place(|| call.socket())?);
        // Some programs call `connect` again to learn how it went.
        socket.peer_addr().err()?;
        if !self.may_leave(&destination).await {
            return None;
        }
        let mut opening = Box::pin(maybe_done(self.gate.open(&destination)));
        _ = timeout(LONGEST_HOLD, &mut opening).await;
        if let MaybeDone::Done(Err(_)) = &*opening {
            call.answer(opening.as_mut().take_output()?.map(drop));
            return None;
        }
        let inside = self.pick_up(call, socket.into(), address.ip()).await.ok()?;
        (&mut opening).await;
        let outside = opening.as_mut().take_output()?.ok()?;
        loopback::relay(inside, outside).await.ok()
    }

    async fn may_leave(&self, destination: &Destination) -> bool {
        if !block_in_place(|| self.gate.reach.is_barred(destination)) {
            return self.gate.admit(destination).await;
        }
        let is_served = || loopback::listening_ports("self").contains(&destination.port);
        block_in_place(|| self.gate.barred(destination, is_served));
        false
    }

    /// Connects the command's socket to one of the daemon's inside, and returns that one.
    async fn pick_up(&self, call: Call, socket: OwnedFd, wanted: IpAddr) -> io::Result<TcpStream> {
        let (ipv4, ipv6) = (Ipv4Addr::LOCALHOST, Ipv6Addr::LOCALHOST);
        let target: IpAddr = match wanted {
            IpAddr::V4(_) => ipv4.into(),
            IpAddr::V6(ip) if ip.to_ipv4_mapped().is_some() => ipv4.to_ipv6_mapped().into(),
            IpAddr::V6(_) => ipv6.into(),
        };
        let listener = self.loopback.socket(target.to_canonical())?;
        listener.bind((target.to_canonical(), 0).into())?;
        let listener = listener.listen(1)?;
        let target = SocketAddr::new(target, listener.local_addr()?.port());
        let connected = block_in_place(|| rustix::net::connect(&socket, &target));
        let port = net::TcpStream::from(socket).local_addr()?.port();
        call.answer(connected.map_err(Into::into));
        if let Some(error) = connected.err().filter(|&it| it != Errno::INPROGRESS) {
            return Err(error.into());
        }
        let (stream, peer) = timeout(LONGEST_HOLD, listener.accept()).await??;
        // Another process of the session may have been quicker.
        (peer.port() == port)
            .then_some(stream)
            .ok_or_else(|| Errno::CONNRESET.into())
    }
}
