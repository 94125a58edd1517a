//! The design's invariants, checked against a session's log and what the server was sent.

use std::collections::HashSet;

use mm_proto::v1::{AnswerEnd, ToolStatus, event::Kind};
use mm_tests::{Fixture, Request, Transcript};

/// Every question has ended or steered once, and every call has exactly one result.
pub fn log_is_closed(log: &Transcript) {
    let steered = |event: &mm_proto::v1::Event| match &event.kind {
        Some(Kind::Asked(asked)) if asked.queued != event.turn => Some(asked.queued),
        _ => None,
    };
    let steered: HashSet<_> = log.iter().filter_map(steered).collect();
    for question in log
        .iter()
        .filter(|e| matches!(e.kind, Some(Kind::Queued(_))))
    {
        let turn = log.of_turn(question.number);
        let expected = usize::from(!steered.contains(&question.number));
        assert_eq!(turn.endings().len(), expected, "{turn:#?}");

        let answers = turn.answers().into_iter();
        let whole = answers.filter(|answer| answer.end() == AnswerEnd::Complete);
        let calls: Vec<_> = whole.flat_map(|a| &a.calls).map(|call| &call.id).collect();
        let results = turn.results().into_iter().flat_map(|result| &result.action);
        let results: Vec<_> = results.map(|action| &action.call_id).collect();
        assert_eq!(calls, results, "{turn:#?}");
    }
}

/// `ran` has a line for each command that ran: that command itself, which is unique.
pub fn tools_ran_once(ran: &str, logs: &[Transcript]) {
    let lines: HashSet<_> = ran.lines().collect();
    assert_eq!(lines.len(), ran.lines().count(), "a tool ran twice:\n{ran}");
    let tag = |subject: &str| subject.split(' ').nth(1).unwrap().to_owned();
    let started = logs.iter().flat_map(Transcript::started);
    let started = started.flat_map(|started| &started.action);
    let started: HashSet<_> = started.map(|action| tag(&action.subject)).collect();
    for line in &lines {
        assert!(started.contains(*line), "{line} ran, and no log says so");
    }
    for result in logs.iter().flat_map(Transcript::results) {
        let ran = || lines.contains(&*tag(&result.action.as_ref().unwrap().subject));
        match result.status() {
            ToolStatus::Ok => assert!(ran(), "{result:?}"),
            ToolStatus::Denied => assert!(!ran(), "{result:?}"),
            _ => {}
        }
    }
}

/// Only a compaction may keep a request from extending the one before it.
pub fn requests_grew(fx: &Fixture, is_own: impl Fn(&Request) -> bool, log: &Transcript) {
    let mut requests = fx.server.requests();
    requests.retain(|request| !request.asks_for_summary() && is_own(request));
    let pairs = requests.windows(2);
    let breaks: Vec<_> = pairs.filter(|pair| !pair[1].extends(&pair[0])).collect();
    let compactions = log.compactions().len();
    assert!(
        breaks.len() <= compactions,
        "{compactions} compactions, but {breaks:#?}"
    );
}
