//! Tells `mm "fix the bug"` from a mistyped command.

use clap::{
    Command, Error,
    error::{ContextKind, ContextValue, ErrorKind},
};

/// Whether an argument cannot be a command's name. Some languages have no spaces.
fn is_sentence(word: &str) -> bool {
    word.contains(char::is_whitespace) || word.ends_with('?') || !word.is_ascii()
}

/// The error for a first word that is neither a command nor a sentence, with clap's hints.
pub fn mistyped_command(definition: Command, is_plain_words: bool) -> Option<Error> {
    let commands_only = definition.mut_arg("question", |it| it.long("question").hide(true));
    let mut error = commands_only.try_get_matches().err()?;
    let word = error.get(ContextKind::InvalidSubcommand)?.to_string();
    if error.kind() != ErrorKind::InvalidSubcommand || is_sentence(&word) {
        return None;
    }
    if is_plain_words {
        let tip = "to ask a question, put several words in quotes, or use 'mm ask'";
        let tips = ContextValue::StyledStrs(vec![tip.into()]);
        error.insert(ContextKind::Suggested, tips);
    }
    Some(error)
}
