//! Picks the tool, the path and the content out of a call that is still being written.
//!
//! It is for display, and looks at each character once. So it knows no format's grammar, only how
//! formats set a text value off from its name. The [`Reader`](super::Reader) decides what runs.

use std::{
    mem,
    sync::{Arc, LazyLock},
};

use super::{formats::FORMATS, normalise::offered};
use crate::core::chat::{ToolSpec, arguments::means};

/// What stands between an argument's name and its value in a literal, less white space.
const IN_LITERALS: [(&str, Quoting); 8] = [
    ("\":\"", Quoting::Quote('"')),
    ("':\"", Quoting::Quote('"')),
    (":\"", Quoting::Quote('"')),
    ("=\"", Quoting::Quote('"')),
    ("\":'", Quoting::Quote('\'')),
    ("':'", Quoting::Quote('\'')),
    ("='", Quoting::Quote('\'')),
    (":<|\"|>", Quoting::Tag("<|\"|>")),
];
/// The same for all formats. Several may share an opener, and differ in their closing tags.
static OPENERS: LazyLock<Vec<(String, Quoting)>> = LazyLock::new(|| {
    let mut openers = Vec::from(IN_LITERALS.map(|(opener, quoting)| (opener.into(), quoting)));
    for argument in FORMATS.iter().filter_map(|format| format.argument.as_ref()) {
        let mut spellings = vec![String::new()];
        for piece in argument
            .open
            .split(' ')
            .skip_while(|it| *it != "KEY")
            .skip(1)
        {
            let text = piece.trim_start_matches('?').replace("ID", "string");
            let longer = Vec::from_iter(spellings.iter().map(|it| format!("{it}{text}")));
            spellings.retain(|_| piece.starts_with('?') || piece == "ID");
            spellings.extend(longer);
        }
        openers.extend(
            spellings
                .into_iter()
                .map(|it| (it, Quoting::Tag(argument.close))),
        );
    }
    openers
});
/// These come before the name of a tool or an argument, which must not be skipped as a value.
const LABELS: [&str; 4] = ["name", "tool_name", "tool", "key"];
const MAX_WORD_BYTES: usize = 256;

/// The part of an answer that is, or may turn out to be, the latest call.
pub struct Unsorted<'a> {
    /// The call's place among the server's calls, or where in the answer the text begins.
    pub start: usize,
    /// Set if the server has named the tool, and `text` is the arguments.
    pub tool: Option<&'a str>,
    pub text: &'a str,
}

/// What has become known of the calls under way.
#[derive(Debug, PartialEq)]
pub enum Glimpse {
    /// Another call begins. `index` counts from 0 in each answer.
    Call { index: u32, tool: String },
    /// More of its path.
    Path(String),
    /// Another text argument begins.
    Argument(String),
    /// More of that argument.
    Text(String),
}

#[derive(Clone, Copy)]
enum Quoting {
    /// With backslash escapes.
    Quote(char),
    /// As it is, up to this tag.
    Tag(&'static str),
}

#[derive(Default)]
pub struct Preview {
    tools: Arc<[ToolSpec]>,
    calls: u32,
    /// Whether the text being read is a server's own call, and its `start`.
    source: (bool, usize),
    /// How much of that text has been read.
    read: usize,
    tool: Option<usize>,
    is_announced: bool,
    state: State,
}

enum State {
    /// Between values, with the word so far.
    Word(String),
    /// After a word, with as much of an opener as has come.
    Opener {
        word: String,
        gap: String,
    },
    Value(Value),
}

impl Default for State {
    fn default() -> Self {
        Self::Word(String::new())
    }
}

struct Value {
    quoting: Quoting,
    /// The tags that may end it.
    closers: Vec<String>,
    /// `None` if it is no argument of the tool.
    shown_as: Option<fn(String) -> Glimpse>,
    /// What may be the start of an escape or of the closing tag.
    held: String,
    is_first: bool,
}

impl Preview {
    pub fn new(tools: Arc<[ToolSpec]>) -> Self {
        Self {
            tools,
            ..Self::default()
        }
    }

    /// Reads what is new in `unsorted`.
    pub fn advance(&mut self, unsorted: &Unsorted<'_>) -> Vec<Glimpse> {
        let mut glimpses = Vec::new();
        let source = (unsorted.tool.is_some(), unsorted.start);
        if mem::replace(&mut self.source, source) != source {
            (self.read, self.tool, self.state) = Default::default();
            if let Some(name) = unsorted.tool {
                self.tool = self.find(name);
                self.announce(
                    self.spec().map_or(name, |it| &it.name).into(),
                    &mut glimpses,
                );
            }
        }
        let read = mem::replace(&mut self.read, unsorted.text.len());
        for c in unsorted.text.get(read..).unwrap_or_default().chars() {
            self.step(c, &mut glimpses);
        }
        glimpses
    }

