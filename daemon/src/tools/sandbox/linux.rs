//! Landlock limits files and signals, seccomp limits sockets, and root gives up its powers.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsStr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::ensure;
use caps::{CapSet, Capability, CapsHashSet};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope, path_beneath_rules,
};
use rustix::fs::{FsWord, statfs};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use super::{Joining, Mounts, Policy, enclosure, namespace, policy::SHARED_MEMORY};
use crate::files::path;

/// Before this version, any file could be truncated.
const OLDEST: ABI = ABI::V3;
/// Adds limits on device ioctls and signals, where the kernel has them.
const NEWEST: ABI = ABI::V6;

/// What `statfs` calls overlayfs.
const OVERLAY: FsWord = 0x794c_7630;

/// Other devices are out of reach: among them are disks and the user's terminals.
const DEVICES: [&str; 6] = [
    "/dev/full",
    "/dev/null",
    "/dev/random",
    "/dev/tty",
    "/dev/urandom",
    "/dev/zero",
];

pub fn check() -> Result<(), String> {
    if TargetArch::try_from(env::consts::ARCH).is_err() {
        return Err("the sandbox does not support this processor".into());
    }
    match required().and_then(Ruleset::create) {
        Ok(_) => Ok(()),
        Err(_) => Err("the sandbox needs Linux 6.2 or later, with Landlock turned on".into()),
    }
}

/// Limits the calling thread, and with it the command that it becomes.
pub fn confine(
    policy: &Policy,
    mounts: &Mounts,
    joining: &Joining,
    program: &OsStr,
) -> anyhow::Result<Command> {
    // Read first, since a new user namespace grants them all.
    let capabilities = caps::read(None, CapSet::Effective)?;
    let is_enclosed = joining.holder.is_some();
    if is_enclosed || !mounts.is_empty() {
        namespace::enter(mounts, joining, &Vec::from_iter(policy.roots()))?;
    }
    limit_files(policy, joining)?;
    drop_capabilities(capabilities)?;
    limit_calls(policy.network, is_enclosed)?;
    if is_enclosed {
        enclosure::report_to_daemon()?;
    }
    Ok(Command::new(program))
}

/// An overlay is gone if the user has since removed the cache beneath it.
fn is_overlay(cache: &Path) -> bool {
    if cache == Path::new(SHARED_MEMORY) {
        return true;
    }
    let device = |path: &Path| Some(path.symlink_metadata().ok()?.dev());
    statfs(cache).is_ok_and(|it| it.f_type == OVERLAY)
        && device(cache) != cache.parent().and_then(device)
}

fn required() -> Result<Ruleset, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))
}

fn limit_files(policy: &Policy, joining: &Joining) -> anyhow::Result<()> {
    let hidden = policy.hidden.iter().map(PathBuf::as_path);
    let hidden: Vec<_> = hidden.chain([Path::new("/dev")]).collect();
    let mut readable = policy.readable.clone();
    all_except(Path::new("/"), &hidden, &mut readable);
    let write = AccessFs::from_all(NEWEST) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    let overlays = joining.overlaid.iter().filter(|cache| is_overlay(cache));
    // In an enclosure it sees only its session's processes, and may stop an earlier command's server.
    let scope = match joining.holder {
        Some(_) => Scope::AbstractUnixSocket.into(),
        None => Scope::from_all(NEWEST),
    };

    let status = required()?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(scope)?
        .create()?
        // Build tools list the directories above a project, and this right reaches all below them.
        .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::from_file(NEWEST)))?
        .add_rules(path_beneath_rules(policy.roots().chain(overlays), write))?
        .restrict_self()?;
    let is_enforced = status.ruleset != RulesetStatus::NotEnforced && status.no_new_privs;
    ensure!(is_enforced, "the kernel does not enforce Landlock");
    Ok(())
}

/// Landlock can only grant, so a path is hidden by granting all that is beside the way to it.
fn all_except(directory: &Path, hidden: &[&Path], granted: &mut Vec<PathBuf>) {
    // A directory that cannot be listed, as `/home` sometimes is, may still be passed through.
    let below = hidden
        .iter()
        .filter_map(|path| path.strip_prefix(directory).ok()?.iter().next());
    let mut entries = BTreeSet::from_iter(below.map(|name| directory.join(name)));
    entries.extend(path::entries(directory));
    for entry in entries {
        // A rule on a symlink would grant its target, which may be hidden.
        if entry.is_symlink() || hidden.contains(&&*entry) {
            continue;
        }
        if hidden.iter().any(|path| path.starts_with(&entry)) {
            all_except(&entry, hidden, granted);
        } else {
            granted.push(entry);
        }
    }
}

/// In a container, root must still be able to work on a project that another user owns.
fn drop_capabilities(mut kept: CapsHashSet) -> anyhow::Result<()> {
    kept.retain(|&capability| capability == Capability::CAP_DAC_OVERRIDE);
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &kept)?;
    Ok(caps::set(None, CapSet::Permitted, &kept)?)
}

/// Unix sockets are always refused: through mmd's, a command could approve itself.
fn limit_calls(network: bool, is_enclosed: bool) -> anyhow::Result<()> {
    let argument = |index, comparison, value: i32| {
        let value = value.cast_unsigned().into();
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value)
    };
    // Netlink only tells a program which interfaces there are.
    let families: &[_] = match network || is_enclosed {
        true => &[libc::AF_NETLINK, libc::AF_INET, libc::AF_INET6],
        false => &[libc::AF_NETLINK],
    };
    let other_family = families.iter().map(|&f| argument(0, SeccompCmpOp::Ne, f));
    let other_family = SeccompRule::new(other_family.collect::<Result<_, _>>()?)?;
    // One end of a datagram pair can send to any socket file. Stream pairs are like pipes.
    let of_type = |kind| SeccompRule::new(vec![argument(1, SeccompCmpOp::MaskedEq(0xf), kind)?]);
    let datagrams = vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?];

    let mut refused = BTreeMap::from([
        (libc::SYS_socket, vec![other_family]),
        (libc::SYS_socketpair, datagrams),
        // A ring opens sockets without the system call.
        (libc::SYS_io_uring_setup, Vec::new()),
        // The kernel's keyrings hold credentials.
        (libc::SYS_add_key, Vec::new()),
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_request_key, Vec::new()),
    ]);
    if is_enclosed {
        // Any other signal to its group would end the parent that is to seal the git directories.
        let signals = namespace::GROUP_SIGNALS.into_iter().chain([0]);
        let other = signals.map(|signal| argument(1, SeccompCmpOp::Ne, signal));
        let conditions = other.chain([argument(0, SeccompCmpOp::Eq, 0)]);
        let rule = SeccompRule::new(conditions.collect::<Result<_, _>>()?)?;
        refused.insert(libc::SYS_kill, vec![rule]);
    } else {
        // Nothing would find such a process when its session ends.
        refused.insert(libc::SYS_setsid, Vec::new());
    }
    if cfg!(target_arch = "x86_64") {
        // The x32 ABI reaches the same calls under numbers with this bit.
        const X32: i64 = 0x4000_0000;
        let numbers: Vec<_> = refused.keys().map(|number| number | X32).collect();
        refused.extend(numbers.into_iter().map(|number| (number, Vec::new())));
    }
    let refusal = SeccompAction::Errno(libc::EACCES.cast_unsigned());
    let architecture = env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refusal, architecture)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
