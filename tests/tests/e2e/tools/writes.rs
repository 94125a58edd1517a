//! A change loses nothing that the model has not seen, nor what a file has beside its content.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
};

use mm_tests::{Fixture, assert_contains, binary, json};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::Agent;

#[tokio::test]
async fn write_replaces_only_what_the_model_has_seen_whole() {
    let agent = Agent::new("full").await;
    agent.fx.write("a", "1\n2\n3\n");
    let read = async |line: u32| {
        let arguments = json!({"path": "a", "offset": line, "limit": 1});
        agent.call("read", arguments).await.ok();
    };

    assert_contains!(agent.write("a", "").await.failed(), "not read it");
    agent.edit("a", "1", "one").await.ok();
    assert_contains!(agent.write("a", "").await.failed(), "offset 1");
    read(3).await;
    read(1).await;
    assert_contains!(agent.write("a", "").await.failed(), "offset 2");
    assert_eq!(agent.fx.read("a"), "one\n2\n3\n");
    read(2).await;
    agent.write("a", "mine").await.ok();
    agent.edit("a", "mine", "all mine").await.ok();
    agent.write("a", "again").await.ok();

    agent.fx.write("empty", "");
    agent.write("empty", "text").await.ok();
}

#[tokio::test]
async fn a_fork_replaces_what_was_read_before_it_only_if_that_is_unchanged() {
    let mut agent = Agent::new("full").await;
    for file in ["same", "changed"] {
        agent.fx.write(file, "old");
        agent.read(file).await.ok();
    }
    agent.session = agent.session.fork("fork", 0).await.unwrap();
    agent.fx.write("changed", "mine");

    agent.write("same", "new").await.ok();
    agent.write("changed", "new").await.failed();

    assert_eq!(agent.fx.read("changed"), "mine");
}

#[tokio::test]
async fn a_placeholder_replaces_no_code() {
    let agent = Agent::new("full").await;
    let code = "def a():\n    return 1\ndef b():\n    return 2\n";
    agent.fx.write("a.py", code);
    agent.read("a.py").await.ok();

    let lazy = "def a():\n    return 0\n# ... rest of the file unchanged ...\n";
    assert_contains!(
        agent.write("a.py", lazy).await.failed(),
        "line 3 of content, `# ... rest"
    );
    assert_contains!(
        agent.edit("a.py", code, lazy).await.failed(),
        "line 3 of new"
    );
    assert_eq!(agent.fx.read("a.py"), code);
    agent.write("a.py", "def a():\n    ...\n").await.ok();
}

#[tokio::test]
async fn the_clients_umask_holds_whatever_the_daemons_is() {
    for (daemons, clients) in [("000", 0o077), ("077", 0o002)] {
        let fx = Fixture::new();
        let mut command = fx.command("sh");
        command.args(["-c", &format!("umask {daemons}; exec \"$0\"")]);
        command.arg(binary("mmd"));
        fx.start_with(command).await;
        let mut agent = Agent::with(fx, "full").await;
        agent.session.client.caller.umask = Some(clients);

        agent.write("a/b/c", "text").await.ok();

        let modes = ["a", "a/b", "a/b/c"].map(|path| agent.mode(path));
        assert_eq!(modes, [0o777, 0o777, 0o666].map(|mode| mode & !clients));
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn owner_and_access_list_stay() {
    const NAME: &str = "system.posix_acl_access";
    // The kernel's form of `u::rw,u:1234:rw,g::r,m::rw,o::-`.
    const LIST: &[u8] = b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x06\0\xd2\x04\0\0\
        \x04\0\x04\0\xff\xff\xff\xff\x10\0\x06\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";
    let agent = Agent::new("full").await;
    let file = agent.fx.write("a", "old");
    // Only root may give a file away, and not every file system has access lists.
    _ = chown(&file, Some(4321), Some(4321));
    _ = setxattr(&file, NAME, LIST, XattrFlags::empty());
    let attributes = || {
        let (metadata, mut list) = (fs::metadata(&file).unwrap(), [0; 64]);
        let length = getxattr(&file, NAME, &mut list).ok();
        (
            metadata.uid(),
            metadata.gid(),
            metadata.mode(),
            length,
            list,
        )
    };
    let before = attributes();

    agent.edit("a", "old", "new").await.ok();

    assert_eq!(attributes(), before);
}

#[tokio::test]
async fn a_hard_link_that_is_left_behind_is_mentioned() {
    let agent = Agent::new("full").await;
    agent.shell("printf old > a; ln a b");
    let used = agent.edit("a", "old", "new").await;
    assert_contains!(used.0.notice_text(), "hard links");
    assert_eq!(agent.shell("cat a b"), "newold");
}