    fn step(&mut self, c: char, glimpses: &mut Vec<Glimpse>) {
        match &mut self.state {
            State::Word(word) if c.is_alphanumeric() || "_-.".contains(c) => {
                word.extend((word.len() < MAX_WORD_BYTES).then_some(c));
            }
            State::Word(word) if word.is_empty() => {}
            State::Word(word) => {
                let (word, gap) = (mem::take(word), String::new());
                self.state = State::Opener { word, gap };
                self.step(c, glimpses);
            }
            State::Opener { .. } if c.is_whitespace() => {}
            State::Opener { word, gap } => {
                gap.push(c);
                match OPENERS.iter().find(|(it, _)| it.starts_with(&**gap)) {
                    Some((opener, _)) if opener.len() > gap.len() => {}
                    found => {
                        let (word, gap) = (mem::take(word), mem::take(gap));
                        self.state = State::default();
                        self.take_word(&word, &gap, glimpses);
                        if found.is_none() {
                            self.step(c, glimpses);
                        }
                    }
                }
            }
            State::Value(value) => match (value.take(c), value.shown_as) {
                (None, _) => self.state = State::default(),
                (Some(text), Some(shown_as)) if !text.is_empty() => {
                    match (glimpses.last_mut(), shown_as(text)) {
                        (Some(Glimpse::Text(last)), Glimpse::Text(more))
                        | (Some(Glimpse::Path(last)), Glimpse::Path(more)) => *last += &more,
                        (_, glimpse) => glimpses.push(glimpse),
                    }
                }
                _ => {}
            },
        }
    }

    /// A word names an argument, a tool or nothing. `gap` is what follows it.
    fn take_word(&mut self, word: &str, gap: &str, glimpses: &mut Vec<Glimpse>) {
        let quotings = || OPENERS.iter().filter(|it| it.0 == gap).map(|it| it.1);
        let quoting = quotings().next();
        let shown_as: Option<fn(String) -> Glimpse> = match (quoting, self.argument(word)) {
            (Some(_), Some((tool, argument))) => {
                // Text that only names a tool is often no call.
                if !self.is_announced {
                    self.announce(tool, glimpses);
                }
                if argument == "path" {
                    Some(Glimpse::Path)
                } else {
                    glimpses.push(Glimpse::Argument(argument));
                    Some(Glimpse::Text)
                }
            }
            (Some(Quoting::Quote(_)), None) if self.tool.is_some() && !LABELS.contains(&word) => {
                None
            }
            _ => {
                if let Some(tool) = self.find(word).filter(|_| !self.source.0) {
                    (self.tool, self.is_announced) = (Some(tool), false);
                }
                return;
            }
        };
        let closers = quotings().filter_map(|quoting| match quoting {
            Quoting::Tag(tag) => Some(tag.replace(" KEY ", word)),
            Quoting::Quote(_) => None,
        });
        self.state = quoting.map_or_else(State::default, |quoting| {
            State::Value(Value {
                quoting,
                closers: closers.collect(),
                shown_as,
                held: String::new(),
                is_first: true,
            })
        });
    }

    fn announce(&mut self, tool: String, glimpses: &mut Vec<Glimpse>) {
        let index = self.calls;
        glimpses.push(Glimpse::Call { index, tool });
        (self.calls, self.is_announced) = (index + 1, true);
    }

    fn find(&self, name: &str) -> Option<usize> {
        let tool = offered(name, &self.tools)?;
        self.tools.iter().position(|it| it.name == tool.name)
    }

    fn spec(&self) -> Option<&ToolSpec> {
        self.tools.get(self.tool?)
    }

