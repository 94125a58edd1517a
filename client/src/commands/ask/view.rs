//! What `mm ask` prints where: the model's text on stdout and the rest on stderr, or JSON lines.

use std::io::{self, IsTerminal};

use anyhow::Result;
use mm_proto::v1::{AnswerEnd, Delta, Outcome, Session, Severity, event::Kind};

use super::progress::{Progress, activity_for};
use crate::{
    item::Item,
    json,
    output::{self, note},
    render::{Output, Printer},
};

pub struct View {
    /// `None` under `--json`.
    printer: Option<Printer>,
    /// A pipe gets the final message only, and which one that is shows when it ends.
    piped: bool,
    /// Only an answer that is valid for the schema counts as the final message.
    has_schema: bool,
    pub progress: Progress,
    /// What the model said last, if it meant to do no more.
    pub final_message: String,
}

impl View {
    pub fn open(
        json: bool,
        has_schema: bool,
        session: &Session,
        warnings: &[String],
    ) -> Result<Self> {
        let piped = has_schema || !io::stdout().is_terminal();
        let printer = match (json, piped) {
            (true, _) => None,
            (false, true) => Some(Printer::new(Output::stderr())),
            (false, false) => Some(Printer::split(Output::stdout(), Output::stderr())),
        };
        if json {
            output::json(&json::session_line(session))?;
        }
        warnings.iter().for_each(|warning| note(warning));
        Ok(Self {
            printer,
            piped,
            has_schema,
            progress: Progress::new(),
            final_message: String::new(),
        })
    }

    pub fn show(&mut self, item: &Item, turn: u64) -> Result<()> {
        if let Item::Session(session) = item {
            return match (activity_for(session, turn), &self.printer) {
                (activity, Some(_)) => Ok(self.progress.update(activity)?),
                (Some(activity), None) => output::json(&json::progress(&activity)),
                (None, None) => Ok(()),
            };
        }
        match item.event().map(|(_, kind)| kind) {
            Some(Kind::Answer(answer)) if is_final(answer) && !self.has_schema => {
                self.final_message.clone_from(&answer.text);
            }
            Some(Kind::Answer(_) | Kind::Rewound(_)) => self.final_message.clear(),
            Some(Kind::Validated(it)) => self.final_message = json::escape_controls(&it.json),
            _ => {}
        }
        let Some(printer) = &mut self.printer else {
            return json::item(item).iter().try_for_each(output::json);
        };
        self.progress.erase()?;
        match item {
            Item::Delta(delta) => {
                self.progress.update(None)?;
                if self.piped {
                    let reasoning = Delta {
                        text: String::new(),
                        ..delta.clone()
                    };
                    return Ok(printer.print(&Item::Delta(reasoning))?);
                }
            }
            Item::Event(event) => match &event.kind {
                // The user has just typed it. Another client's message into the turn is news.
                Some(Kind::Asked(asked)) if asked.queued == event.turn => return Ok(()),
                Some(Kind::Answer(answer)) if self.piped && !is_final(answer) => {
                    let text = Delta {
                        text: answer.text.clone(),
                        ..Delta::default()
                    };
                    printer.print(&Item::Delta(text))?;
                }
                Some(Kind::TurnEnded(ended)) if ended.outcome() == Outcome::Withdrawn => {
                    printer.notice(Severity::Info, "The question left the queue unasked.")?;
                }
                _ => {}
            },
            Item::CallDelta(_) => self.progress.update(None)?,
            Item::ToolOutput(_) | Item::Session(_) | Item::Disconnected => {}
        }
        Ok(printer.print(item)?)
    }

    /// Ends what is under way, and gives a pipe the final message.
    pub fn close(&mut self) -> Result<()> {
        let Some(printer) = &mut self.printer else {
            return Ok(());
        };
        self.progress.erase()?;
        printer.finish()?;
        match self.final_message.trim_matches('\n') {
            "" => Ok(()),
            // The terminal filter could change a string, and with it the JSON's validity.
            json if self.has_schema => output::exact(json.replace('\r', "") + "\n"),
            text if self.piped => output::line(text),
            _ => Ok(()),
        }
    }
}

/// True if the model said this and meant to do no more.
fn is_final(answer: &mm_proto::v1::Answer) -> bool {
    answer.calls.is_empty() && matches!(answer.end(), AnswerEnd::Complete | AnswerEnd::Cut)
}
