//! The rows around the editor: what the session is doing, its queue, an approval, the status line.

use jiff::Timestamp;
use mm_proto::v1::{Activity, ActivityKind, Decision, Mode};

use crate::{
    approval::Approval,
    args::{ModeArg, Think},
    chat::Chat,
    render::{
        ACCENT, BAD, Line, PLAIN, QUIET, Span, WARNING,
        layout::{self, Margin},
        safe,
        usage::{count, duration, plural, seconds_since, share, time_left},
    },
    session::Connection,
};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
pub const SPINNER_MS: u64 = 100;
const QUEUE_ROWS: usize = 4;
const BATCH_TOKENS: u32 = 2048;
/// On fewer columns, facts take their short form.
const NARROW: usize = 60;

/// What the user is waiting for, if anything.
pub fn activity(chat: &Chat, columns: usize) -> Option<Line> {
    let activity = chat.client.session.activity.as_ref();
    let foreground = activity.filter(|activity| !activity.background);
    let mut spans = match (chat.client.connection, foreground, chat.pending.label()) {
        (Connection::Lost, ..) => vec![Span::styled("Reconnecting to mmd", WARNING)],
        _ if chat.client.approval.is_some() => return None,
        (_, Some(activity), _) => {
            progress(activity, seconds_since(activity.start_time_ms), columns)
        }
        (_, None, Some(label)) => vec![safe::line(label).into()],
        (_, None, None) if chat.is_running() => vec!["Working".into()],
        (_, None, None) => return None,
    };
    let frame = Timestamp::now().as_millisecond() as u64 / SPINNER_MS;
    let spinner = SPINNER[frame as usize % SPINNER.len()];
    spans.insert(0, Span::styled(format!("{spinner} "), ACCENT));
    let hint = match chat.transcript.is_reasoning() {
        true => Span::styled(" · ctrl+t answers now · esc stops", QUIET),
        false => Span::styled(" · esc stops", QUIET),
    };
    if chat.client.connection != Connection::Lost && layout::width(&spans) + hint.width() < columns
    {
        spans.push(hint);
    }
    Some(layout::clip(spans, columns))
}

fn progress(activity: &Activity, seconds: u64, columns: usize) -> Vec<Span> {
    let (done, total, speed) = (activity.done, activity.total, activity.tokens_per_second);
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
        spans.extend(layout::bar(done, total, (columns / 4).min(24)));
        if columns >= NARROW {
            facts.push(format!("{} tokens", count(total)));
        }
    }
    if total > done && speed > 0.0 {
        facts.push(time_left(total - done, speed));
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
    let queue = &chat.client.session.queue;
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
    } else if queue.iter().any(|queued| chat.client.owns(queued.turn)) {
        hints.push("alt+↑ takes yours back".to_owned());
    }
    if !hints.is_empty() {
        lines.push(layout::row(
            format!("  {}", hints.join(" · ")),
            QUIET,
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
            Decision::Session => ("s", approval.for_session().unwrap_or_default()),
            Decision::Always => ("a", approval.always().unwrap_or_default()),
            Decision::Deny | Decision::Withdrawn | Decision::Unspecified => {
                ("n", "deny, with a reason if you add one".to_owned())
            }
        };
        let (mark, style) = if chosen == Some(decision) {
            ("›", ACCENT.bold())
        } else {
            (" ", PLAIN)
        };
        let margin = Margin::hanging(format!("  {mark} {key}  "), ACCENT.bold());
        lines.extend(margin.text(&text, style, columns));
    }
    lines
}

/// The line below the editor. On a narrow screen the model's name gives way first.
pub fn line(chat: &Chat, columns: usize) -> Line {
    let session = &chat.client.session;
    let narrow = columns < NARROW;
    let style = match chat.mode {
        ModeArg::Ask => QUIET,
        ModeArg::Auto => ACCENT,
        ModeArg::Full => BAD,
        ModeArg::Plan => WARNING,
    };
    let mut rest = vec![
        Span::styled(" · ", QUIET),
        Span::styled(chat.mode.name(), style),
    ];
    let turn_mode = ModeArg::from(session.turn_mode());
    let differs = session.turn_mode() != Mode::Unspecified && turn_mode != chat.mode;
    let facts = [
        differs.then(|| format!("this turn: {}", turn_mode.name())),
        share(session.context_tokens, session.window)
            .filter(|_| session.context_tokens > 0)
            .map(|share| match share.split_once(' ') {
                Some((percent, _)) if narrow => percent.to_owned(),
                _ => share,
            }),
        (chat.daemon().options.think)
            .filter(|&it| it != Think::On)
            .map(|it| format!("think {}", it.name())),
        (chat.daemon().options.until.as_ref()).map(|it| format!("until {}", safe::line(it))),
        (session.jobs > 0).then(|| plural(session.jobs as usize, "job")),
        others(&session.clients, chat.daemon().name(), narrow),
        session.activity.as_ref().and_then(background),
    ];
    for fact in facts.into_iter().flatten() {
        rest.push(Span::styled(format!(" · {fact}"), QUIET));
    }
    let model = match session.model.as_str() {
        "" => "no model yet",
        model => model,
    };
    let room = columns.saturating_sub(layout::width(&rest)).max(10);
    let mut spans = layout::row(format!("  {}", safe::line(model)), QUIET, room).spans;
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

fn background(activity: &Activity) -> Option<String> {
    let verb = match activity.kind() {
        _ if !activity.background => return None,
        ActivityKind::Compacting => "compacting",
        _ => "reading ahead",
    };
    let percent = (u64::from(activity.done) * 100).checked_div(activity.total.into());
    Some(percent.map_or(verb.into(), |percent| format!("{verb} {percent}%")))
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
