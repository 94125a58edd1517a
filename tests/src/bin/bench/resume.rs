//! `mm-bench resume`: the first word of a long session after everything has been stopped.

use std::{
    path::{self, PathBuf},
    process::Command,
    time::Instant,
};

use anyhow::{Context, Result};
use mm_tests::{Fixture, text};
use serde_json::{Value, json};

use crate::{
    agents::{Agent, Endpoint, Measured, Mm, Peers, Pi, http_client},
    filler::Filler,
    isolate,
    servers::{Listener, free_port},
    table,
};

const QUESTION: &str = "How do bees make honey?";
const WINDOW: usize = 32_768;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    peers: Peers,
    /// A llama-server with vector code
    server: PathBuf,
    /// A GGUF file
    model: PathBuf,
    /// The tokens of text in the session
    #[arg(long, default_value_t = 8000)]
    tokens: usize,
    /// How often each agent is stopped and resumed
    #[arg(long, default_value_t = 1)]
    rounds: usize,
}

pub async fn run(args: Args) -> Result<()> {
    isolate::enter()?;
    let (program, model) = (path::absolute(&args.server)?, path::absolute(&args.model)?);
    let port = free_port();
    let start_server = || {
        let mut command = Command::new(&program);
        command
            .arg("--model")
            .arg(&model)
            .args(["--parallel", "1", "--jinja"]);
        command.args([
            "--ctx-size",
            &WINDOW.to_string(),
            "--port",
            &port.to_string(),
        ]);
        Listener::start(command, port, "health")
    };
    let server = start_server();
    let endpoint = Endpoint {
        url: server.url() + "/v1",
        model: "model",
        window: WINDOW,
        reasons: false,
        // A few words are enough.
        sampling: json!({"temperature": 0, "stop": [".", ","], "chat_template_kwargs": {"enable_thinking": false}}),
    };
    let history = history(&server.url(), args.tokens).await?;

    let (peers, pi_home) = (args.peers.directory()?, Fixture::new());
    drop(server);
    // pi keeps no cache, so its history need not cost a reading.
    pi_home.server.otherwise(text("It is about nothing"));
    let scripted = Endpoint {
        url: pi_home.server.url(),
        ..endpoint.clone()
    };
    let mut pi = Pi::open(&peers, &pi_home, &scripted).await?;
    pi.ask(&history).await?;
    pi.answered().await?;
    drop(pi);
    let mut pi = Pi::open(&peers, &pi_home, &endpoint).await?;

    let mm_home = Fixture::new();
    let settings = json!({
        "provider": "builtin", "model": model, "sampling": endpoint.sampling,
        "engine": {"command": program, "args": ["--ctx-size", WINDOW.to_string()]},
    });
    mm_home.write(&mm_home.config, settings.to_string());
    let mut mm = Mm::open(&mm_home).await;
    mm.ask(&history).await?;
    mm.answered().await?;

    let mut rows = Vec::new();
    for round in 1..=args.rounds {
        let stopping = Instant::now();
        mm_home.terminate().await;
        let stop = stopping.elapsed().as_secs_f64();

        let start = Instant::now();
        let server = start_server();
        let (pi_seconds, pi_tokens) = first_word(&mut pi, start).await?;
        drop(server);

        let start = Instant::now();
        let (seconds, tokens) = first_word(&mut Mm::open(&mm_home).await, start).await?;
        let ratio = pi_seconds / seconds;
        rows.push(format!("{round} | {seconds:.2} | {tokens} | {pi_seconds:.1} | {pi_tokens} | {ratio:.0}x | {stop:.2}"));
    }
    table::print(
        "Round | mm, s | Tokens read | pi, s | Tokens read | pi / mm | Stopping mmd before, s",
        rows,
    );
    Ok(())
}

/// A question with so many tokens of text, by the server's own count.
async fn history(url: &str, tokens: usize) -> Result<String> {
    let http = http_client()?;
    let post = async |route: &str, body: Value| {
        let reply = http
            .post(format!("{url}/{route}"))
            .json(&body)
            .send()
            .await?;
        reply.json::<Value>().await
    };
    let plenty = 2 * tokens as u32;
    let split = post(
        "tokenize",
        json!({"content": Filler::new(0).prose(plenty..plenty)}),
    )
    .await?;
    let first = split["tokens"].as_array().and_then(|all| all.get(..tokens));
    let text = post(
        "detokenize",
        json!({"tokens": first.context("too few tokens")?}),
    )
    .await?;
    let text = text["content"].as_str().context("no text")?;
    Ok(format!("{text}\nWhat is this text about?"))
}

/// The seconds since `start`, and the tokens that the server read.
async fn first_word(agent: &mut impl Measured, start: Instant) -> Result<(f64, u64)> {
    agent.ask(QUESTION).await?;
    agent.answered().await?;
    let reading = agent.reading();
    let first_word = reading.first_word.context("the answer was empty")?;
    Ok((
        (first_word - start).as_secs_f64(),
        reading.tokens.context("the server gave no count")?,
    ))
}
