//! Finds a line that stands for text which the model did not write out, such as `// ... rest`.

use std::collections::HashSet;

use anyhow::bail;

use crate::core::chat::arguments::is_among;

const COMMENTS: [&str; 16] = [
    "#", "//", "/*", "<!--", "--", ";", "%", "(*", "{-", "{#", "<%#", "\"\"\"", "' ", "\" ", "! ",
    "rem ",
];
/// Words that point at what was there before.
const EARLIER: &str = "earlier else existing keep more old original other others previous \
    remainder remaining rest";
/// Words that say that it stays, or is left out.
const KEPT: &str = "brevity elided omitted same snip snipped truncated unchanged \
    unmodified untouched";
const CODE: &str = "body class classes code component config configuration content contents \
    definitions document everything fields file function functions implementation imports lines \
    logic markup method methods module routes script section sections settings styles tests";
const FILLERS: &str = "all and are as before continues for go goes here is left of remain remains \
    stay stays the this your";

pub fn refuse(old: &str, new: &str, argument: &str) -> anyhow::Result<()> {
    if let Some((number, line)) = find(old, new) {
        bail!(
            "line {number} of {argument}, `{line}`, would replace the text that it stands for. \
             Write that text out, or edit only what changes."
        );
    }
    Ok(())
}

/// The first such line of `new` and its number, if `new` drops anything of `old`.
fn find<'a>(old: &str, new: &'a str) -> Option<(usize, &'a str)> {
    let [had, has] = [old, new].map(|text| HashSet::<_>::from_iter(text.lines().map(trimmed)));
    if had.iter().all(|line| line.is_empty() || has.contains(line)) {
        return None;
    }
    let mut lines = (1..).zip(new.lines().map(trimmed));
    lines.find(|(_, line)| !had.contains(line) && is_placeholder(line))
}

fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

fn is_placeholder(line: &str) -> bool {
    let line = line.to_lowercase().replace('…', "...");
    let is_comment = |text: &str| COMMENTS.iter().any(|opener| text.starts_with(opener));
    if is_comment(&line) {
        let remark = Remark::of(&line);
        return remark.is_elision() || remark.is_stock_phrase() || remark.is_framed();
    }
    let mut gaps = line.match_indices([' ', '\t', '{', '(', '>']);
    if let Some((at, _)) = gaps.find(|(at, _)| is_comment(&line[at + 1..])) {
        let remark = Remark::of(&line[at + 1..]);
        return remark.is_elision() || remark.has(EARLIER) && remark.is_stock_phrase();
    }
    // Outside a comment, `...rest` and `[...existing, x]` are code.
    let is_prose = !line.contains(['=', ',', ';', '"', '\'', '`', '{', '}']);
    let remark = Remark::of(&line);
    let is_aside = line.starts_with(['.', '[', '(', '<', '*']);
    is_prose
        && is_aside
        && (remark.words.len() > 1 || line.contains("... "))
        && (remark.is_elision() || remark.is_stock_phrase())
}

struct Remark<'a> {
    words: Vec<&'a str>,
    dots_before: bool,
    dots_after: bool,
}

impl<'a> Remark<'a> {
    fn of(text: &'a str) -> Self {
        let text = text.strip_prefix("rem ").unwrap_or(text);
        let is_other = |c: char| !c.is_alphanumeric() && c != '_';
        let has_dots = |margin: Option<&str>| margin.is_some_and(|it| it.contains("..."));
        Self {
            words: text.split(is_other).filter(|it| !it.is_empty()).collect(),
            dots_before: has_dots(text.split(char::is_alphanumeric).next()),
            dots_after: has_dots(text.rsplit(char::is_alphanumeric).next()),
        }
    }

    fn has(&self, vocabulary: &str) -> bool {
        self.words.iter().any(|word| is_among(word, vocabulary))
    }

    /// Words that placeholders are not usually made of.
    fn strangers(&self) -> usize {
        let is_known = |word: &str| {
            [EARLIER, KEPT, CODE, FILLERS]
                .iter()
                .any(|it| is_among(word, it))
        };
        self.words.iter().filter(|word| !is_known(word)).count()
    }

    /// `... existing handlers`, `other methods ...`
    fn is_elision(&self) -> bool {
        let allowed = match (self.dots_before, self.dots_after) {
            (true, _) if self.has(EARLIER) && self.has(KEPT) => usize::MAX,
            (true, _) => 3,
            (false, true) => 1,
            (false, false) => return false,
        };
        (self.has(EARLIER) || self.has(KEPT)) && self.strangers() <= allowed
    }

    /// `rest of the file`, `other handlers remain unchanged`
    fn is_stock_phrase(&self) -> bool {
        let is_rest = self.has("remainder rest") || self.has(EARLIER) && self.has("here keep");
        match self.strangers() {
            0 => self.has(KEPT) || is_rest && self.has(CODE),
            1 => self.has(EARLIER) && self.has(KEPT),
            2..=4 => self.has("remainder remaining rest") && self.has("omitted unchanged"),
            _ => false,
        }
    }

    /// `...` alone, or around words of any language.
    fn is_framed(&self) -> bool {
        self.dots_before && self.dots_after
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_placeholders_from_code() {
        for line in [
            "# ... rest of the file unchanged ...",
            "// ... existing code ...",
            "/* … */",
            "<!-- Rest of the document -->",
            "-- other queries remain the same",
            "; (unchanged)",
            "REM existing code here",
            "{/* ... other routes */}",
            "fn parse() { /* ... same as before ... */ }",
            "# ... Rest der Datei bleibt gleich ...",
            "... (remaining 40 functions unchanged)",
            "[rest of file omitted for brevity]",
            "pass  # rest unchanged",
            "// ... other User methods (create, update, delete, list) stay the same",
        ] {
            assert_eq!(find("old", line), Some((1, line)));
            assert_eq!(find(&format!("old\n{line}"), line), None);
            assert_eq!(find("old", &format!("old\n{line}")), None);
        }
        for line in [
            "...",
            "def f(): ...",
            "...rest",
            "[...existing, other]",
            "... other = 1",
            "x = 1  # unchanged",
            "# Wait for the other thread to finish...",
            "// The rest of the header is padding.",
            "# Other settings",
            "# Before",
            "// Same as above.",
            "print('# ... rest unchanged ...')",
        ] {
            assert_eq!(find("old", line), None);
        }
    }
}
