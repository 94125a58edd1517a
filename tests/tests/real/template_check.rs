//! Takes mm through one conversation with a chat template, and says what went wrong.
//!
//! A real llama-server renders every prompt and refuses what the template refuses. The scripted
//! server in front of it gives the replies and keeps the cache, so no model has to know the format.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use mm_proto::v1::Outcome;
use mm_tests::{
    Fixture, Gate, Reply, Request, Session, json, reasoning, status,
    template::{Renderer, TOKEN_BYTES},
    text,
};
use serde_json::Value;

use crate::servers::LlamaServer;

/// The files that the model reads, in this order. The second and third are read at once.
const FILES: [&str; 5] = ["alder", "birch", "cedar", "hazel", "larch"];
const QUESTIONS: [&str; 4] = [
    "Question-one",
    "Question-two",
    "Question-three",
    "Question-four",
];
/// Words of the system prompt and of a tool's schema.
const HEAD: [&str; 2] = ["You are mm", "pattern"];

#[derive(Default)]
pub struct Report {
    /// What `mm doctor` says of the tools, the template and how mm speaks to it.
    pub habits: String,
    /// The most that the server read after Enter, in tokens of four bytes.
    pub most_read: usize,
    pub faults: Vec<String>,
}

/// The folder's `.jinja` files, by name.
pub fn templates_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        files.push(entry?.path());
    }
    files.retain(|file| file.extension().is_some_and(|it| it == "jinja"));
    files.sort();
    Ok(files)
}

pub async fn check(program: &Path, template: &Path) -> Report {
    let real = Arc::new(LlamaServer::rendering(program, template));
    let fx = Fixture::new();
    fx.configure("{mode: full, preread: true}");
    fx.server
        .route("/props", status(200, real.call("props", None)));
    let renderer = real.clone();
    let renderer = Renderer::new(move |body| render(&renderer, body));
    fx.server.set(|options| options.renderer = Some(renderer));
    fx.server.expect_compactions();
    for file in FILES {
        fx.write(
            file,
            format!("Content-of-{file}\n{}", "Some more words.\n".repeat(40)),
        );
    }

    let mut run = Run {
        fx: &fx,
        real: &real,
        session: fx.session("check").await,
        most_read: 0,
        faults: Vec::new(),
    };
    if let Err(fault) = run.converse().await {
        run.faults.push(fault);
    }
    let Run {
        most_read,
        mut faults,
        ..
    } = run;
    faults.extend(fx.server.take_violations());
    let findings = fx.mm(["doctor", "--json"]).await.json();
    let is_habit = |it: &&Value| {
        ["tools", "template", "history"]
            .iter()
            .any(|topic| it["topic"] == *topic)
    };
    let habits = findings.as_array().into_iter().flatten().filter(is_habit);
    let habits = Vec::from_iter(habits.filter_map(|it| it["text"].as_str())).join("; ");
    Report {
        habits,
        most_read,
        faults,
    }
}

fn render(real: &LlamaServer, body: &Value) -> Result<String, String> {
    let reply = real.try_call("apply-template", Some(body));
    let prompt = reply["prompt"].as_str().map(String::from);
    prompt.ok_or_else(|| {
        reply["error"]["message"]
            .as_str()
            .unwrap_or("no reply")
            .into()
    })
}

fn reads(files: &[&str]) -> Reply {
    let thought = reasoning("I had better look at the files first.");
    let reply = files.iter().fold(thought, |reply, file| {
        reply.call("read", json!({"path": format!("./{file}")}))
    });
    reply.rewritten()
}

fn answer() -> Reply {
    reasoning("That is all that I need.")
        .text("It is about trees.")
        .rewritten()
}

struct Run<'a> {
    fx: &'a Fixture,
    real: &'a LlamaServer,
    session: Session,
    most_read: usize,
    faults: Vec<String>,
}

