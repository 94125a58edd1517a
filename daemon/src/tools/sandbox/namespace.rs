//! Gives a command mounts of its own, in a user namespace. Landlock then forbids changing them.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use caps::{CapSet, Capability};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_RECURSIVE, AT_SYMLINK_NOFOLLOW, c_long};
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getegid, geteuid, getpid, kill_process, waitpid,
};

use super::{Joining, Mounts};
use crate::files::path;

/// The signals that a command may send to its process group, which its waiting parent is in.
pub const GROUP_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// Call it before any thread starts.
pub fn enter(mounts: &Mounts, joining: &Joining, roots: &[&PathBuf]) -> anyhow::Result<()> {
    let directory = std::env::current_dir()?;
    match joining.holder {
        Some(holder) => join(holder).context("cannot join the session's namespaces")?,
        None => unshare(0).context("cannot make a user namespace")?,
    }
    if let Some(resolver) = &joining.resolver {
        bind(
            resolver,
            &path::real("/etc/resolv.conf".as_ref()),
            libc::MOUNT_ATTR_RDONLY,
        )?;
    }

    // A mount point cannot be renamed or removed, even while another mount covers it. Covered, the
    // pins do not divide the project into mounts between which no file could be renamed.
    let is_outermost = |root: &Path| !roots.iter().any(|it| root != *it && root.starts_with(it));
    let has_pins = |root: &Path| mounts.pinned.iter().any(|pin| pin.starts_with(root));
    for root in roots.iter().filter(|it| is_outermost(it) && has_pins(it)) {
        let cover = Mount::of(root)?;
        for pin in mounts.pinned.iter().filter(|pin| pin.starts_with(root)) {
            bind(pin, pin, 0)?;
        }
        cover.attach(root)?;
    }
    for directory in &mounts.sealed {
        bind(directory, directory, 0)?;
    }
    for path in &mounts.read_only {
        bind(path, path, libc::MOUNT_ATTR_RDONLY)?;
    }
    // Not even root may open a device on such a mount, and git will not commit one.
    for file in &mounts.masked {
        let attributes = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV;
        bind("/dev/null".as_ref(), file, attributes)?;
    }
    if mounts.frozen {
        let writable = Vec::from_iter(roots.iter().map(|root| Mount::of(root)));
        Mount(File::open("/")?.into()).with(libc::MOUNT_ATTR_RDONLY)?;
        for (mount, root) in writable.into_iter().zip(roots) {
            mount?.attach(root)?;
        }
    }
    // The old working directory is beneath the new mounts.
    std::env::set_current_dir(directory)?;
    // Only a child gets an id in the enclosure.
    if mounts.sealed.is_empty() && joining.holder.is_none() {
        return Ok(());
    }
    mask_group_signals(libc::SIG_BLOCK);
    if let Some(command) = fork()? {
        let status = wait(command)?;
        mounts.sealed.iter().try_for_each(|it| seal(it))?;
        exit_like(status);
    }
    mask_group_signals(libc::SIG_UNBLOCK);
    Ok(())
}

/// Enters a holder's namespaces, and takes a copy of its mounts.
#[expect(unsafe_code, reason = "std cannot change namespaces")]
fn join(holder: u32) -> io::Result<()> {
    let names = ["user", "net", "pid_for_children", "mnt"];
    for namespace in names.map(|name| File::open(format!("/proc/{holder}/ns/{name}"))) {
        let namespace = namespace?;
        // SAFETY: it takes no pointers.
        checked(unsafe { libc::setns(namespace.as_raw_fd(), 0) }.into())?;
    }
    // SAFETY: it takes no pointers.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNS) }.into()).map(drop)
}

#[expect(unsafe_code, reason = "std cannot block signals")]
fn mask_group_signals(change: i32) {
    // SAFETY: all zeros are an empty set, which outlives the calls.
    unsafe {
        let mut set = std::mem::zeroed();
        for signal in GROUP_SIGNALS {
            libc::sigaddset(&raw mut set, signal);
        }
        libc::sigprocmask(change, &raw const set, std::ptr::null_mut());
    }
}

fn seal(directory: &Path) -> anyhow::Result<()> {
    let read_only = libc::MOUNT_ATTR_RDONLY;
    let mount = Mount(File::open(directory)?.into());
    // While a file is open for writing, its mount can only be covered.
    match mount.with(read_only) {
        Ok(_) => Ok(()),
        Err(_) => bind(directory, directory, read_only),
    }
}

/// Returns the child's id, or `None` in the child.
#[expect(unsafe_code, reason = "std cannot fork")]
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: there is only one thread, so the child may do all that its parent may.
    checked(unsafe { libc::fork() }.into()).map(Pid::from_raw)
}

