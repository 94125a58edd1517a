//! Puts what was typed after a command into its text.

/// What a `$` stands for.
#[derive(Clone, Copy, PartialEq)]
enum Placeholder {
    /// `$ARGUMENTS`
    All,
    /// `$1`
    Numbered(usize),
    /// `$ARGUMENTS[1]`, or a name from the front matter. These count from 0.
    Indexed(usize),
}

/// `names` is the front matter's list of arguments. Those that the text has no place for follow it.
pub fn fill(text: &str, arguments: &str, names: &str) -> String {
    let names = Vec::from_iter(names.split(|c| !is_in_name(c)).filter(|it| !it.is_empty()));
    let found = Vec::from_iter(text.match_indices('$').filter_map(|(at, _)| {
        let (placeholder, length) = parse(&text[at + 1..], &names)?;
        Some((at..at + 1 + length, placeholder))
    }));
    // Most agents count `$1` as the first. One counts from `$0`, and its files show that.
    let from_zero =
        text.contains("$ARGUMENTS[") || found.iter().any(|(_, it)| *it == Placeholder::Numbered(0));
    let words = words(arguments);
    let mut unused = vec![true; words.len()];
    let (mut filled, mut done) = (String::new(), 0);
    for (place, placeholder) in found {
        let before = &text[done..place.start];
        let index = match placeholder {
            _ if before.ends_with('\\') => {
                filled += &before[..before.len() - 1];
                done = place.start;
                continue;
            }
            Placeholder::All => None,
            Placeholder::Numbered(number) => Some(number - usize::from(!from_zero)),
            Placeholder::Indexed(index) => Some(index),
        };
        let value = match index {
            None => {
                unused.fill(false);
                arguments
            }
            Some(index) if index < words.len() => {
                unused[index] = false;
                words[index]
            }
            // It may be a price, or part of a script.
            Some(_) => continue,
        };
        filled.extend([before, value]);
        done = place.end;
    }
    filled += &text[done..];
    let rest = words.iter().zip(&unused).filter(|(_, unused)| **unused);
    match Vec::from_iter(rest.map(|(word, _)| *word)) {
        rest if rest.is_empty() => filled,
        rest if rest.len() == words.len() => format!("{filled}\n\n{arguments}"),
        rest => format!("{filled}\n\n{}", rest.join(" ")),
    }
}

/// The placeholder with which the text after a `$` begins, and its length.
fn parse(text: &str, names: &[&str]) -> Option<(Placeholder, usize)> {
    if let Some(rest) = text.strip_prefix("ARGUMENTS") {
        let index = rest.strip_prefix('[').and_then(|it| it.split_once(']'));
        return Some(
            match index.and_then(|(it, _)| Some((it.parse().ok()?, it.len()))) {
                Some((index, digits)) => {
                    (Placeholder::Indexed(index), "ARGUMENTS[]".len() + digits)
                }
                None => (Placeholder::All, "ARGUMENTS".len()),
            },
        );
    }
    let (word, rest) = text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()));
    let decimals = rest.strip_prefix(['.', ',']);
    let is_price = decimals.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    let placeholder = match word.parse() {
        Ok(number) if !is_price => Placeholder::Numbered(number),
        _ => Placeholder::Indexed(names.iter().position(|name| *name == word)?),
    };
    Some((placeholder, word.len()))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Quotes keep words together. Unlike in a shell, `#12`, `don't` and `a\b` are what they seem.
fn words(arguments: &str) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), arguments.trim());
    while !rest.is_empty() {
        let quoted = |quote| rest.strip_prefix(quote)?.split_once(quote);
        let plain = || rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let (word, after) = quoted('"').or_else(|| quoted('\'')).unwrap_or_else(plain);
        words.push(word);
        rest = after.trim_start();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_in_what_was_typed_once() {
        for (text, arguments, filled) in [
            ("Fix $ARGUMENTS.", "'a b' $1", "Fix 'a b' $1."),
            ("Fix $ARGUMENTS.", "", "Fix ."),
            ("Fix $1 for $2.", "#12 \"Ann B\"", "Fix #12 for Ann B."),
            ("From $0 to $1.", "a b", "From a to b."),
            ("$ARGUMENTS[1], $ARGUMENTS[0]", "don't go", "go, don't"),
            (
                "Push $branch for $issue, $HOME.",
                "7 main",
                "Push main for 7, $HOME.",
            ),
            ("Fix $1.", "a b c", "Fix a.\n\nb c"),
            (
                "$1 costs $0.50, $100 or \\$1.",
                "Tea",
                "Tea costs $0.50, $100 or $1.",
            ),
            ("awk '{print $1}'", "", "awk '{print $1}'"),
            ("Explain.", "'a  b'\nc", "Explain.\n\n'a  b'\nc"),
        ] {
            assert_eq!(fill(text, arguments, "[issue, branch]"), filled, "{text}");
        }
    }
}
