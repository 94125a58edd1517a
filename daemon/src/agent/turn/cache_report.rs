//! Says why the server read more, or less, than it should have.

use crate::{
    core::{
        chat::{Message, Usage},
        context::{Conversation, slices},
        error::Result,
        event::Severity,
    },
    log::Writer,
    models::{Cached, EarlierReasoning, Model},
};

/// Reading this many tokens more than expected is not worth a word.
const SLACK: u32 = 256;

pub(super) struct Expected {
    /// The tokens that are new since the server last had this session, if it ever had.
    new_tokens: Option<u32>,
    /// The likeliest reason, should it read much more.
    cause: &'static str,
}

impl Expected {
    pub fn of(cached: &Cached, conversation: &Conversation, model: &Model) -> Self {
        let template = model.template();
        let may_drop = template.is_none_or(|it| it.reasoning == EarlierReasoning::Dropped);
        let messages = conversation.prompt().messages;
        let earlier = &messages[..messages.len().saturating_sub(1)];
        let asks = slices::droppable_reasoning(&messages).is_none();
        let is_question = matches!(messages.last().map(|it| &**it), Some(Message::User(_)));
        let cause = match conversation.changed_since_answer() {
            Some(change) => change,
            None if matches!(cached, Cached::Lost) => "it has restarted or reloaded the model",
            None if matches!(cached, Cached::Displaced) => "another session has used it in between",
            None if template.is_some_and(|it| it.moves_tools) && is_question => {
                "the chat template moves the tools to the latest question"
            }
            None if may_drop && asks && slices::droppable_reasoning(earlier).is_some() => {
                "the chat template rewrote the history to leave out earlier reasoning"
            }
            None => "it has restarted, or another program has used it in between",
        };
        Self {
            new_tokens: conversation.tokens_since_answer(),
            cause,
        }
    }

    pub fn compare(self, log: &Writer, model: &Model, usage: &Usage) -> Result<()> {
        if let Some(counted) = usage.prompt_tokens
            && log.conversation().was_cut(counted)
        {
            let warning = format!(
                "the server counted only {counted} of about {} prompt tokens, so it has cut the \
                 prompt: {}",
                log.tokens(),
                model.server().provider().window_advice
            );
            return log.notice(Severity::Warning, warning);
        }
        if let (Some(read), Some(new)) = (usage.read_tokens(), self.new_tokens)
            && read > new + new / 2 + SLACK
        {
            let cause = self.cause;
            let text = format!("the server read {read} tokens instead of about {new}: {cause}");
            return log.notice(Severity::Info, text);
        }
        Ok(())
    }
}
