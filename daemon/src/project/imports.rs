//! The files that instructions bring in by naming them as `@path`.

use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Parser, Tag, TagEnd, TextMergeStream};

use super::document;

/// The files that this text imports, in its order. `@team` and `@scope/package` are not files, so
/// one that does not exist counts only if its name is plainly a path.
pub fn named_in(text: &str, directory: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let file = |name: &String| {
        let file = match name.strip_prefix("~/").zip(home) {
            Some((rest, home)) => home.join(rest),
            None => directory.join(name),
        };
        let is_path = ["./", "../", "~/"].iter().any(|it| name.starts_with(it));
        let is_missing = !file.exists() && (is_path || document::is_markdown(&file));
        (file.is_file() || is_missing).then_some(file)
    };
    mentions(text).iter().filter_map(file).collect()
}

/// What follows each `@` that begins a word, outside code and comments.
fn mentions(text: &str) -> Vec<String> {
    let (mut names, mut in_code) = (Vec::new(), false);
    if !text.contains('@') {
        return names;
    }
    for event in TextMergeStream::new(Parser::new(text)) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_code = true,
            Event::End(TagEnd::CodeBlock) => in_code = false,
            Event::Text(prose) if !in_code => {
                names.extend(prose.split_whitespace().filter_map(mention));
            }
            _ => {}
        }
    }
    names
}

fn mention(word: &str) -> Option<String> {
    let name = word.trim_start_matches(['(', '"']).strip_prefix('@')?;
    let name = name.split('#').next()?;
    let name = name.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '"']);
    (!name.is_empty()).then(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_prose_imports() {
        let text = "See @README, (@docs/a_b.md#top) and **@c.md**.\n\n- @~/d.md\n\n\
                    me@example.com `@code`\n\n```\n@block\n```\n\n<!-- @comment -->";
        assert_eq!(mentions(text), ["README", "docs/a_b.md", "c.md", "~/d.md"]);
    }
}
