//! Replies without a call that are no answer either.

use super::{
    example::{ANNOUNCEMENTS, Code, last_sentence, only_shows, words},
    formats::{CLOSERS, MARKS, OPENERS},
    normalise::offered,
    resemblance::has_tag,
};
use crate::core::chat::ToolSpec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stall {
    /// It has markup that is meant as a call, and that no format can read.
    Unreadable,
    /// It only says what the model is about to do.
    Announces,
}

/// A longer reply has said something of its own.
const ANNOUNCEMENT_BYTES: usize = 400;
/// What it takes a tool to do.
const ACTIONS: &str = "add apply call change check create edit examine execute explore find fix grep \
    inspect list look modify open read replace run search test try update use verify write";
/// These make an offer or a promise of it.
const CONDITIONS: &str = "if once when whenever unless you your not never later future time";

pub(super) fn of(text: &str, tools: &[ToolSpec]) -> Option<Stall> {
    let text = text.trim();
    if has_unread_call(text, tools) {
        return Some(Stall::Unreadable);
    }
    announces(text).then_some(Stall::Announces)
}

fn announces(text: &str) -> bool {
    if text.len() > ANNOUNCEMENT_BYTES || text.contains('?') || text.contains("```") {
        return false;
    }
    let text = text.to_lowercase().replace('’', "'");
    let sentence = last_sentence(&text);
    let has = |list: &str, word: &&str| list.split(' ').any(|it| it == *word);
    let acts = |(_, rest)| words(rest).iter().take(3).any(|word| has(ACTIONS, word));
    (ANNOUNCEMENTS.iter())
        .chain(&["i am going to", "i should"])
        .filter_map(|it| sentence.split_once(it))
        .any(acts)
        && !words(sentence).iter().any(|word| has(CONDITIONS, word))
}

/// Only the first markup counts, since the rest is of a piece with it.
fn has_unread_call(text: &str, tools: &[ToolSpec]) -> bool {
    let Some(at) = first_markup(text, tools) else {
        return false;
    };
    let (lead_in, markup) = text.split_at(at);
    let names = markup.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
    let names_tool = names.take(40).any(|name| offered(name, tools).is_some());
    let is_meant = match has_opener(markup) {
        true => {
            names_tool
                || markup.contains(['{', '(', '='])
                || lead_in.is_empty() && !markup.contains(' ')
        }
        false if markup.starts_with('{') => {
            names_tool
                && ["arguments", "parameters"]
                    .iter()
                    .any(|it| markup.contains(it))
        }
        false => names_tool,
    };
    // Markup that gives way to a sentence is being talked about, unless it is how the reply begins.
    let ends = ["</", "}"].iter().chain(&*CLOSERS);
    let end = ends.filter_map(|end| markup.rfind(end)).max();
    let tail = end.map_or("", |end| &markup[end..]);
    let goes_on = markup.ends_with(['.', '!', '?', '。']) || tail.split(' ').count() > 2;
    is_meant && (!goes_on || lead_in.is_empty() && !markup.starts_with('{')) && !only_shows(lead_in)
}

/// Where the first tag of a call begins, or the first line that begins like JSON, outside code.
fn first_markup(text: &str, tools: &[ToolSpec]) -> Option<usize> {
    const TAG_BYTES: usize = 48;
    let (mut code, mut followed) = (Code::default(), 0);
    let mut marks = text.match_indices(|c| c == '{' || MARKS.contains(&c));
    let found = marks.find(|&(at, mark)| {
        code.follow(&text[followed..at]);
        followed = at;
        let ahead = &text[at..text.floor_char_boundary(at + TAG_BYTES)];
        let is_markup = match mark {
            "{" => (at == 0 || text[..at].ends_with('\n')) && ahead.contains("name"),
            // Python's prompt begins the same as Functionary's calls.
            ">" => false,
            _ if has_opener(ahead) => true,
            "<" if !text[..at].ends_with(char::is_alphanumeric) => {
                let tag = ahead.split_inclusive('>').next().unwrap_or(ahead);
                has_tag(&tag.to_lowercase(), |name| offered(name, tools).is_some())
            }
            _ => false,
        };
        is_markup && !code.is_open()
    });
    found.map(|(at, _)| at)
}

/// `<function` opens a call, and `<functional>` does not.
fn has_opener(text: &str) -> bool {
    let is_letter = char::is_alphanumeric;
    let opens = |opener: &&str| {
        let rest = text.strip_prefix(opener);
        rest.is_some_and(|rest| !(opener.ends_with(is_letter) && rest.starts_with(is_letter)))
    };
    OPENERS.iter().any(opens)
}
