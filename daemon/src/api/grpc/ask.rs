//! From an `AskRequest` to a queued turn.

use mm_proto::v1 as pb;
use tokio::task::block_in_place;

use super::inbound::{self, Caller, text};
use crate::{
    agent::{
        parse_rules,
        turn::{Asker, parse_schema, parse_until},
    },
    core::{
        error::{Error, Result},
        event::Question,
    },
    session::{Draft, Session},
};

/// Returns the question's turn.
pub async fn ask(session: &Session, caller: Caller, request: pb::AskRequest) -> Result<u64> {
    let settings = session.workspace().settings(&caller.environment)?;
    parse_rules(&request.allow).map_err(Error::Invalid)?;
    let until = parse_until(request.until, request.attempts)?;
    let schema = parse_schema(&request.schema)?;
    let key = text(request.idempotency_key);
    let question = if request.retry {
        if !request.text.is_empty() || !request.attachments.is_empty() {
            return Err(Error::Invalid(
                "a retry takes no text and no attachments".into(),
            ));
        }
        // The same retry a second time must not rewind once more.
        if let Some(turn) = key
            .as_ref()
            .and_then(|key| session.log().turn_with_key(key))
        {
            return Ok(turn);
        }
        let mut question = session.take_back_question(&caller.environment).await?;
        question.label.asker = caller.name;
        question
    } else {
        let attachments = request.attachments.into_iter().map(inbound::attachment);
        let draft = Draft {
            asker: caller.name,
            text: request.text,
            attachments: attachments.collect(),
        };
        block_in_place(|| draft.complete(session.log().directory(), &settings))?
    };
    let question = Question {
        key,
        mode: caller.mode,
        no_reasoning: request.no_reasoning == Some(true),
        reasoning: request.no_reasoning == Some(false),
        effort: inbound::effort(request.reasoning_level),
        no_tools: request.no_tools,
        allow: request.allow,
        until,
        schema: schema.or_else(|| question.schema.clone()),
        ..question
    };
    let asker = Asker {
        environment: caller.environment,
        can_approve: request.can_approve,
    };
    session.ask(question, request.steer, asker).await
}
