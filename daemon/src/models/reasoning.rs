//! The requests that get an answer out of a model whose reasoning mm has broken off.

use std::sync::Arc;

use serde_json::json;

use super::{
    failure::Failure,
    lease::{Api, Lease},
    request::Request,
    stream::Stream,
};
use crate::core::{
    chat::{Message, Prompt},
    context::notes,
};

impl Lease {
    /// Has the server close the reasoning and write on, with all of it still in its cache. `None` if
    /// the server cannot.
    pub async fn continue_after(
        &self,
        request: &Request<'_>,
        reasoning: &str,
    ) -> Result<Option<Stream>, Failure> {
        if !self.probe().exact {
            return Ok(None);
        }
        let mut body = self.body(request);
        let begun = json!({"role": "assistant", "content": "", "reasoning_content": reasoning});
        if let Some(messages) = body["messages"].as_array_mut() {
            messages.push(begun);
        }
        body["continue_final_message"] = "content".into();
        body["add_generation_prompt"] = false.into();
        match self
            .complete(Api::OpenAi("chat/completions"), body, Vec::new())
            .await
        {
            Err(Failure::Refused { .. }) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// Asks again, with the reasoning quoted at the end of the last message. A message of its own
    /// would make some templates drop the turn's earlier reasoning, and with it the cache.
    pub async fn ask_after(
        &self,
        request: &Request<'_>,
        reasoning: &str,
    ) -> Result<Stream, Failure> {
        let mut prompt = Prompt::clone(request.prompt);
        if let Some(Message::User(content) | Message::Tool { content, .. }) =
            prompt.messages.last_mut().map(Arc::make_mut)
        {
            content.text += &format!("\n\n{}", notes::stop_reasoning(reasoning));
        }
        let request = Request {
            prompt: &prompt,
            reasoning: self.habits().switch_rewrites_prefix,
            ..*request
        };
        self.chat(&request).await
    }
}
