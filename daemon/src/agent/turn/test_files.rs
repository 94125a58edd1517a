//! Tells by its path whether a file decides what a test command checks.

const WORDS: [&str; 9] = [
    "test",
    "tests",
    "spec",
    "specs",
    "testdata",
    "fixtures",
    "snapshots",
    "conftest",
    "pytest",
];
/// As in `CartTest.java`.
const ENDINGS: [&str; 3] = ["Test", "Tests", "Spec"];
const INTERPRETERS: [&str; 6] = ["sh", "bash", "python", "python3", "node", "ruby"];

/// Whether it is named like a test or its data, or is a script that the command runs.
pub(super) fn is_test(file: &str, command: &str) -> bool {
    let mut words = file.split(['/', '_', '-', '.']);
    let is_test_word = |word: &str| {
        WORDS.iter().any(|it| it.eq_ignore_ascii_case(word))
            || ENDINGS.iter().any(|it| word.ends_with(it))
    };
    words.any(is_test_word)
        || command
            .split([';', '&', '|'])
            .any(|it| script(it) == Some(file))
}

/// The file that a simple command runs, if it is a script.
fn script(command: &str) -> Option<&str> {
    let words = command
        .split_whitespace()
        .map(|it| it.trim_matches(['\'', '"']));
    let mut words = words.filter(|it| !INTERPRETERS.contains(it) && !it.starts_with('-'));
    Some(words.next()?.trim_start_matches("./"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_told_from_code() {
        for (file, expected) in [
            ("tests/cart.rs", true),
            ("test_cart.py", true),
            ("cart_test.go", true),
            ("src/cart.spec.ts", true),
            ("src/__tests__/cart.js", true),
            ("src/CartTest.java", true),
            ("conftest.py", true),
            ("check.sh", true),
            ("src/check.sh", false),
            ("src/latest.py", false),
            ("src/inspect.rs", false),
        ] {
            assert_eq!(
                is_test(file, "ruff check src/latest.py && sh -e ./check.sh"),
                expected,
                "{file}"
            );
        }
    }
}
