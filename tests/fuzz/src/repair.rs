//! Repair leaves valid arguments as they are, and never finishes ones that were cut off.

use mmd::parsers::{Finished, Fragment};
use serde_json::{Map, Value};

use crate::calls::{check_sendable, new_reader};

pub fn check(input: &[u8]) {
    let arguments = String::from_utf8_lossy(input);
    let finished = gather(&arguments);
    check_sendable(&finished);
    let gathered = &finished.calls[0];
    if serde_json::from_str::<Map<String, Value>>(&arguments).is_ok() {
        assert_eq!(
            (&*gathered.call.arguments, &gathered.problem),
            (&*arguments, &None)
        );
    }
    let whole = arguments.trim();
    if gathered.problem.is_none() && whole.starts_with('{') {
        for end in [whole.len().div_ceil(2), whole.len() - 1] {
            let part = &whole[..whole.floor_char_boundary(end)];
            assert!(
                gather(part).calls[0].problem.is_some(),
                "{part:?} would run"
            );
        }
    }
}

fn gather(arguments: &str) -> Finished {
    let mut reader = new_reader();
    reader.fragment(Fragment {
        name: Some("read".into()),
        ..Fragment::default()
    });
    for piece in crate::pieces(arguments) {
        reader.fragment(Fragment {
            arguments: piece.into(),
            ..Fragment::default()
        });
    }
    reader.finish(false, "id")
}
