//! The conversation of `mm-bench templates`, on small templates with the habits of real ones.

use crate::{
    servers::{checkout, installed},
    template_check::{check, templates_in},
};

/// Each template, and what `mm doctor` must say of it.
const HABITS: [(&str, &[&str]); 9] = [
    ("drops-calls", &["written into the answers"]),
    ("drops-reasoning", &["drops a turn's reasoning"]),
    ("drops-results", &["carries them", "sent as text"]),
    ("first-call-only", &["one by one"]),
    ("keeps-reasoning", &["sets keep_past_thinking to true"]),
    ("loses-system", &["opens the first question"]),
    ("no-tools", &["described in the system prompt"]),
    ("one-call", &["one by one", "writes the date"]),
    ("short-ids", &["nine characters", "moves the tools"]),
];

#[tokio::test]
async fn every_habit_is_learnt_and_costs_no_reading_after_a_pause() {
    let files = templates_in(&checkout("tests/templates")).unwrap();
    assert_eq!(files.len(), HABITS.len());
    for (file, (name, habits)) in files.iter().zip(HABITS) {
        let report = check(&installed("llama/bin/llama-server"), file).await;

        assert!(report.faults.is_empty(), "{name}: {:#?}", report.faults);
        assert!(report.most_read < 64, "{name}: {}", report.most_read);
        let is_named = habits.iter().all(|habit| report.habits.contains(habit));
        assert!(is_named, "{name}: {}", report.habits);
    }
}
