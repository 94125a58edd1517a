//! Whole turns in which the model makes one call, checkpoints included.

use anyhow::{Result, ensure};
use mm_proto::v1::ToolStatus;
use mm_tests::{binary, call, json};

use super::{World, timed};
use crate::filler::Filler;

pub async fn measure(world: &World) -> Result<()> {
    let World { fx, size, .. } = world;
    let code = Filler::new(0).code(size * 100..size * 100);
    let print = format!("head -c {} /dev/zero | tr '\\0' x", size * 2000);
    let edit = |old: &str| json!({"path": "file.rs", "old": old, "new": "other"});
    let mcp = json!({"mcp": {"mock": {"command": binary("mock-mcp"), "tools": ["echo"]}}});
    fx.configure(&mcp.to_string());
    for (label, mode, call) in [
        ("no call", "full", None),
        (
            "`read`",
            "full",
            Some(call("read", json!({"path": "file.rs"}))),
        ),
        (
            "`search`",
            "full",
            Some(call(
                "search",
                json!({"pattern": r"let cache_\w+ = self.parser"}),
            )),
        ),
        (
            "`write`",
            "full",
            Some(call("write", json!({"path": "new.rs", "content": code}))),
        ),
        ("`edit`", "full", Some(call("edit", edit("one needle")))),
        (
            "`edit`, loosely matched",
            "full",
            Some(call("edit", edit("one needle  \nin two lines"))),
        ),
        (
            "`bash`",
            "full",
            Some(call("bash", json!({"command": print}))),
        ),
        (
            "`bash`, in the sandbox",
            "auto",
            Some(call("bash", json!({"command": print}))),
        ),
        (
            "an MCP tool",
            "full",
            Some(call("mock__echo", json!({"text": code}))),
        ),
    ] {
        fx.configure(&format!("mode: {mode}"));
        let round = async || {
            fx.write("file.rs", format!("{code}\none needle\nin two lines\n"));
            _ = std::fs::remove_file(fx.project.join("new.rs"));
            let session = fx.session("").await;
            fx.server.script(call.clone());
            timed(async {
                let turn = session.turn("Go.").await;
                let results = turn.completed().results();
                ensure!(
                    results.iter().all(|it| it.status() == ToolStatus::Ok),
                    "{results:?}"
                );
                Ok(())
            })
            .await
        };
        world.time(label, round).await?;
    }
    Ok(())
}