impl Run<'_> {
    async fn converse(&mut self) -> Result<(), String> {
        let replies = [
            reads(&FILES[..1]),
            reads(&FILES[1..3]).text("Two more."),
            answer(),
        ];
        self.turn(0, replies, None).await?;
        self.is_accepted(&self.fx.server.last_request())?;
        self.shows(&FILES[..3])?;

        let gate = Gate::new();
        let replies = [reads(&FILES[3..4]), text("Half an").hold(&gate).rewritten()];
        self.turn(1, replies, Some(&gate)).await?;

        self.turn(2, [reads(&FILES[4..]), answer()], None).await?;
        self.shows(&FILES)?;

        self.fx.server.script([text("The user asked about trees.")]);
        let compacted = self.session.compact("").await;
        compacted.map_err(|error| format!("the compaction fails: {}", error.message()))?;
        self.turn(3, [answer()], None).await
    }

    /// Pauses, asks, and cancels at the gate if there is one.
    async fn turn(
        &mut self,
        number: usize,
        replies: impl IntoIterator<Item = Reply>,
        cancel_at: Option<&Gate>,
    ) -> Result<(), String> {
        self.session.preread("").await;
        self.session.settled().await;
        let first = self.fx.server.requests().len();
        self.fx.server.script(replies);
        let turn = self.session.ask(QUESTIONS[number]).await;
        let cancel = async {
            if let Some(gate) = cancel_at {
                gate.reached().await;
                self.session.cancel(turn).await;
            }
            std::future::pending().await
        };
        let events = tokio::select! {
            events = self.session.finish(turn) => events,
            events = cancel => events,
        };
        let ending = events.endings()[0];
        if !matches!(ending.outcome(), Outcome::Completed | Outcome::Cancelled) {
            return Err(format!("turn {} fails: {}", number + 1, ending.message));
        }
        self.session.settled().await;

        let mut known = Vec::from_iter(
            HEAD.iter()
                .chain(&QUESTIONS[..number])
                .map(|it| it.to_string()),
        );
        let requests = self.fx.server.requests();
        known.extend(FILES.iter().map(|file| format!("Content-of-{file}")));
        let mut earlier = String::new();
        for (step, request) in requests[first..].iter().enumerate() {
            let prompt = render(self.real, &request.json)?;
            let read = &prompt[prompt.floor_char_boundary(request.cached_tokens * TOKEN_BYTES)..];
            let is_old =
                |word: &&String| read.contains(*word) && (step == 0 || earlier.contains(*word));
            if let Some(word) = known.iter().find(is_old) {
                let when = if step == 0 {
                    "after the pause before"
                } else {
                    "within"
                };
                self.faults
                    .push(format!("reads {word:?} again {when} turn {}", number + 1));
            }
            if step == 0 {
                self.most_read = self
                    .most_read
                    .max(request.prompt_tokens - request.cached_tokens);
            }
            earlier = prompt;
        }
        Ok(())
    }

    /// Rendering does not build the grammar for calls, which a real request does.
    fn is_accepted(&self, request: &Request) -> Result<(), String> {
        let mut body = Value::clone(&request.json);
        (body["stream"], body["max_tokens"]) = (false.into(), 1.into());
        match self.real.try_call("v1/chat/completions", Some(&body))["error"]["message"].as_str() {
            // The one token of noise need not be in the template's format.
            Some(message)
                if !message.contains("parse input") && !message.contains("expected peg") =>
            {
                Err(format!("llama-server refuses the request: {message}"))
            }
            _ => Ok(()),
        }
    }

    /// The latest prompt must hold the tools, and the call and the result for each of these files.
    fn shows(&self, files: &[&str]) -> Result<(), String> {
        let prompt = render(self.real, &self.fx.server.last_request().json)?;
        let words = files
            .iter()
            .flat_map(|file| [format!("./{file}"), format!("Content-of-{file}")]);
        match words
            .chain(HEAD.map(String::from))
            .find(|word| !prompt.contains(word))
        {
            Some(word) => Err(format!("the prompt lacks {word:?}")),
            None => Ok(()),
        }
    }
}
