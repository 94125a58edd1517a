//! The rows around the editor: what the session is doing, its queue, an approval, the status line.

use jiff::Timestamp;
use mm_proto::v1::{Activity, ActivityKind, Decision, Mode};

use super::{approval::Approval, chat::Chat, seen::Link};
use crate::approval::always;
use crate::render::{
    ACCENT, BAD, Line, PLAIN, QUIET, Span, WARNING,
    layout::{self, Break, Margin},
    safe,
    usage::{count, duration, plural, share},
};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
pub const SPINNER_MS: u64 = 100;
const QUEUE_ROWS: usize = 4;
const BATCH_TOKENS: u32 = 2048;
/// On fewer columns, facts take their short form.
const NARROW: usize = 60;

pub fn seconds_since(time_ms: i64) -> u64 {
    (Timestamp::now().as_millisecond() - time_ms).max(0) as u64 / 1000
}

/// `done` out of `total`, as a bar of `columns` that reads without colour too.
pub fn bar(done: u32, total: u32, columns: usize) -> [Span; 2] {
    let filled = (done.min(total) as usize * columns).div_ceil(total.max(1) as usize);
    [
        Span::styled("━".repeat(filled), ACCENT),
        Span::styled("─".repeat(columns - filled), QUIET),
    ]
}

/// What the user is waiting for, if anything.
pub fn activity(chat: &Chat, columns: usize) -> Option<Line> {
    let foreground = chat
        .session
        .activity
        .as_ref()
        .filter(|activity| !activity.background);
    let mut spans = match (chat.seen.link, foreground, chat.work.label()) {
        (Link::Lost, ..) => vec![Span::styled("Reconnecting to mmd", WARNING)],
        _ if chat.seen.approval.is_some() => return None,
        (_, Some(activity), _) => {
            progress(activity, seconds_since(activity.start_time_ms), columns)
        }
        (_, None, Some(label)) => vec![safe::line(label).into()],
        (_, None, None) if chat.is_running() => vec!["Working".into()],
        (_, None, None) => return None,
    };
    let frame = Timestamp::now().as_millisecond() as u64 / SPINNER_MS;
    spans.insert(
        0,
        Span::styled(
            format!("{} ", SPINNER[frame as usize % SPINNER.len()]),
            ACCENT,
        ),
    );
    let hint = Span::styled(" · ctrl+c stops", QUIET);
    if chat.seen.link != Link::Lost && layout::width(&spans) + hint.width() < columns {
        spans.push(hint);
    }
    Some(layout::clip(spans, columns))
}

fn progress(activity: &Activity, seconds: u64, columns: usize) -> Vec<Span> {
    let Activity {
        done,
        total,
        tokens_per_second: speed,
        ..
    } = *activity;
    // A server reports only after each batch, so the measured speed moves the bar in between.
    let expected = (speed * seconds as f64) as u32;
    let done = expected
        .min(done.saturating_add(BATCH_TOKENS))
        .min(total - total / 20)
        .max(done);
    let verb = match activity.kind() {
        ActivityKind::Waiting => "Waiting",
        ActivityKind::Reading => "Reading",
        ActivityKind::Writing => "Writing",
        ActivityKind::RunningTool => "Running",
        ActivityKind::Compacting => "Compacting",
        ActivityKind::Unspecified => "Working",
    };
    let detail = safe::line(&activity.detail);
    let mut spans = vec![Span::from(verb)];
    let mut facts = Vec::new();
    if total > 0 {
        spans.push(" ".into());
        spans.extend(bar(done, total, (columns / 4).min(24)));
        if columns >= NARROW {
            facts.push(format!("{} tokens", count(total)));
        }
    }
    if total > done && speed > 0.0 {
        facts.push(format!(
            "{} left",
            duration((f64::from(total - done) / speed).ceil() as u64)
        ));
    } else if seconds > 0 {
        facts.push(duration(seconds));
    }
    match detail.strip_prefix(&verb.to_lowercase()) {
        Some(rest) => spans[0] = format!("{verb}{rest}").into(),
        None if detail.is_empty() => {}
        None => facts.push(detail),
    }
    if !facts.is_empty() {
        spans.push(Span::styled(format!(" {}", facts.join(" · ")), QUIET));
    }
    spans
}