    /// The names of the tool and of its argument that `word` means.
    fn argument(&self, word: &str) -> Option<(String, String)> {
        let tool = self.spec()?;
        let names = || {
            tool.parameters["properties"]
                .as_object()
                .map(|it| it.keys())
        };
        let exact = names()?.find(|name| *name == word);
        let name = exact.or_else(|| names()?.find(|name| means(word, name)))?;
        Some((tool.name.clone(), name.clone()))
    }
}

impl Value {
    /// The text that this character completes. `None` at the value's end.
    fn take(&mut self, c: char) -> Option<String> {
        let is_first = mem::take(&mut self.is_first);
        match self.quoting {
            Quoting::Quote(quote) if self.held.is_empty() && c != '\\' => {
                (c != quote).then(|| c.into())
            }
            Quoting::Quote(_) => {
                self.held.push(c);
                let text = unescaped(&self.held).inspect(|_| self.held.clear());
                Some(text.unwrap_or_default())
            }
            // The template's line break before a value is no part of it.
            Quoting::Tag(_) if is_first && c == '\n' => Some(String::new()),
            Quoting::Tag(_) => {
                self.held.push(c);
                let mut starts = self.held.char_indices().map(|(at, _)| at);
                let start = starts
                    .find(|&at| (self.closers.iter()).any(|it| it.starts_with(&self.held[at..])));
                let start = start.unwrap_or(self.held.len());
                (!self.closers.contains(&self.held)).then(|| self.held.drain(..start).collect())
            }
        }
    }
}

/// `None` until the escape is whole. One that JSON lacks stands for what follows its backslash.
fn unescaped(escape: &str) -> Option<String> {
    let is_first_half = |hex| u16::from_str_radix(hex, 16).is_ok_and(|it| it >> 10 == 0x36);
    let length = match escape.strip_prefix("\\u") {
        Some(hex) if hex.get(..4).is_some_and(is_first_half) => 12,
        Some(_) => 6,
        None => 2,
    };
    let decode = || serde_json::from_str(&format!("\"{escape}\""));
    (escape.len() >= length).then(|| decode().unwrap_or_else(|_| escape[1..].into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn glimpsed(markup: &str) -> String {
        let tool = |name: &str, properties| ToolSpec {
            name: name.into(),
            other_names: "",
            description: String::new(),
            parameters: json!({"properties": properties}),
        };
        let mut preview = Preview::new(Arc::new([
            tool("bash", json!({"command": {}})),
            tool("write", json!({"path": {}, "content": {}})),
        ]));
        let glimpses = markup.char_indices().flat_map(|(at, c)| {
            preview.advance(&Unsorted {
                start: 0,
                tool: None,
                text: &markup[..at + c.len_utf8()],
            })
        });
        let words = glimpses.map(|glimpse| match glimpse {
            Glimpse::Call { index, tool } => format!("[{index} {tool}]"),
            Glimpse::Argument(name) => format!("[{name}]"),
            Glimpse::Path(text) | Glimpse::Text(text) => text,
        });
        words.collect()
    }

    #[test]
    fn every_way_to_quote_gives_the_same_call() {
        for markup in [
            r#"<tool_call>{"name": "write", "arguments": {"path": "a", "content": "<b\n\ud83d\ude00"}}"#,
            r#"{"name":"write","arguments":{"why":"bash command='x'","file_path":"a","text":"<b\n😀"#,
            "[write(path='a', content=\"<b\\n😀\")]",
            "<function=write>\n<parameter=path>\na</parameter><parameter=content>\n<b\n😀</para",
            "write<arg_key>path</arg_key>\n<arg_value>a</arg_value>\
             <arg_key>content</arg_key><arg_value><b\n😀</arg_value>",
            "<|open|>call tool=\"write\" index=\"1\"<|sep|>\
             <|open|>argument key=\"path\" type=\"string\"<|sep|>a<|close|>argument<|sep|>\
             <|open|>argument key=\"content\"<|sep|><b\n😀",
            "]<]minimax[>[<invoke name=\"write\">]<]minimax[>[<path>a]<]minimax[>[</path>\
             ]<]minimax[>[<content><b\n😀",
            "<｜DSML｜invoke name=\"write\"><｜DSML｜parameter name=\"path\" string=\"true\">a\
             </｜DSML｜parameter><｜DSML｜parameter name=\"content\" string=\"true\"><b\n😀",
            "call:write{path:<|\"|>a<|\"|>,content:<|\"|><b\n😀<|\"|>}",
            "<invoke name=\"write\"><parameter name=\"path\">a</parameter>\
             <parameter name=\"content\"><b\n😀",
        ] {
            assert_eq!(glimpsed(markup), "[0 write]a[content]<b\n😀", "{markup}");
        }
    }

    #[test]
    fn calls_are_counted_and_a_name_alone_is_none() {
        assert_eq!(
            glimpsed(r#"[bash(command='it\'s'), bash(command="ls")]"#),
            "[0 bash][command]it's[1 bash][command]ls"
        );
        assert_eq!(glimpsed(r#"{"shell": "bash", "version": "5"}"#), "");
    }
}
