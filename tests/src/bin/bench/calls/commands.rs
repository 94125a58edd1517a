//! The commands of `mm`, each from its start to its exit.

use anyhow::Result;
use mm_tests::{Session, Terminal, json};

use super::{Setup, World, timed};
use crate::footprint::{milliseconds, mm};

pub async fn measure(world: &World) -> Result<()> {
    let World { fx, question, .. } = world;
    let run = async |args: &[&str]| milliseconds(mm(fx, args)).await;
    fx.write("mm.yaml", "max_commands: 400");
    for command in [
        "trust",
        "sessions",
        "search cache",
        "show long",
        "export long",
        "export long --json",
        "request long",
        "diff long",
        "models",
        "doctor",
        "daemon status",
        "daemon logs",
        "--help",
    ] {
        let args: Vec<_> = command.split(' ').collect();
        let round = async || run(&args).await;
        world.time(&format!("`{command}`"), round).await?;
    }
    world
        .time("`ask`, new session", async || run(&["ask", question]).await)
        .await?;
    for (label, setup, command, rest) in [
        (
            "`ask`, long session",
            Setup::Copy,
            "ask -s",
            Some(&**question),
        ),
        ("`compact`", Setup::Compactable, "compact", None),
        ("`rename`", Setup::Copy, "rename", Some("other")),
        ("`rm`", Setup::Copy, "rm", None),
        ("`undo`", Setup::Changed, "undo", None),
        ("`redo`", Setup::Undone, "redo", None),
        ("`cancel`", Setup::Running, "cancel", None),
        ("`approve`", Setup::Asking, "approve", None),
        ("`deny`", Setup::Asking, "deny", None),
        ("`confirm`", Setup::Holding, "confirm", None),
    ] {
        let round = async |session: &Session| {
            run(&Vec::from_iter(
                command.split(' ').chain([&*session.id]).chain(rest),
            ))
            .await
        };
        world.time_with(label, setup, round).await?;
    }
    let fork = async || {
        let time = run(&["fork", "long", "other"]).await;
        run(&["rm", "other"]).await.and(time)
    };
    world.time("`fork`", fork).await?;
    let watch = async || {
        fx.spawn(["watch", "long"]).wait_for("Change them.").await;
        anyhow::Ok(())
    };
    world
        .time("`watch`, to the last turn", async || timed(watch()).await)
        .await?;
    let prompt = async || anyhow::Ok(Terminal::prompt(fx, ["-s", "long"]).await);
    world
        .time("the prompt, to its first key", async || {
            timed(prompt()).await
        })
        .await?;
    world
        .time("`acp`, loading the session", async || {
            timed(load_in_editor(world)).await
        })
        .await?;
    let stop = async || {
        fx.start().await;
        run(&["daemon", "stop"]).await
    };
    world.time("`daemon stop`", stop).await?;
    let start = async || {
        run(&["daemon", "stop"]).await?;
        run(&["daemon", "start"]).await
    };
    world.time("`daemon start`", start).await
}

async fn load_in_editor(world: &World) -> Result<()> {
    let mut bridge = world.fx.spawn(["acp"]);
    let load = json!({"sessionId": "long", "cwd": world.fx.project, "mcpServers": []});
    for (method, params) in [
        ("initialize", json!({"protocolVersion": 1})),
        ("session/load", load),
    ] {
        let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        bridge.send(format!("{request}\n")).await;
        while !bridge.line().await.contains(r#""result":"#) {}
    }
    Ok(())
}