pub fn queue(chat: &Chat, columns: usize) -> Vec<Line> {
    let queue = &chat.session.queue;
    let mut lines = Vec::new();
    for (place, queued) in (1..).zip(queue).take(QUEUE_ROWS) {
        let question = queued.question.clone().unwrap_or_default();
        let (state, style) = if queued.held {
            ("held", WARNING)
        } else {
            ("queued", QUIET)
        };
        let asker = Span::styled(format!("  ‹{}›", safe::line(&question.asker)), QUIET);
        let start = &question.text[..question.text.floor_char_boundary(4 * columns.min(500))];
        let spans = vec![
            Span::styled(format!("  {state} {place}: "), style),
            safe::line(start).into(),
        ];
        let mut line = layout::clip(spans, columns.saturating_sub(asker.width()));
        line.push_span(asker);
        lines.push(line);
    }
    let mut hints = Vec::new();
    if queue.len() > QUEUE_ROWS {
        hints.push(format!("and {} more", queue.len() - QUEUE_ROWS));
    }
    if queue.iter().any(|queued| queued.held) {
        hints.push("/confirm runs, /withdraw drops".to_owned());
    } else if queue.iter().any(|queued| chat.owns(queued.turn)) {
        hints.push("alt+↑ takes yours back".to_owned());
    }
    if !hints.is_empty() {
        lines.push(layout::clip(
            vec![Span::styled(format!("  {}", hints.join(" · ")), QUIET)],
            columns,
        ));
    }
    lines
}

pub fn approval(approval: &Approval, chosen: Option<Decision>, columns: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for &decision in approval.decisions() {
        let (key, text) = match decision {
            Decision::Once => ("y", "allow once".to_owned()),
            Decision::Always => ("a", always(&approval.asked).unwrap_or_default()),
            Decision::Deny | Decision::Unspecified => {
                ("n", "deny, with a reason if you add one".to_owned())
            }
        };
        let (mark, style) = if chosen == Some(decision) {
            ("›", ACCENT.bold())
        } else {
            (" ", PLAIN)
        };
        let margin = Margin::hanging(format!("  {mark} {key}  "), ACCENT.bold());
        lines.extend(margin.text(&text, style, columns, Break::Words));
    }
    lines
}

/// The line below the editor. On a narrow screen the model's name gives way first.
pub fn line(chat: &Chat, columns: usize) -> Line {
    let session = &chat.session;
    let narrow = columns < NARROW;
    let mut parts = vec![match chat.mode {
        Mode::Auto => Span::styled("auto", ACCENT),
        Mode::Full => Span::styled("full", BAD),
        Mode::Ask | Mode::Unspecified => Span::styled("ask", QUIET),
    }];
    let facts = [
        share(session.context_tokens, session.window)
            .filter(|_| session.context_tokens > 0)
            .map(|share| match share.split_once(' ') {
                Some((percent, _)) if narrow => percent.to_owned(),
                _ => share,
            }),
        (chat.options.no_reasoning() == Some(true)).then(|| "think off".into()),
        others(&session.clients, chat.daemon.name(), narrow),
        session
            .activity
            .as_ref()
            .filter(|activity| activity.background)
            .map(background),
    ];
    parts.extend(
        facts
            .into_iter()
            .flatten()
            .map(|fact| Span::styled(fact, QUIET)),
    );
    let rest: Vec<_> = parts
        .into_iter()
        .flat_map(|part| [Span::styled(" · ", QUIET), part])
        .collect();
    let model = if session.model.is_empty() {
        "no model yet"
    } else {
        &session.model
    };
    let room = columns.saturating_sub(layout::width(&rest)).max(10);
    let mut spans = layout::clip(
        vec![Span::styled(format!("  {}", safe::line(model)), QUIET)],
        room,
    )
    .spans;
    spans.extend(rest);
    layout::clip(spans, columns)
}

fn others(clients: &[String], own: &str, narrow: bool) -> Option<String> {
    let mut names: Vec<_> = clients.iter().map(|name| safe::line(name)).collect();
    if let Some(index) = names.iter().position(|name| name == own) {
        names.remove(index);
    }
    match names.len() {
        0 => None,
        count if narrow => Some(format!("+{count}")),
        1 | 2 => Some(format!("with {}", names.join(", "))),
        many => Some(format!("with {}", plural(many, "other"))),
    }
}

fn background(activity: &Activity) -> String {
    let verb = if activity.kind() == ActivityKind::Compacting {
        "compacting"
    } else {
        "reading ahead"
    };
    match (u64::from(activity.done) * 100).checked_div(activity.total.into()) {
        Some(percent) => format!("{verb} {percent}%"),
        None => verb.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_says_what_is_known() {
        let reading = Activity {
            kind: ActivityKind::Reading.into(),
            done: 1000,
            total: 4000,
            tokens_per_second: 500.0,
            ..Activity::default()
        };
        let waiting = Activity {
            kind: ActivityKind::Waiting.into(),
            detail: "waiting for the server".into(),
            ..Activity::default()
        };
        for (activity, columns, expected) in [
            (
                &reading,
                64,
                "Reading ━━━━━━────────── 4,000 tokens · 5s left",
            ),
            (&reading, 40, "Reading ━━━━────── 5s left"),
            (&waiting, 80, "Waiting for the server 3s"),
        ] {
            assert_eq!(
                Line::from(progress(activity, 3, columns)).to_string(),
                expected
            );
        }
    }
}
