//! Chat completions and pre-reads: what the server refuses, reads and answers.

use serde_json::{Value, json};

use super::{
    Dialect, Reply, Request, State, capture,
    reply::Step,
    request::{list, string},
    status,
    template::{self, Written},
};

/// A reply, and what its frames need to know.
pub struct Exchange {
    pub request: Request,
    pub reply: Reply,
    /// The index of a chat request whose answer must come back as written.
    pub must_return: Option<usize>,
}

impl State {
    pub(super) fn chat(&mut self, mut request: Request) -> Exchange {
        let dialect = self.options.dialect;
        let is_preread = request.json["max_tokens"] == 1;
        let prompt = match template::try_render(&request.json, &self.options) {
            Ok(prompt) => prompt,
            Err(refusal) => {
                self.others.push(request.clone());
                let reply = error(400, "invalid_request_error", &refusal);
                return Exchange {
                    request,
                    reply,
                    must_return: None,
                };
            }
        };
        let index = if is_preread {
            self.checks.sendable(&request, dialect);
            None
        } else {
            Some(self.checks.chat(&request, dialect))
        };
        request.prompt_tokens = template::tokens(&prompt);
        let reply = self.refusal(&request).unwrap_or_else(|| {
            request.cached_tokens = self.cache.read(&prompt, &self.options);
            if is_preread {
                let reply = self.preread_script.pop_front().unwrap_or_default();
                reply.resolve(&request).finish("length")
            } else {
                self.next_reply(&request)
            }
        });
        let written = Written::from_steps(&reply.steps);
        self.cache.write(&written.render());
        let is_whole = reply.finish_reason.as_deref() != Some("length")
            && written.has_valid_arguments()
            && !(written.text.trim().is_empty() && written.calls.is_empty());
        match index {
            Some(_) => self.chats.push(request.clone()),
            None => self.prereads.push(request.clone()),
        }
        Exchange {
            must_return: index.filter(|_| is_whole && !reply.rewritten),
            request,
            reply,
        }
    }

    /// llama-server's `/completion`, which takes a rendered prompt.
    pub(super) fn completion(&mut self, mut request: Request) -> Reply {
        let prompt = string(&request.json["prompt"]).to_owned();
        request.prompt_tokens = template::tokens(&prompt);
        let reply = self.overflow(&request).unwrap_or_else(|| {
            request.cached_tokens = self.cache.read(&prompt, &self.options);
            // Each written token but the last enters the cache.
            let written = request.json["n_predict"].as_u64().unwrap_or(0) as usize;
            self.cache.write(&"....".repeat(written.saturating_sub(1)));
            let scripted = self.preread_script.pop_front().unwrap_or_default();
            let mut reply = scripted.resolve(&request);
            if reply.verbatim.is_some() {
                return reply;
            }
            let body = json!({
                "content": "",
                "stop": true,
                "tokens_evaluated": request.prompt_tokens,
                "timings": super::stream::timings(&request, 1),
            });
            if request.json["stream"] == true {
                reply.verbatim = Some((200, "text/event-stream".into()));
                reply.raw(format!("data: {body}\n\n"))
            } else {
                reply.verbatim = Some((200, "application/json".into()));
                reply.raw(body.to_string())
            }
        });
        self.prereads.push(request);
        reply
    }

    /// Loads a model in place of the loaded one. Returns the server's error if it has no such model.
    pub(super) fn load(&mut self, name: &str) -> Option<Reply> {
        let options = &mut self.options;
        let model = match (options.find(name), options.dialect) {
            (Some(model), _) => model,
            (None, Dialect::LlamaCpp) if !options.router => return None,
            (None, Dialect::Llmman) => {
                options.models.push(name.into());
                name.into()
            }
            (None, Dialect::Dmr) => return Some(status(404, "model not found\n")),
            (None, dialect) => {
                let (code, kind) = match dialect {
                    Dialect::LlamaCpp => (400, "invalid_request_error"),
                    _ => (404, "not_found_error"),
                };
                return Some(error(code, kind, &format!("model '{name}' not found")));
            }
        };
        if options.loaded.replace(model) != options.loaded {
            self.cache = Default::default();
        }
        None
    }

