//! Has seccomp hold each `connect` and `listen` of a command until the daemon has answered it.

use std::{
    fs::File,
    io, mem,
    net::{IpAddr, SocketAddr},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    sync::Arc,
};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use rustix::{
    net::{ipproto, sockopt},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::descriptors;
use crate::{files::path, tools::sandbox::namespace::checked};

/// Sends the daemon its end over standard input, which then becomes `/dev/null`.
#[expect(unsafe_code, reason = "std cannot replace its standard input")]
pub fn report_to_daemon() -> io::Result<()> {
    descriptors::send(io::stdin(), trap()?, 0)?;
    let nothing = File::open("/dev/null")?;
    // SAFETY: nothing owns descriptor 0.
    checked(unsafe { libc::dup2(nothing.as_raw_fd(), 0) }.into()).map(drop)
}

/// Returns the descriptor on which the calls of this process and its descendants arrive.
#[expect(unsafe_code, reason = "seccompiler cannot make a listener")]
pub fn trap() -> io::Result<OwnedFd> {
    let step = |code: u32, k, jt| libc::sock_filter {
        code: code as u16,
        jt,
        jf: 0,
        k,
    };
    // The sandbox's other filter refuses foreign architectures, whose numbers differ.
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_connect as u32, 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_listen as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // A signal with a handler does not interrupt a call that the daemon is working on.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the program outlives the call, which returns a new descriptor.
    unsafe {
        let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
        Ok(OwnedFd::from_raw_fd(checked(listener)?))
    }
}

/// The daemon's end.
pub struct Calls(AsyncFd<OwnedFd>);

/// A call that waits. Dropping it lets the kernel carry it out, unless it has an `outcome`.
pub struct Call {
    calls: Arc<Calls>,
    report: libc::seccomp_notif,
    outcome: Option<io::Result<()>>,
}

impl Calls {
    #[expect(unsafe_code, reason = "tokio has no safe way to watch a descriptor")]
    pub fn new(listener: OwnedFd) -> io::Result<Arc<Self>> {
        // SAFETY: an owned descriptor stays open until it is dropped.
        let listener = unsafe { AsyncFd::register_with_interest(listener, Interest::READABLE) }?;
        Ok(Arc::new(Self(listener)))
    }

    /// `None` once the command's last process has ended.
    #[expect(unsafe_code, reason = "libc has no wrappers for seccomp's listener")]
    pub async fn next(self: &Arc<Self>) -> Option<Call> {
        loop {
            let mut ready = self.0.readable().await.ok()?;
            let mut state = libc::pollfd {
                fd: self.0.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            };
            // SAFETY: `state` outlives the call. It is needed because receiving always blocks.
            if unsafe { libc::poll(&raw mut state, 1, 0) } == 0 {
                ready.clear_ready();
            } else if state.revents & libc::POLLHUP != 0 {
                return None;
            } else if state.revents & libc::POLLIN != 0 {
                // SAFETY: it holds only numbers.
                let mut report: libc::seccomp_notif = unsafe { mem::zeroed() };
                // It fails if the caller has just been interrupted.
                if self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut report) {
                    return Some(Call {
                        calls: self.clone(),
                        report,
                        outcome: None,
                    });
                }
            }
        }
    }

    #[expect(unsafe_code, reason = "libc has no wrappers for seccomp's listener")]
    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> bool {
        // SAFETY: each caller in this file passes the type that its request takes.
        unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) == 0 }
    }
}

impl Call {
    /// The backlog, if the call is a `listen`.
    pub fn backlog(&self) -> Option<i32> {
        let is_listen = i64::from(self.report.data.nr) == libc::SYS_listen;
        is_listen.then_some(self.report.data.args[1] as i32)
    }

    /// Where a `connect` leads, if that is an IP address.
    pub fn address(&self) -> Option<SocketAddr> {
        let [_, pointer, length, ..] = self.report.data.args;
        let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
        let length = bytes.len().min(length as u32 as usize);
        let memory = File::open(format!("/proc/{}/mem", self.report.pid)).ok()?;
        memory.read_exact_at(&mut bytes[..length], pointer).ok()?;
        let ip = match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
            libc::AF_INET => IpAddr::from(*bytes[4..].first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*bytes[8..].first_chunk::<16>()?),
            _ => return None,
        };
        Some((ip, u16::from_be_bytes([bytes[2], bytes[3]])).into())
    }

    /// The caller's socket, if it is for TCP.
    pub fn socket(&self) -> Option<OwnedFd> {
        let status = path::read_text(format!("/proc/{}/status", self.report.pid).as_ref());
        let process = status.lines().find_map(|it| it.strip_prefix("Tgid:"))?;
        let process = Pid::from_raw(process.trim().parse().ok()?)?;
        let process = pidfd_open(process, PidfdFlags::empty()).ok()?;
        // While the call waits, its caller's id cannot have become another process's.
        let mut id = self.report.id;
        (self
            .calls
            .control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id))
        .then_some(())?;
        let number = self.report.data.args[0] as i32;
        let socket = pidfd_getfd(process, number, PidfdGetfdFlags::empty()).ok()?;
        (sockopt::socket_protocol(&socket) == Ok(Some(ipproto::TCP))).then_some(socket)
    }

    pub fn answer(mut self, outcome: io::Result<()>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let (error, flags) = match &self.outcome {
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Some(Ok(())) => (0, 0),
            Some(Err(error)) => (-error.raw_os_error().unwrap_or(libc::ENETUNREACH), 0),
        };
        let mut response = libc::seccomp_notif_resp {
            id: self.report.id,
            val: 0,
            error,
            flags,
        };
        (self.calls).control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }
}
