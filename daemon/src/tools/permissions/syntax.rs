//! Splits a shell command into simple commands, or declines if anything else could happen in it.
//!
//! The parser is not bash's own, so only a short list of constructs is let through.

use tree_sitter::{Node, Parser};

const MAX_BYTES: usize = 16 << 10;
const SEPARATORS: [&str; 5] = ["&&", "||", "|", "|&", ";"];
const HARMLESS_REDIRECTS: [&str; 6] = [
    "2>&1",
    ">&2",
    ">/dev/null",
    "2>/dev/null",
    "&>/dev/null",
    "</dev/null",
];

#[derive(Clone, Debug)]
pub struct Word {
    /// As it was typed.
    pub source: String,
    /// Without quotes. Unknown if the shell would expand it, as it does `*.rs`.
    pub value: Option<String>,
}

impl PartialEq for Word {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source || self.value.is_some() && self.value == other.value
    }
}

/// The words of each command in a list or pipeline. There is at least one, and none is empty.
pub fn simple_commands(text: &str) -> Option<Vec<Vec<Word>>> {
    let is_odd = |c: char| (c.is_control() || c.is_whitespace()) && !matches!(c, ' ' | '\t' | '\n');
    if text.len() > MAX_BYTES || text.contains(is_odd) {
        return None;
    }
    let mut parser = Parser::new();
    let bash = tree_sitter_bash::LANGUAGE.into();
    parser.set_language(&bash).ok()?;
    let tree = parser.parse(text, None)?;
    if tree.root_node().has_error() {
        return None;
    }

    let mut commands = Vec::new();
    let mut pending = vec![tree.root_node()];
    let mut understood = 0;
    while let Some(node) = pending.pop() {
        let source = &text[node.byte_range()];
        match node.kind() {
            "program" | "list" | "pipeline" | "redirected_statement" => {
                pending.extend(children(node).into_iter().rev());
                continue;
            }
            "command" => commands.push(words(node, text)?),
            "file_redirect" if HARMLESS_REDIRECTS.contains(&&*source.replace("> ", ">")) => {}
            kind if SEPARATORS.contains(&kind) => {}
            _ => return None,
        }
        // The parser skips some text that means something to bash, such as an escaped newline.
        if !text.get(understood..node.start_byte())?.trim().is_empty() {
            return None;
        }
        understood = node.end_byte();
    }
    (text[understood..].trim().is_empty() && !commands.is_empty()).then_some(commands)
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

fn words(command: Node<'_>, text: &str) -> Option<Vec<Word>> {
    let nodes = children(command);
    let is_spaced = nodes.windows(2).all(|pair| {
        let gap = &text[pair[0].end_byte()..pair[1].start_byte()];
        !gap.is_empty() && gap.trim_matches([' ', '\t']).is_empty()
    });
    if !is_spaced || nodes.first()?.kind() != "command_name" {
        return None;
    }
    let word = |node: Node<'_>| word(&text[node.byte_range()]);
    nodes.into_iter().map(word).collect()
}

/// Reads one word by bash's rules for quotes. Declines variables, substitutions and operators.
fn word(source: &str) -> Option<Word> {
    let mut value = String::new();
    let mut is_literal = true;
    let mut quote = None;
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => value.push(c),
            (Some('"'), '$') if chars.as_str().starts_with('"') => value.push(c),
            (_, '$' | '`') => return None,
            (_, '\\') => {
                let escaped = chars.next().filter(|&escaped| escaped != '\n')?;
                if quote.is_some() && !matches!(escaped, '$' | '`' | '"' | '\\') {
                    value.push(c);
                }
                value.push(escaped);
            }
            (None, ';' | '&' | '|' | '<' | '>' | '(' | ')' | ' ' | '\t' | '\n') => return None,
            (None, '#') if value.is_empty() => return None,
            (None, '*' | '?' | '[' | '{' | '~') => is_literal = false,
            _ => value.push(c),
        }
    }
    quote.is_none().then(|| Word {
        source: source.into(),
        value: is_literal.then_some(value),
    })
}