    fn refusal(&mut self, request: &Request) -> Option<Reply> {
        if let Some(missing) = self.load(request.model()) {
            return Some(missing);
        }
        let (options, messages) = (&self.options, request.messages());
        let is_ollama = options.dialect == Dialect::Ollama;
        let mut written = messages.iter();
        if !written.all(|m| Written::from_message(m, options.dialect).has_valid_arguments()) {
            let server = if is_ollama { "ollama" } else { "llamacpp" };
            return Some(capture(&format!("{server}/error-bad-arguments.txt")));
        }
        if is_ollama && !options.tools && !list(&request.json["tools"]).is_empty() {
            return Some(capture("ollama/error-no-tools.txt"));
        }
        let shows_image = |m: &Value| m["role"] == "tool" && m["content"].is_array();
        if options.dialect == Dialect::LmStudio && messages.iter().any(shows_image) {
            return Some(status(
                400,
                json!({"error": "Invalid 'messages' in payload."}),
            ));
        }
        if options.strict_roles && !template::roles_alternate(messages) {
            let message = "Conversation roles must alternate user/assistant/user/assistant";
            let violation = format!("roles do not alternate in {:?}", request.roles());
            self.checks.violations.push(violation);
            return Some(error(500, "server_error", message));
        }
        self.overflow(request).filter(|_| !is_ollama)
    }

    fn overflow(&self, request: &Request) -> Option<Reply> {
        let (tokens, window) = (request.prompt_tokens, self.options.window);
        if tokens < window {
            return None;
        }
        let error = if self.options.dialect == Dialect::OpenAi {
            let message = format!(
                "This model's maximum context length is {window} tokens. \
                 However, your messages resulted in {tokens} tokens."
            );
            json!({"message": message, "type": "invalid_request_error",
                "param": "messages", "code": "context_length_exceeded"})
        } else if self.options.dialect == Dialect::LmStudio {
            format!("Cannot truncate prompt with n_keep ({tokens}) >= n_ctx ({window})").into()
        } else if self.options.dialect == Dialect::Vllm {
            let message = format!(
                "This model's maximum context length is {window} tokens. However, you requested \
                 0 output tokens and your prompt contains at least {} input tokens.",
                window + 1
            );
            json!({"message": message, "type": "BadRequestError", "code": 400})
        } else {
            let message = format!(
                "request ({tokens} tokens) exceeds the available context size \
                 ({window} tokens), try increasing it"
            );
            json!({"code": 400, "message": message, "type": "exceed_context_size_error",
                "n_prompt_tokens": tokens, "n_ctx": window})
        };
        Some(status(400, json!({"error": error})))
    }

    fn next_reply(&mut self, request: &Request) -> Reply {
        let Some(reply) = self.script.pop_front().or_else(|| self.otherwise.clone()) else {
            let violation = format!("no reply is scripted for {:.500}", request.last_text());
            self.checks.violations.push(violation);
            return error(400, "invalid_request_error", "the script has ended");
        };
        let mut reply = reply.resolve(request);
        for step in &mut reply.steps {
            if let Step::Call(call) = step {
                self.calls += 1;
                call.id = format!("call_{}", self.calls);
            }
        }
        // Only Ollama gets here with too much: it cuts the prompt and says nothing.
        if self.overflow(request).is_some() {
            if self.options.publishes_window {
                let violation = format!("Ollama cut {} tokens", request.prompt_tokens);
                self.checks.violations.push(violation);
            }
            reply.prompt_tokens = Some(self.options.window / 2);
        }
        reply
    }
}

pub fn error(code: u16, kind: &str, message: &str) -> Reply {
    let error = json!({"code": code, "message": message, "type": kind});
    status(code, json!({"error": error}))
}
