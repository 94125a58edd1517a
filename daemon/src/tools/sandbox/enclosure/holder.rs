//! `mmd enclosure`: makes the namespaces, and is the first process in them. It makes sockets for
//! the daemon, and when the daemon hangs up or dies, it takes every other process with it.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Read, Write},
    mem,
    net::UdpSocket,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use rustix::{
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open, setsid},
};
use uuid::Uuid;

use super::{calls, descriptors};
use crate::tools::sandbox::{
    namespace::{self, checked},
    network::Names,
    policy::SHARED_MEMORY,
};

/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(1);

/// Call it before any thread starts. It fails if the machine lacks anything that commands need.
pub fn hold(directory: &Path, caches: &[PathBuf]) -> anyhow::Result<()> {
    setsid()?;
    namespace::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWPID)
        .context("cannot make namespaces")?;
    if let Some(first) = namespace::fork()? {
        namespace::exit_like(namespace::wait(first)?);
    }
    let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    mount("proc", "/proc".as_ref(), flags, "").context("cannot mount /proc")?;
    try_supervising().context("cannot follow a command's connections")?;
    raise_loopback().context("cannot set up a loopback")?;
    let is_mounted = |(_, cache): &(usize, &PathBuf)| overlay(cache, directory).is_ok();
    let mounted = caches.iter().enumerate().filter(is_mounted);
    let mounted = mounted.map(|(index, _)| 1 << index).sum();
    reap_orphans();

    let name_server = UdpSocket::bind(Names::SERVER)?;
    name_server.set_nonblocking(true)?;
    descriptors::send(io::stdin(), name_server, mounted)?;
    _ = make_sockets();
    let start = Instant::now();
    signal_all(libc::SIGTERM);
    while signal_all(0) && start.elapsed() < GRACE {
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Each byte from the daemon asks for a TCP socket: 1 for IPv6, else IPv4.
fn make_sockets() -> io::Result<()> {
    let mut channel = File::from(rustix::io::dup(io::stdin())?);
    loop {
        let mut wanted = [0];
        channel.read_exact(&mut wanted)?;
        let family = match wanted {
            [1] => AddressFamily::INET6,
            _ => AddressFamily::INET,
        };
        match socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, None) {
            Ok(socket) => descriptors::send(&channel, socket, 0)?,
            Err(_) => channel.write_all(&[0])?,
        }
    }
}

fn try_supervising() -> io::Result<()> {
    let reports = calls::trap()?;
    let process = pidfd_open(getpid(), PidfdFlags::empty())?;
    pidfd_getfd(process, reports.as_raw_fd(), PidfdGetfdFlags::empty())?;
    Ok(())
}

/// Commands see all that the user's cache holds, and what they write goes into `directory`.
/// Of shared memory they see nothing.
fn overlay(cache: &Path, directory: &Path) -> io::Result<()> {
    if cache == Path::new(SHARED_MEMORY) {
        return mount("tmpfs", cache, libc::MS_NOSUID | libc::MS_NODEV, "");
    }
    let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, cache.as_os_str().as_bytes());
    let layers = ["upper", "work"].map(|name| directory.join(format!("{id}-{name}")));
    layers.iter().try_for_each(fs::create_dir_all)?;
    // By descriptor, since a comma or a colon in a path would end the option.
    let opened = [cache, &layers[0], &layers[1]].map(File::open);
    let mut options = String::from("userxattr");
    for (name, layer) in ["lower", "upper", "work"].iter().zip(&opened) {
        let layer = layer.as_ref().map_err(io::Error::kind)?;
        options += &format!(",{name}dir=/proc/self/fd/{}", layer.as_raw_fd());
    }
    mount("overlay", cache, 0, &options)
}

#[expect(unsafe_code, reason = "std cannot mount")]
fn mount(kind: &str, target: &Path, flags: libc::c_ulong, options: &str) -> io::Result<()> {
    let (kind, options) = (CString::new(kind)?, CString::new(options)?);
    let target = CString::new(target.as_os_str().as_bytes())?;
    let (kind, options) = (kind.as_ptr(), options.as_ptr().cast());
    // SAFETY: the strings outlive the call.
    checked(unsafe { libc::mount(kind, target.as_ptr(), kind, flags, options) }.into())?;
    Ok(())
}

#[expect(unsafe_code, reason = "std cannot configure an interface")]
fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros are a valid `ifreq`, which outlives the call.
    let result = unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as _));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    checked(result.into()).map(drop)
}

#[expect(unsafe_code, reason = "std cannot ignore a signal")]
fn reap_orphans() {
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// Returns whether there is any other process in the namespace.
#[expect(unsafe_code, reason = "rustix cannot signal all processes")]
fn signal_all(signal: i32) -> bool {
    // SAFETY: it takes no pointers. As the first process of a namespace, this sees no other's.
    getpid().is_init() && unsafe { libc::kill(-1, signal) } == 0
}
