use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// `expected` is the new content, or a part of the refusal.
#[track_caller]
fn check(file: &str, old: &str, new: &str, all: bool, expected: Result<&str, &str>) {
    match (replace(file.as_bytes(), old, new, all), expected) {
        (Ok((content, _)), Ok(expected)) => assert_eq!(String::from_utf8_lossy(&content), expected),
        (Err(refusal), Err(part)) => assert!(refusal.to_string().contains(part), "{refusal}"),
        (result, _) => panic!("expected {expected:?}, got {result:?}"),
    }
}

#[test]
fn matches_across_line_endings() {
    check(
        "a\r\nb\r\nc",
        "a\nb",
        "x\ny\nz",
        false,
        Ok("x\r\ny\r\nz\r\nc"),
    );
    check("a\nb\n", "a\r\nb", "x\r\ny", false, Ok("x\ny\n"));
    check(
        "a\r\nb\r\na\r\nb",
        "a\nb",
        "c\n",
        true,
        Ok("c\r\n\r\nc\r\n"),
    );
    check(
        "a\r\nb\nc\r\n",
        "a\nb\nc",
        "a\nB\nc",
        false,
        Ok("a\r\nB\nc\r\n"),
    );
    check("a\r\nb\r\n", "a\n", "", false, Ok("b\r\n"));
    check("\u{feff}  a\n", "\ta", "\tb", false, Ok("\u{feff}  b\n"));
}

#[test]
fn indents_as_the_file_does() {
    let file = "    if a:\n        b\n    c\n";
    let deeper = "    if a:\n        if x:\n            b\n    c\n";
    check(
        file,
        "if a:\n    b",
        "if a:\n    if x:\n        b",
        false,
        Ok(deeper),
    );
    check(
        "\ta\n\t\tb\n",
        "  a\n    b",
        "  a\n    c\n  d",
        false,
        Ok("\ta\n\t\tc\n\td\n"),
    );
    check(
        "a  \nb\t\nc \n",
        "a\nb\nc",
        "a\nB\nc",
        false,
        Ok("a  \nB\nc \n"),
    );
    check("a\n  b \nc\n", "b\n", "", false, Ok("a\nc\n"));
    check("a\nb", "b\n", "c\n", false, Ok("a\nc"));
}

#[test]
fn refuses_to_guess() {
    check("a\nb\na\n", "a", "c", false, Err("lines [1, 3]"));
    check("aaa", "aa", "b", false, Err("more than once"));
    check(
        "  a\n  b\n\ta\n\tb\n",
        "a\nb",
        "c",
        false,
        Err("lines [1, 3]"),
    );
    // Nested in another way, and a depth that has no counterpart in tabs.
    check(
        "if a:\n  b\n  c\n",
        "if a:\n  b\nc",
        "x",
        false,
        Err("not in the file"),
    );
    check("\ta\n", "  a", "  a\n    b", false, Err("not in the file"));
    check("a\rb\r", "a\nb", "c", false, Err("CR alone"));
    check("a", "", "b", false, Err("old is empty"));
    check("a", "a", "a", false, Err("the same"));
    check(
        &"a".repeat(5000),
        "a",
        &"b".repeat(5000),
        true,
        Err("16 MiB"),
    );
}

#[test]
fn shows_the_nearest_text() {
    let file = "use std::io;\n\nfn total(items: &[u32]) -> u32 {\n    items.iter().sum()\n}\n";
    let old = "fn total(item: &[u32]) -> u32 {\n    item.iter().sum()";
    let nearest = "line 3:\nfn total(items: &[u32]) -> u32 {\n    items.iter().sum()";
    check(file, old, "", false, Err(nearest));
    check(file, "QWXZ", "", false, Err("copy the text exactly"));
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(prop::sample::select(&b"ab \t\r\n\xff"[..]), 0..30)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn keeps_every_byte_around_the_match(
        before in noise(),
        after in noise(),
        old in "X[ab \n]{0,9}Y",
        new in "Z[ab ]{0,9}",
        ending in "\r?\n",
    ) {
        let file = [&before, old.replace('\n', &ending).as_bytes(), &after].concat();
        let expected = [&before, new.as_bytes(), &after].concat();
        match replace(&file, &old, &new, false) {
            Err(Refusal::InsideCharacter { .. }) => prop_assert!(before.ends_with(b"\xff")),
            result => prop_assert_eq!(result, Ok((expected, 1))),
        }
    }

    #[test]
    fn a_windows_file_gets_the_same_edit(
        file in "[ab \t\n]{0,30}\n",
        old in "[ab \n]{1,5}",
        new in "[abc \n]{0,6}",
        all: bool,
    ) {
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes();
        let expected = replace(file.as_bytes(), &old, &new, all)
            .map(|(content, count)| (windows(str::from_utf8(&content).unwrap()), count));
        prop_assert_eq!(replace(&windows(&file), &old, &new, all), expected);
    }

    #[test]
    fn only_whitespace_is_ever_guessed(
        file in "[ab \t\n]{0,30}",
        old in "[ab \n]{1,6}",
        new in "[cd \n]{0,6}",
        all: bool,
    ) {
        if let Ok((content, count)) = replace(file.as_bytes(), &old, &new, all) {
            let content = String::from_utf8(content).unwrap();
            prop_assert!(all || count == 1);
            for letter in ['a', 'b', 'c', 'd'] {
                let of = |text: &str| text.matches(letter).count();
                prop_assert_eq!(of(&content) + count * of(&old), of(&file) + count * of(&new));
            }
        }
    }

    #[test]
    fn all_replaces_like_the_standard_library(file in "[ab\n]{0,30}", old in "[ab\n]{1,3}") {
        let file = format!("{file}{old}");
        let (content, _) = replace(file.as_bytes(), &old, "c\n", true).unwrap();
        prop_assert_eq!(content, file.replace(&old, "c\n").into_bytes());
    }
}
