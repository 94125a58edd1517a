//! The TCP ports that listen, as a process sees them: it may be in a network of its own.

use std::{collections::BTreeSet, fs, path::Path};

use super::process::Member;
use crate::files::path;

const LISTEN: &str = "0A";

/// Each listening socket's port and inode, in the network of a process as `/proc` names it.
pub fn sockets(process: &str) -> Vec<(u16, String)> {
    let directory = Path::new("/proc").join(process).join("net");
    let tables = ["tcp", "tcp6"].map(|name| path::read_text(&directory.join(name)));
    let socket = |row: &str| match Vec::from_iter(row.split_whitespace().take(10))[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode] => {
            let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
            Some((port, inode.to_owned()))
        }
        _ => None,
    };
    tables
        .iter()
        .flat_map(|table| table.lines())
        .filter_map(socket)
        .collect()
}

/// The ports on which these very processes listen.
pub fn ports_of(members: &[Member]) -> BTreeSet<u16> {
    let mut ports = BTreeSet::new();
    for Member { id, .. } in members {
        let descriptors = path::entries(Path::new(&format!("/proc/{id}/fd")));
        let inode = |descriptor| {
            let target = fs::read_link(descriptor).ok()?;
            Some(
                target
                    .to_str()?
                    .strip_prefix("socket:[")?
                    .strip_suffix(']')?
                    .to_owned(),
            )
        };
        let own = BTreeSet::from_iter(descriptors.iter().filter_map(inode));
        if !own.is_empty() {
            let listening = sockets(&id.to_string()).into_iter();
            ports.extend(
                listening
                    .filter(|(_, inode)| own.contains(inode))
                    .map(|(port, _)| port),
            );
        }
    }
    ports
}
