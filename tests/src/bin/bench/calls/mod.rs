//! `mm-bench calls`: the time of each way in, at three sizes, on a server that answers at once.

mod commands;
mod routes;
mod rpcs;
mod tools;

use std::{cell::RefCell, time::Instant};

use anyhow::Result;
use mm_tests::{Dialect, Fixture, Gate, Options, Reply, Session, call, eventually, json, text};

use crate::{
    filler::Filler,
    isolate,
    table::{self, median},
};

const ROUNDS: usize = 9;

/// In fiftieths of the usual size.
const SIZES: [(&str, u32); 3] = [("Small", 1), ("Usual", 50), ("Tenfold", 500)];

/// A daemon with sessions and a project of one size, and what has been measured on it.
struct World {
    fx: Fixture,
    size: u32,
    /// It has a turn for each unit of size, and the last has changed a file for each.
    long: Session,
    question: String,
    times: RefCell<Vec<(String, f64)>>,
}

/// The session that a round works on. All but the first four are fresh copies of the long one.
#[derive(Clone, Copy)]
enum Setup {
    Long,
    /// The long one, which the daemon has not loaded yet.
    Stored,
    /// The long one, with one more turn that changed files.
    Changed,
    /// The same, after that turn was undone.
    Undone,
    Copy,
    /// With one more turn, so that there is something to summarise.
    Compactable,
    /// Its turn waits for the server.
    Running,
    /// Its turn waits for an approval.
    Asking,
    /// It has a question that is held since a restart.
    Holding,
}

pub async fn run() -> Result<()> {
    isolate::enter()?;
    let mut columns = Vec::new();
    for (_, size) in SIZES {
        let world = World::new(size).await?;
        commands::measure(&world).await?;
        let commands = world.times.take();
        rpcs::measure(&world).await?;
        let rpcs = world.times.take();
        tools::measure(&world).await?;
        let tools = world.times.take();
        routes::measure(&world).await?;
        columns.push([commands, rpcs, tools, world.times.take()]);
    }
    for (part, heading) in ["Command", "RPC", "A turn with", "Gateway route"]
        .iter()
        .enumerate()
    {
        let rows = columns[0][part]
            .iter()
            .enumerate()
            .map(|(row, (label, _))| {
                let times = columns
                    .iter()
                    .map(|column| format!(" | {:.1}", column[part][row].1));
                label.clone() + &times.collect::<String>()
            });
        table::print(
            &format!(
                "{heading}, ms | {}",
                SIZES.map(|(name, _)| name).join(" | ")
            ),
            rows,
        );
    }
    Ok(())
}

impl World {
    async fn new(size: u32) -> Result<Self> {
        let fx = Fixture::with(Options {
            window: 1 << 22,
            ..Dialect::LlamaCpp.into()
        });
        fx.configure("mode: full");
        fx.server.expect_conversations().expect_compactions();
        let mut filler = Filler::new(size.into());
        for number in 0..size * 20 {
            fx.write(
                format!("src/{}/{number}.rs", number / 20),
                filler.code(1000..1000),
            );
        }
        fx.write("small.rs", filler.code(250..250));
        let answer = text(filler.prose(100..100));
        fx.server.otherwise(answer.clone());
        fx.mm(["daemon", "start"]).await.success();
        let long = fx.session("long").await;
        for _ in 0..size {
            fx.server
                .script([call("read", json!({"path": "small.rs"}))]);
            long.turn(&filler.prose(25..25)).await.completed();
        }
        for number in 0..size * 2 / 5 {
            long.fork(&format!("fork{number}"), 0).await?;
        }
        let world = Self {
            question: filler.prose(size * 10..size * 10),
            fx,
            size,
            long,
            times: RefCell::default(),
        };
        world.change_files(&world.long).await;
        Ok(world)
    }

    /// `round` prepares what it needs, and returns the time of what is measured.
    async fn time(&self, label: &str, round: impl AsyncFn() -> Result<f64>) -> Result<()> {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            times.push(
                round()
                    .await
                    .map_err(|error| error.context(label.to_owned()))?,
            );
        }
        self.times.borrow_mut().push((label.into(), median(times)));
        Ok(())
    }

    /// Times a round on a session that is prepared for it, and waits for what the round set off.
    async fn time_with(
        &self,
        label: &str,
        setup: Setup,
        round: impl AsyncFn(&Session) -> Result<f64>,
    ) -> Result<()> {
        let round = async || {
            let session = self.prepare(setup).await?;
            let time = round(&session).await;
            let is_quiet = async || session.client.status().await.busy_sessions == 0;
            eventually("the turn to end", is_quiet).await;
            if session.id != self.long.id {
                self.fx.mm(["rm", &session.id]).await;
            }
            time
        };
        self.time(label, round).await
    }

    async fn prepare(&self, setup: Setup) -> Result<Session> {
        let session = match setup {
            Setup::Long | Setup::Stored | Setup::Changed | Setup::Undone => self.long.clone(),
            _ => self.long.fork("", 0).await?,
        };
        match setup {
            Setup::Long | Setup::Copy => {}
            Setup::Stored => _ = self.fx.restart().await,
            Setup::Changed => self.change_files(&session).await,
            Setup::Undone => {
                self.change_files(&session).await;
                self.fx.mm(["undo", &session.id]).await.success();
            }
            Setup::Compactable => _ = session.turn("And then?").await,
            Setup::Running => self.hold_up(&session).await,
            Setup::Asking => {
                let mut asker = session.clone();
                asker
                    .client
                    .caller
                    .environment
                    .insert("MM_MODE".into(), "ask".into());
                self.fx
                    .server
                    .script([call("read", json!({"path": "../run"}))]);
                asker.ask("Look outside.").await;
                eventually("an approval", async || {
                    session.describe().await.approval > 0
                })
                .await;
            }
            Setup::Holding => {
                self.hold_up(&session).await;
                session.ask("And then?").await;
                self.fx.restart().await;
                session.describe().await;
            }
        }
        Ok(session)
    }

    async fn change_files(&self, session: &Session) {
        let command = format!(
            "for file in $(find src -type f | head -{}); do echo x >> $file; done",
            self.size
        );
        self.fx
            .server
            .script([call("bash", json!({"command": command}))]);
        session.turn("Change them.").await.completed();
    }

    async fn hold_up(&self, session: &Session) {
        let gate = Gate::new();
        self.fx.server.script([Reply::new().hold(&gate)]);
        session.ask("Wait.").await;
        gate.reached().await;
    }
}

async fn timed<T, E: Into<anyhow::Error>>(work: impl Future<Output = Result<T, E>>) -> Result<f64> {
    let start = Instant::now();
    work.await.map_err(Into::into)?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}