pub fn wait(child: Pid) -> anyhow::Result<WaitStatus> {
    let ended = waitpid(Some(child), WaitOptions::empty())?;
    Ok(ended.context("the child has not ended")?.1)
}

pub fn exit_like(status: WaitStatus) -> ! {
    let signal = status.terminating_signal();
    if let Some(signal) = signal.and_then(Signal::from_named_raw) {
        mask_group_signals(libc::SIG_UNBLOCK);
        _ = kill_process(getpid(), signal);
    }
    // Rust ignores or handles some signals. Those are reported as a shell would.
    std::process::exit(status.exit_status().unwrap_or(128 + signal.unwrap_or(0)))
}

fn bind(source: &Path, target: &Path, attributes: u64) -> anyhow::Result<()> {
    match Mount::of(source).and_then(|mount| mount.with(attributes)?.attach(target)) {
        // The user has just deleted it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        bound => bound.with_context(|| format!("cannot protect {}", target.display())),
    }
}

/// Makes a user and a mount namespace, and the `others`.
///
/// Each id stays what it is. Only a process that stays outside can map more than its own, as root
/// needs in order to work on the files of others.
#[expect(unsafe_code, reason = "std cannot unshare")]
pub fn unshare(others: i32) -> anyhow::Result<()> {
    let process = PathBuf::from(format!("/proc/{}", getpid().as_raw_pid()));
    let (mut ready, mut go) = io::pipe()?;
    let Some(helper) = fork()? else {
        drop(go);
        let mapped = ready.read_exact(&mut [0]).is_ok() && map_ids(&process).is_ok();
        std::process::exit((!mapped).into());
    };
    // SAFETY: it takes no pointers.
    checked(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS | others) }.into())?;
    go.write_all(&[0])?;
    let code = wait(helper)?.exit_status();
    ensure!(code == Some(0), "its ids cannot be mapped");
    Ok(())
}

fn map_ids(process: &Path) -> anyhow::Result<()> {
    for (file, capability, own) in [
        ("uid_map", Capability::CAP_SETUID, geteuid().as_raw()),
        ("gid_map", Capability::CAP_SETGID, getegid().as_raw()),
    ] {
        let map = if caps::has_cap(None, CapSet::Effective, capability)? {
            let ranges = fs::read_to_string(Path::new("/proc/self").join(file))?;
            let words = Vec::from_iter(ranges.split_whitespace());
            let same = |[first, _, count]: &[&str; 3]| format!("{first} {first} {count}\n");
            words.as_chunks().0.iter().map(same).collect()
        } else {
            fs::write(process.join("setgroups"), "deny")?;
            format!("{own} {own} 1")
        };
        fs::write(process.join(file), map)?;
    }
    Ok(())
}

/// A handle on a mount. No step follows a final symlink.
struct Mount(OwnedFd);

#[expect(unsafe_code, reason = "libc has no wrappers for these system calls")]
impl Mount {
    /// A copy of what is at a path, not yet attached anywhere.
    fn of(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let flags = libc::OPEN_TREE_CLONE
            | libc::OPEN_TREE_CLOEXEC
            | (AT_RECURSIVE | AT_SYMLINK_NOFOLLOW).cast_unsigned();
        // SAFETY: the path outlives the call, which returns a new descriptor.
        unsafe {
            let tree = libc::syscall(libc::SYS_open_tree, AT_FDCWD, path.as_ptr(), flags);
            Ok(Self(OwnedFd::from_raw_fd(checked(tree)?)))
        }
    }

    fn with(self, attributes: u64) -> io::Result<Self> {
        let change = libc::mount_attr {
            attr_set: attributes,
            attr_clr: 0,
            propagation: 0,
            userns_fd: 0,
        };
        // SAFETY: the pointers outlive the call, and the size is that of `change`.
        checked(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                self.0.as_raw_fd(),
                c"".as_ptr(),
                AT_EMPTY_PATH | AT_RECURSIVE,
                &raw const change,
                size_of_val(&change),
            )
        })?;
        Ok(self)
    }

    fn attach(self, target: &Path) -> io::Result<()> {
        let target = CString::new(target.as_os_str().as_bytes())?;
        // SAFETY: the pointers outlive the call.
        checked(unsafe {
            libc::syscall(
                libc::SYS_move_mount,
                self.0.as_raw_fd(),
                c"".as_ptr(),
                AT_FDCWD,
                target.as_ptr(),
                libc::MOVE_MOUNT_F_EMPTY_PATH,
            )
        })?;
        Ok(())
    }
}

pub fn checked(result: c_long) -> io::Result<i32> {
    match i32::try_from(result) {
        Ok(value @ 0..) => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}
