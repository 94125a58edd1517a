//! The right to use a model now, and every request that makes one work.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use reqwest::{
    Response,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;

use super::{
    cache::{Cached, Read, Resume},
    engine::Engine,
    failure::Failure,
    http::Endpoint,
    in_flight::InFlight,
    model::Model,
    probe::Load,
    queue::{Permit, Queue, Reservation, Ticket},
    request::Request,
    scrub::{Body, Scrub},
    stream::Stream,
};
use crate::core::{
    chat::{Prompt, Usage},
    error::Error,
};

/// A model whose turn in its server's queue has come. Dropping it lets the next one in.
pub struct Lease {
    model: Model,
    owner: String,
    permit: Permit,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// A person waits. The model is loaded if need be, even in place of another.
    Person,
    /// Likewise, with nothing running beside it.
    Alone,
    /// Another program's request. It waits as a person does, and the server loads what it names.
    Relayed,
    /// Only for the session in focus, on a loaded model, when nobody else needs the server.
    Idle,
}

/// Why a lease takes a while.
pub enum Wait {
    ForOthers,
    ForLoading,
}

/// A route that takes a request for a model.
#[derive(Clone, Copy)]
pub enum Api<'a> {
    /// Under the OpenAI API's path, such as `chat/completions`.
    OpenAi(&'a str),
    /// One of llama-server's own, such as `infill`.
    Llama(&'a str),
}

impl Model {
    /// Queues and probes. `tokens` is the size of the prompt. Dropping the future gives up the place.
    pub async fn acquire(
        &self,
        owner: &str,
        tokens: u32,
        priority: Priority,
        mut on_wait: impl FnMut(Wait),
    ) -> Result<Lease, Error> {
        let (mut model, queue) = (self.clone(), &self.server().state.queue);
        let engine = self.server().state.engine.as_ref();
        let ticket = Ticket {
            owner: owner.into(),
            model: self.name().into(),
            tokens,
            alone: priority == Priority::Alone,
            // The engine says truly how many slots it has.
            parallel: self.settings().parallel.filter(|_| engine.is_none()),
            probe: self.probe().clone(),
        };
        let permit = match priority {
            Priority::Idle => queue
                .enter_background(ticket)
                .await
                .ok_or_else(Error::displaced)?,
            _ => queue.enter(ticket, || on_wait(Wait::ForOthers)).await,
        };
        match priority {
            Priority::Person | Priority::Alone => {
                if self.probe().reachable && !self.probe().loaded {
                    on_wait(Wait::ForLoading);
                }
                model.look(Load::Always).await?;
            }
            Priority::Idle => {
                model.refresh().await?;
                if !model.probe().loaded {
                    return Err(Error::displaced());
                }
            }
            Priority::Relayed if engine.is_some() => model.look(Load::Always).await?,
            Priority::Relayed => {}
        }
        if let Some(engine) = engine {
            engine.make_way_for(owner).await;
        }
        Ok(Lease {
            model,
            owner: owner.into(),
            permit,
        })
    }
}

impl Lease {
    /// Resolves when a person waits, with whether that is in the lease's own session.
    pub async fn wanted(&self) -> bool {
        self.permit.wanted().await;
        self.queue().has_focus(&self.owner)
    }

    /// Ends the call but not the turn. Keep the reservation until the next lease has come.
    pub fn reserve(self) -> Reservation {
        self.permit.reserve()
    }

    /// If the server refuses how the history is spelt, asks again in a plainer manner and keeps to that.
    pub async fn chat(&self, request: &Request<'_>) -> Result<Stream, Failure> {
        let optional = Vec::from_iter(self.reasoning_keys(request).into_iter().map(|(key, _)| key));
        let mut manner = self.manner();
        let mut was_refused = false;
        loop {
            let body = self.body_in(manner, request);
            match self
                .complete(Api::OpenAi("chat/completions"), body, optional.clone())
                .await
            {
                Ok(stream) => {
                    if was_refused {
                        self.learn_habit(|habits| habits.manner = Some(manner));
                    }
                    return Ok(stream);
                }
                Err(failure) => match manner.after(&failure, &request.prompt.messages) {
                    Some(plainer) => (manner, was_refused) = (plainer, true),
                    None => return Err(failure),
                },
            }
        }
    }

    /// Records that the server now holds this conversation, which ends in its answer.
    pub fn has_answered(&self, prompt: Prompt) {
        if self.server().provider().supervised {
            let resume = Resume::Chat(self.body(&self.request(&prompt)));
            self.server().cache().set_unsaved(&self.owner, resume);
        }
        self.has_read(Read::Messages(prompt));
    }

    /// Records that the server has read this text, with which the session's next prompt will begin.
    pub fn may_resume_from(&self, text: String) {
        if self.server().provider().supervised {
            self.server()
                .cache()
                .set_unsaved(&self.owner, Resume::Text(text));
        }
    }

    /// Brings back what the engine has saved of this prompt, unless it still holds the session.
    pub async fn restore(&self, prompt: impl FnOnce() -> Prompt) {
        if self.engine_without_session().is_some()
            && let Ok(text) = self.render(&self.request(&prompt())).await
        {
            self.restore_text(&text).await;
        }
    }

    pub async fn restore_text(&self, prompt: &str) {
        if let Some(engine) = self.engine_without_session() {
            engine.restore(&self.owner, self.name(), prompt).await;
        }
    }

    fn engine_without_session(&self) -> Option<&Arc<Engine>> {
        let holds = matches!(self.cached(&self.owner, None), Cached::Holds(_));
        self.server().state.engine.as_ref().filter(|_| !holds)
    }

    fn has_read(&self, read: Read) {
        self.server().cache().set(&self.owner, Cached::Holds(read));
    }

    /// Has the server read a prompt, or the beginning of a rendered one, into its cache.
    pub async fn read(&self, read: Read) -> Result<Usage, Failure> {
        let stream = match &read {
            Read::Messages(prompt) => {
                self.chat(&Request {
                    max_tokens: Some(1),
                    ..self.request(prompt)
                })
                .await
            }
            Read::Text(text) => {
                // llama-server b9222 aborts if a recurrent model is sent exactly the text that it
                // holds. With two tokens to write, it is left holding the first of them too.
                let body = json!({
                    "model": self.name(), "prompt": text, "cache_prompt": true, "n_predict": 2,
                    "ignore_eos": true,
                });
                self.complete(Api::Llama("completion"), body, Vec::new())
                    .await
            }
        };
        let usage = stream?.usage().await?;
        self.has_read(read);
        Ok(usage)
    }

    /// The text that the model would read. Only where the probe says `exact`.
    pub async fn render(&self, request: &Request<'_>) -> Result<String, Failure> {
        self.endpoint()
            .render(self.name(), &self.body(request))
            .await
    }

    /// Posts any request for a completion, streamed or not. If a strict server refuses one of the
    /// `optional` keys by name, the request is sent again without it.
    pub async fn complete(
        &self,
        api: Api<'_>,
        mut body: Value,
        mut optional: Vec<String>,
    ) -> Result<Stream, Failure> {
        let streams = body["stream"] == true;
        let (reply, mut request) = loop {
            let opened = self.open(api, &body, streams).await;
            if let Err(Failure::Refused {
                status: 400 | 422,
                message,
            }) = &opened
                && let Some(at) = optional.iter().position(|key| message.contains(key))
                && let Some(fields) = body.as_object_mut()
            {
                fields.shift_remove(&optional.remove(at));
            } else {
                break opened?;
            }
        };
        if streams {
            let bytes = self.endpoint().body_of(reply, Scrub::Errors);
            return Ok(Stream::new(bytes, self.watchdog(streams), request));
        }
        let whole = self.endpoint().json(reply).await?;
        request.finish();
        Stream::whole(&whole, request)
    }

    pub async fn embed(&self, body: &Value) -> Result<Value, Failure> {
        let (reply, mut request) = self.open(Api::OpenAi("embeddings"), body, false).await?;
        request.finish();
        self.endpoint().json(reply).await
    }

    /// Posts a request whose reply is passed on but for the key. Returns its content type and its body.
    pub async fn relay(
        &self,
        api: Api<'_>,
        body: &RawValue,
        streams: bool,
    ) -> Result<(Option<HeaderValue>, Body), Failure> {
        let (reply, mut request) = self.open(api, &body, streams).await?;
        let content_type = reply.headers().get(CONTENT_TYPE).cloned();
        let end = stream::poll_fn(move |_| {
            request.finish();
            Poll::Ready(None)
        });
        let bytes = self.endpoint().body_of(reply, Scrub::Everything);
        let bytes = match self.watchdog(streams) {
            Some(limit) => tokio_stream::StreamExt::timeout(bytes, limit)
                .map(|chunk| chunk?)
                .boxed(),
            None => bytes,
        };
        Ok((content_type, bytes.chain(end).boxed()))
    }

    async fn open(
        &self,
        api: Api<'_>,
        body: &impl Serialize,
        streams: bool,
    ) -> Result<(Response, InFlight), Failure> {
        let (url, server) = (self.url(api)?, self.server());
        let requests = &server.state.requests;
        requests
            .wait_for_dropped(self.endpoint(), self.name())
            .await;
        let mut request = requests.begin();
        server.cache().occupy(&self.owner, self.name());
        let reply = self.endpoint().post(&url, body);
        let reply = match self.watchdog(streams) {
            Some(limit) => timeout(limit, reply)
                .await
                .or(Err(Failure::Silent(limit)))?,
            None => reply.await,
        };
        let reply = reply.inspect_err(|_| {
            request.finish();
            self.expire_probe();
        })?;
        server.note_use(self.name());
        Ok((reply, request))
    }

    /// The longest silence. An answer that is not streamed is silent for as long as it takes.
    fn watchdog(&self, streams: bool) -> Option<Duration> {
        self.settings().watchdog.filter(|_| streams)
    }

    fn url(&self, api: Api<'_>) -> Result<String, Failure> {
        let endpoint = self.endpoint();
        match (api, endpoint.provider.engine) {
            (Api::OpenAi(route), _) => Ok(endpoint.api_route(route)),
            (Api::Llama(route), Some(base)) => Ok(endpoint.route(base, self.name()) + route),
            (Api::Llama(route), None) => {
                Err(Failure::refused(501, format!("the server has no /{route}")))
            }
        }
    }

    fn endpoint(&self) -> &Endpoint {
        &self.server().endpoint
    }

    fn queue(&self) -> &Queue {
        &self.server().state.queue
    }
}

impl Deref for Lease {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Model {
        &mut self.model
    }
}
