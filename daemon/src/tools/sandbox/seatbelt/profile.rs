//! Says in Seatbelt's language what Landlock and the mounts say on Linux.

use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::Command,
};

use crate::{
    files::path,
    tools::sandbox::policy::{Mounts, Policy},
};

pub struct Profile {
    rules: String,
    /// They go to Seatbelt as parameters, so that no name can be read as a rule.
    paths: Vec<PathBuf>,
}

impl Profile {
    pub fn new(policy: &Policy, mounts: &Mounts) -> Self {
        let mut profile = Self {
            rules: include_str!("base.sb").into(),
            paths: Vec::new(),
        };
        if policy.network {
            profile.rules += include_str!("network.sb");
        }
        // Of the hidden paths, one may hold `TMPDIR`, and the settings file may be in the project.
        let in_reach = |it: &&PathBuf| policy.roots().any(|root| it.starts_with(root));
        let secret = || policy.hidden.iter().filter(in_reach).chain(&mounts.masked);
        profile.below("deny file-read-data", &policy.hidden);
        profile.below(
            "allow file-read-data",
            policy.roots().chain(&policy.readable),
        );
        profile.below("deny file-read-data", secret());
        profile.below("allow file-write* file-link file-clone", policy.roots());
        // A profile cannot change when the program exits, so what is sealed then is sealed at once.
        let fixed = mounts
            .read_only
            .iter()
            .chain(&mounts.sealed)
            .chain(secret());
        profile.below("deny file-write* file-link file-clone", fixed);
        // Rules name paths, which a directory that moves would take out of their reach.
        for pinned in &mounts.pinned {
            profile.add("deny file-write-unlink", "literal", pinned.clone());
        }
        profile
    }

    pub fn command(&self, program: &OsStr) -> Command {
        let mut command = Command::new("/usr/bin/sandbox-exec");
        command.arg("-p").arg(&self.rules);
        for (index, path) in self.paths.iter().enumerate() {
            let mut parameter = OsString::from(format!("-Dpath{index}="));
            parameter.push(path);
            command.arg(parameter);
        }
        command.arg("--").arg(program);
        command
    }

    /// Seatbelt sees a path with its links resolved, such as `/private/tmp` for `/tmp`.
    fn below<'a>(&mut self, action: &str, paths: impl IntoIterator<Item = &'a PathBuf>) {
        for path in paths {
            self.add(action, "subpath", path::real(path));
        }
    }

    fn add(&mut self, action: &str, filter: &str, path: PathBuf) {
        let index = self.paths.len();
        self.rules += &format!("({action} ({filter} (param \"path{index}\")))\n");
        self.paths.push(path);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const PROJECT: &str = "/absent/\")) (allow default) ;";

    fn profile(network: bool) -> Profile {
        let project = Path::new(PROJECT);
        let policy = Policy {
            temporary: "/absent/data/tmp".into(),
            writable: vec![project.into()],
            hidden: vec!["/absent/data".into(), project.join("config.yaml")],
            readable: vec!["/absent/data/output".into()],
            network,
        };
        let mounts = Mounts {
            pinned: vec![project.join("app")],
            sealed: vec![project.join(".git")],
            read_only: vec![project.join("mm.yaml")],
            masked: vec![project.join("app/.env")],
            frozen: false,
        };
        Profile::new(&policy, &mounts)
    }

    /// What the last rule about this operation and path says.
    fn allows(operation: &str, file: &Path) -> bool {
        let profile = profile(false);
        let rules = profile.rules.lines().rev().zip(profile.paths.iter().rev());
        let mut matching = rules.filter(|(rule, path)| {
            let covers = file == *path || rule.contains("subpath") && file.starts_with(path);
            rule.contains(operation) && covers
        });
        let by_default = operation == "file-read-data";
        (matching.next()).map_or(by_default, |(rule, _)| rule.starts_with("(allow"))
    }

    #[test]
    fn a_command_reads_and_writes_what_it_may_on_linux_and_no_more() {
        for (file, reads, writes) in [
            ("app/main.py", true, true),
            ("app/.env", false, false),
            ("config.yaml", false, false),
            ("mm.yaml", true, false),
            (".git/hooks/pre-commit", true, false),
            ("/absent/data/sessions.db", false, false),
            ("/absent/data/output/1", true, false),
            ("/absent/data/tmp/a", true, true),
            ("/etc/hosts", true, false),
        ] {
            let file = Path::new(PROJECT).join(file);
            let may = ["file-read-data", "file-write*"].map(|it| allows(it, &file));
            assert_eq!(may, [reads, writes], "{file:?}");
        }
    }

    #[test]
    fn no_path_is_part_of_the_rules_and_the_network_is_off_by_default() {
        let rules = profile(false).rules;
        assert!(!rules.contains("absent") && !rules.contains("network"));
        assert!(profile(true).rules.contains("(allow network-outbound"));
    }
}
