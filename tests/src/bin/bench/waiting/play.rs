//! Plays one conversation with one agent, as a user at the keyboard.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use mm_tests::{Fixture, MODEL};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    script::{Scenario, Script},
    trace::Trace,
};
use crate::{
    agents::{Agent, Endpoint, Mm, Name, Opencode, Pi},
    simulator::Simulator,
};

/// In real time. No turn comes near it unless the agent hangs.
const TURN_LIMIT: Duration = Duration::from_secs(900);

pub fn endpoint(url: &str, scenario: Scenario) -> Endpoint {
    Endpoint {
        url: url.into(),
        model: MODEL,
        window: scenario.window,
        reasons: scenario.kind.reasons(),
        sampling: json!({}),
    }
}

pub async fn play(name: Name, peers: &Path, scenario: Scenario, script: &Script) -> Result<Trace> {
    let server = Simulator::start(name, scenario.window).await?;
    let fixture = Fixture::new();
    for (path, text) in &script.files {
        fixture.write(path, format!("{text}\n"));
    }
    let endpoint = endpoint(&server.url, scenario);
    let user = User {
        server: &server,
        script,
        share: scenario.pace.share_of_pauses(),
    };
    match name {
        Name::Mm => {
            Mm::configure(&fixture, &endpoint);
            fixture.configure("compaction: {idle: 50ms}");
            user.converse(Mm::open(&fixture).await).await
        }
        Name::Pi => {
            user.converse(Pi::open(peers, &fixture, &endpoint).await?)
                .await
        }
        Name::Opencode => {
            user.converse(Opencode::open(peers, &fixture, &endpoint).await?)
                .await
        }
    }
}

struct User<'a> {
    server: &'a Simulator,
    script: &'a Script,
    /// Of the script's pauses.
    share: f64,
}

impl User<'_> {
    async fn converse(&self, mut agent: impl Agent) -> Result<Trace> {
        let mut enters = Vec::new();
        for turn in &self.script.turns {
            let mut now = self.pause(&mut agent, turn.thinking).await?;
            if self.share > 0.0 {
                for draft in [&turn.question[..1], &turn.draft] {
                    agent.typed(draft).await;
                    self.let_react(&agent).await;
                    now = self.pause(&mut agent, turn.typing / 2.0).await?;
                }
                self.let_react(&agent).await;
            }
            enters.push(now);
            self.server.expect(&turn.question, &turn.steps);
            let answered = timeout(TURN_LIMIT, self.get_answer(&mut agent, &turn.question)).await;
            answered?.with_context(|| format!("in turn {}", enters.len()))?;
        }
        let requests = self.server.records().clone();
        Ok(Trace { enters, requests })
    }

    /// Returns the time at the end of the pause, once the agent has made all the use of it that it can.
    async fn pause<A: Agent>(&self, agent: &mut A, seconds: f64) -> Result<f64> {
        let clock = &self.server.clock;
        clock.allow(seconds * self.share);
        let resting = async {
            // A stalled machine can look calm once. Each round is also a call to the agent.
            let mut calm_rounds = 0;
            while calm_rounds < 3 {
                agent.settle().await?;
                let calm = clock.stays_idle(A::REACTION).await;
                calm_rounds = if calm { calm_rounds + 1 } else { 0 };
            }
            anyhow::Ok(())
        };
        tokio::select! {
            () = clock.held() => {}
            result = resting => result?,
        }
        Ok(clock.act())
    }

    async fn get_answer<A: Agent>(&self, agent: &mut A, question: &str) -> Result<()> {
        let clock = &self.server.clock;
        // Only an agent that reacts can get ahead of the work that holds the server.
        if A::REACTION.is_zero() {
            clock.allow(f64::INFINITY);
            agent.ask(question).await?;
        } else {
            agent.ask(question).await?;
            self.let_react(agent).await;
            clock.allow(f64::INFINITY);
        }
        tokio::select! {
            biased;
            () = clock.stopped() => Ok(()),
            result = agent.answered() => {
                result?;
                if clock.is_running() {
                    bail!("the agent ended the turn before the answer");
                }
                Ok(())
            }
        }
    }

    /// Lets a hang-up reach the server, or what it has written reach the agent, before time moves on.
    async fn let_react<A: Agent>(&self, _: &A) {
        if self.server.clock.is_held() {
            sleep(A::REACTION).await;
        }
    }
}
