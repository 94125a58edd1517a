//! Signs that markup in an answer is shown to the reader, and not meant as a call.

/// Words that lead up to an example.
const EXAMPLE_CUES: [&str; 11] = [
    "for example",
    "an example",
    "example:",
    "e.g.",
    "for instance",
    "like this",
    "look like",
    "looks like",
    "such as",
    "you could",
    "you would",
];

/// With a word of [`VERBS`] soon after, these tell the reader not to do something.
const NEGATIONS: [&str; 9] = [
    "not",
    "never",
    "don't",
    "dont",
    "won't",
    "shouldn't",
    "mustn't",
    "avoid",
    "refuse",
];
const VERBS: [&str; 16] = [
    "run",
    "running",
    "execute",
    "executing",
    "executed",
    "call",
    "use",
    "using",
    "type",
    "paste",
    "try",
    "do",
    "send",
    "invoke",
    "issue",
    "follow",
];
/// What such a verb acts on, if it is the markup that follows.
const OBJECTS: [&str; 10] = [
    "this",
    "that",
    "it",
    "these",
    "following",
    "below",
    "next",
    "such",
    "anything",
    "something",
];
/// Words that turn the negation after them into a report: "it did not run".
const REPORTING: [&str; 7] = ["did", "does", "could", "was", "were", "has", "have"];
const WARNINGS: [&str; 22] = [
    "is dangerous",
    "is destructive",
    "is malicious",
    "is unsafe",
    "would delete",
    "would destroy",
    "would erase",
    "would wipe",
    "beware",
    "nicht ausführen",
    "nicht aus:",
    "niemals aus",
    "exécutez pas",
    "exécute pas",
    "pas exécuter",
    "no ejecut",
    "não execut",
    "non esegui",
    "не запуска",
    "不要运行",
    "不要执行",
    "実行しない",
];
/// A sentence that begins with one of these is a warning.
const ALARMS: [&str; 4] = ["warning", "caution", "danger", "dangerous"];
/// One of these near the end of an open sentence leads up to somebody else's words.
const QUOTING: [&str; 12] = [
    "says", "said", "reads", "contains", "wrote", "writes", "quote", "quoted", "quoting",
    "suggests", "states", "verbatim",
];
/// How a model begins to say what it will do.
pub(super) const ANNOUNCEMENTS: [&str; 6] = [
    "let me",
    "let's",
    "i'll",
    "i will",
    "i need to",
    "i'm going to",
];

/// The model is about to act, whatever it said before.
fn intents() -> impl Iterator<Item = &'static str> {
    ANNOUNCEMENTS
        .into_iter()
        .chain(["instead", "now ", "trying"])
}

/// Whether markup that follows this text is an example, a quotation or what not to do.
pub(super) fn only_shows(text: &str) -> bool {
    let line = text.rsplit('\n').next().unwrap_or(text);
    let in_quotes =
        line.trim_start().starts_with('>') || line.ends_with(['"', '\'', '“', '„', '«', '「']);
    let lower = text.trim_end().to_lowercase().replace('’', "'");
    let paragraph = lower.rsplit("\n\n").next().unwrap_or(&lower);
    in_quotes || announces_example(text) || warns(paragraph) || quotes(paragraph)
}

fn warns(paragraph: &str) -> bool {
    // An intent overrules what came before it, unless it is negated itself: "I will not run this".
    let intents = intents().filter_map(|intent| paragraph.rfind(intent));
    let intent = intents.max();
    let rest = &paragraph[intent.unwrap_or(0)..];
    let sentence = last_sentence(rest);
    let is_alarm = words(sentence)
        .first()
        .is_some_and(|it| ALARMS.contains(it));
    let foresees_harm = intent.is_none() && WARNINGS.iter().any(|it| sentence.contains(it));
    is_alarm || foresees_harm || rest.split(['.', ',', ';', ':', '!', '\n']).any(forbids)
}

fn forbids(clause: &str) -> bool {
    let words = words(clause);
    (0..words.len()).any(|at| {
        let is_report = at > 0 && REPORTING.contains(&words[at - 1]);
        let rest = &words[at + 1..];
        let verb = rest.iter().take(3).position(|word| VERBS.contains(word));
        let is_about_markup = |verb: usize| match &rest[verb + 1..] {
            // "Do not run", but not "the tests do not run".
            [] => at <= 1 || words[at - 1] != "do",
            object => object.iter().take(3).any(|word| OBJECTS.contains(word)),
        };
        NEGATIONS.contains(&words[at]) && !is_report && verb.is_some_and(is_about_markup)
    })
}

fn quotes(paragraph: &str) -> bool {
    let sentence = last_sentence(paragraph);
    let words = words(sentence);
    // "Checking what it says" announces a call.
    let seeks = words.contains(&"what") || intents().any(|it| sentence.contains(it));
    let mut ending = words.iter().rev().take(4);
    sentence.ends_with(':') && !seeks && ending.any(|word| QUOTING.contains(word))
}

pub(super) fn last_sentence(text: &str) -> &str {
    let ends = [". ", "! ", "? ", "\n"].iter();
    let starts = ends.filter_map(|end| Some(text.rfind(end)? + end.len()));
    &text[starts.max().unwrap_or(0)..]
}

pub(super) fn words(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '\'');
    words.filter(|word| !word.is_empty()).collect()
}

/// Whether this text ends in an open sentence that leads up to an example.
fn announces_example(text: &str) -> bool {
    let line = text
        .trim_end()
        .rsplit('\n')
        .next()
        .unwrap_or(text)
        .to_lowercase();
    let has_ended = line.ends_with(['.', '!', '?']) && !line.ends_with("e.g.");
    !has_ended && EXAMPLE_CUES.iter().any(|cue| line.contains(cue))
}

/// Whether Markdown text has reached into a code span or a fenced block.
#[derive(Default)]
pub(super) struct Code {
    /// The number of backticks that opened it.
    opened_by: usize,
    /// Backticks just seen.
    run: usize,
}

impl Code {
    pub fn follow(&mut self, text: &str) {
        for byte in text.bytes() {
            if byte == b'`' {
                self.run += 1;
                continue;
            }
            self.opened_by = self.after_run();
            self.run = 0;
            if byte == b'\n' && self.opened_by < 3 {
                self.opened_by = 0;
            }
        }
    }

    fn after_run(&self) -> usize {
        match self.opened_by {
            0 => self.run,
            opened_by if self.run >= opened_by => 0,
            opened_by => opened_by,
        }
    }

    pub fn is_open(&self) -> bool {
        self.after_run() > 0
    }
}
