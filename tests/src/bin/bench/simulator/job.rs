//! One request's way through the server: reading in batches, then writing token by token.

use mm_tests::{
    Cache, MODEL,
    template::{TOKEN_BYTES, tokens},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::{
    READ_SPEED, Simulator, WRITE_SPEED,
    chat::Chat,
    model::{Purpose, Reply},
};

/// The server notices a hang-up only between two batches.
const BATCH: usize = 2048;
const DELTA_BYTES: usize = 256;

/// What a request cost. Times are simulated seconds, and sizes are tokens.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub purpose: Purpose,
    pub start: f64,
    pub end: f64,
    pub prompt: usize,
    pub cached: usize,
    pub read: usize,
    pub written: usize,
    /// False if the agent hung up, or the reply reached its limit.
    pub finished: bool,
    /// The part of the prompt that is conversation.
    pub history: usize,
    /// The question or tool output that this step answers.
    pub input: usize,
    pub output_cut: bool,
}

impl Record {
    /// The seconds of this step that no agent can save.
    pub fn unavoidable(&self) -> f64 {
        self.input as f64 / READ_SPEED + self.written as f64 / WRITE_SPEED
    }
}

pub struct Job {
    pub body: Value,
    pub prompt: String,
    pub client: UnboundedSender<String>,
}

impl Job {
    pub async fn run(self, server: &Simulator) {
        let mut cache = server.cache.lock().await;
        let chat = Chat(&self.body);
        let reply = if self.is_raw() || self.body["max_tokens"] == 1 {
            Reply::plain(Purpose::Preread, "Ok")
        } else {
            server.model().reply(&chat, &self.prompt)
        };
        if reply.purpose == Purpose::Summary {
            tokio::select! {
                () = server.clock.user_idle_for(server.idle_before_summary) => {}
                () = self.client.closed() => {}
            }
        }
        if !self.client.is_closed() {
            let record = self.serve(server, &mut cache, &reply).await;
            server.records().push(record.clone());
            if record.finished {
                server.model().delivered(&reply);
                if reply.purpose == Purpose::Answer {
                    server.clock.answered();
                }
            }
            self.conclude(&reply, &record);
        }
        server.clock.request_left();
    }

    async fn serve(&self, server: &Simulator, cache: &mut Cache, reply: &Reply) -> Record {
        let prompt = tokens(&self.prompt);
        let mut record = Record {
            purpose: reply.purpose,
            start: server.clock.now(),
            prompt,
            cached: cache.cached(&self.prompt, &server.options),
            history: Chat(&self.body).history_bytes() / TOKEN_BYTES,
            input: reply.input,
            output_cut: reply.output_cut,
            ..Record::default()
        };
        self.report_progress(&record);
        while record.cached + record.read < prompt && !self.client.is_closed() {
            let batch = BATCH.min(prompt - record.cached - record.read);
            server.clock.work(batch as f64 / READ_SPEED).await;
            record.read += batch;
            self.report_progress(&record);
        }

        // A pre-read's one token falls out of its last batch, and never enters the cache.
        let written = if reply.purpose == Purpose::Preread {
            String::new()
        } else {
            reply.written()
        };
        let allowed = tokens(&written)
            .min(self.max_tokens())
            .min(server.options.window - prompt);
        while record.written < allowed && !self.client.is_closed() {
            server.clock.work(1.0 / WRITE_SPEED).await;
            if reply.purpose == Purpose::Summary
                && let Some(token) = reply
                    .text
                    .as_bytes()
                    .chunks(TOKEN_BYTES)
                    .nth(record.written)
            {
                let delta = json!({"content": String::from_utf8_lossy(token)});
                self.send_event(&choice(&delta, None));
            }
            record.written += 1;
        }
        record.finished = record.written == tokens(&written) && !self.client.is_closed();
        record.end = server.clock.now();

        let text = self.prompt.clone() + &written;
        let held =
            text.floor_char_boundary((record.cached + record.read + record.written) * TOKEN_BYTES);
        cache.read(&text[..held], &server.options);
        record
    }

    fn report_progress(&self, record: &Record) {
        if self.body["return_progress"] == true && self.body["stream"] == true {
            let mut chunk = choice(&json!({"role": "assistant", "content": null}), None);
            chunk["prompt_progress"] = json!({
                "total": record.prompt,
                "cache": record.cached,
                "processed": record.cached + record.read,
                "time_ms": (record.read as f64 * 1000.0 / READ_SPEED) as u64,
            });
            self.send_event(&chunk);
        }
    }

    /// Sends the reply, as far as it was written. A summary's text has gone out token by token.
    fn conclude(&self, reply: &Reply, record: &Record) {
        let completion = record.written.max(1);
        let timings = json!({
            "cache_n": record.cached,
            "prompt_n": record.read,
            "prompt_ms": record.read as f64 * 1000.0 / READ_SPEED,
            "prompt_per_second": READ_SPEED,
            "predicted_n": completion,
            "predicted_ms": record.written as f64 * 1000.0 / WRITE_SPEED,
            "predicted_per_second": WRITE_SPEED,
        });
        if self.is_raw() {
            let body = json!({"content": "", "stop": true, "tokens_evaluated": record.prompt, "timings": timings});
            return if self.body["stream"] == true {
                self.send_event(&body);
            } else {
                self.send(body.to_string());
            };
        }

        let mut room = match reply.purpose {
            Purpose::Summary => 0,
            _ => completion * TOKEN_BYTES,
        };
        for (field, text) in [
            ("reasoning_content", &reply.reasoning),
            ("content", &reply.text),
        ] {
            let sent = &text.as_bytes()[..text.len().min(room)];
            room -= sent.len();
            for piece in sent.chunks(DELTA_BYTES) {
                self.send_event(&choice(
                    &json!({field: String::from_utf8_lossy(piece)}),
                    None,
                ));
            }
        }
        let reason = match reply.purpose {
            Purpose::Call if record.finished => {
                self.send_event(&choice(&json!({"tool_calls": reply.calls}), None));
                "tool_calls"
            }
            Purpose::Answer | Purpose::Summary | Purpose::Unasked if record.finished => "stop",
            _ => "length",
        };
        self.send_event(&choice(&json!({}), Some(reason)));
        let usage = json!({
            "completion_tokens": completion,
            "prompt_tokens": record.prompt,
            "total_tokens": record.prompt + completion,
            "prompt_tokens_details": {"cached_tokens": record.cached},
        });
        self.send_event(
            &json!({"choices": [], "model": MODEL, "usage": usage, "timings": timings}),
        );
        self.send("data: [DONE]\n\n".into());
    }

    /// Whether this came to `/completion`.
    fn is_raw(&self) -> bool {
        self.body["prompt"].is_string()
    }

    fn max_tokens(&self) -> usize {
        let limit = self.body["max_tokens"]
            .as_u64()
            .or(self.body["max_completion_tokens"].as_u64());
        limit.map_or(usize::MAX, |limit| limit as usize)
    }

    fn send_event(&self, data: &Value) {
        self.send(format!("data: {data}\n\n"));
    }

    fn send(&self, text: String) {
        // A hang-up is noticed between steps.
        let _ = self.client.send(text);
    }
}

fn choice(delta: &Value, finish_reason: Option<&str>) -> Value {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
    json!({"id": "chat", "object": "chat.completion.chunk", "model": MODEL, "choices": [choice]})
}
