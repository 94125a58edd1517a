//! From the daemon's own types to protobuf.

use std::sync::Arc;

use mm_proto::v1::{
    event::Kind,
    follow_response, {self as pb},
};

use super::changes::changed_files;
use crate::{
    api::doctor::Finding,
    core::{
        choice::Mode,
        event::{
            Action, Answer, AnswerEnd, Compacted, Decision, Event, Label, Outcome, Part, Record,
            Rewound, Rewrite, Severity, ToolStatus, Undone,
        },
    },
    log::{Activity, ActivityKind, Item, Status},
    models::Offer,
    tools::Job,
};

pub fn item(item: Item) -> pb::FollowResponse {
    let item = match item {
        Item::Event(record) => follow_response::Item::Event(event(record)),
        Item::Delta {
            turn,
            text,
            reasoning,
        } => follow_response::Item::Delta(pb::Delta {
            turn,
            text,
            reasoning,
        }),
        Item::Call { turn, news } => follow_response::Item::CallDelta(pb::CallDelta {
            turn,
            index: news.head.index,
            tool: news.head.tool,
            path: news.head.path,
            argument: news.head.argument,
            text: news.text,
            line: news.line,
        }),
        Item::Output {
            turn,
            call_id,
            text,
        } => follow_response::Item::ToolOutput(pb::ToolOutput {
            turn,
            call_id,
            text,
        }),
        Item::Status(status) => follow_response::Item::Session(session(status)),
    };
    pb::FollowResponse { item: Some(item) }
}

pub fn session(status: Arc<Status>) -> pb::Session {
    let status = Arc::unwrap_or_clone(status);
    let digest = &status.row.digest;
    let state = match () {
        () if status.approval.is_some() => pb::SessionState::NeedsApproval,
        () if status.is_busy() => pb::SessionState::Running,
        () if digest.queued => pb::SessionState::NeedsConfirmation,
        () if digest.failed => pb::SessionState::Failed,
        () => pb::SessionState::Idle,
    };
    let queue = status.queue.iter().map(|waiting| pb::QueuedQuestion {
        turn: waiting.turn,
        question: Some(question(waiting.question.label.clone())),
        held: waiting.held,
    });
    let row = status.row;
    pb::Session {
        id: row.id,
        name: row.name,
        title: row.digest.title,
        directory: row.directory.to_string_lossy().into(),
        profile: row.digest.profile,
        model: row.digest.model,
        create_time_ms: row.created_ms,
        update_time_ms: row.digest.updated_ms,
        last_event: row.digest.last_event,
        state: state.into(),
        turn: status.turn.unwrap_or(0),
        turn_mode: status.turn_mode.map(mode).unwrap_or_default().into(),
        activity: status.activity.as_ref().map(activity),
        clients: status.clients,
        queue: queue.collect(),
        approval: status.approval.unwrap_or(0),
        context_tokens: status.tokens,
        working: status.working,
        jobs: status.jobs as u32,
        window: status.window.unwrap_or(0),
    }
}

pub fn job(job: Job) -> pb::Job {
    pb::Job {
        id: job.id,
        command: job.command,
        start_time_ms: job.start.as_millisecond(),
        ports: job.ports.into_iter().map(u32::from).collect(),
    }
}

pub fn offer(offer: Offer) -> pb::ModelChoice {
    pb::ModelChoice {
        profile: offer.profile.unwrap_or_default(),
        provider: offer.server.provider().name.into(),
        base_url: offer.server.url().to_string(),
        model: offer.listed.id,
        loaded: offer.listed.loaded,
        window: offer.listed.window.unwrap_or(0),
    }
}

pub fn finding(finding: Finding) -> pb::DiagnoseResponse {
    pb::DiagnoseResponse {
        topic: finding.topic.into(),
        severity: severity(finding.severity).into(),
        text: finding.text,
        source: finding.source,
        suggested_window: finding.suggested_window.unwrap_or(0),
    }
}

pub fn mode(mode: Mode) -> pb::Mode {
    match mode {
        Mode::Plan => pb::Mode::Plan,
        Mode::Ask => pb::Mode::Ask,
        Mode::Auto => pb::Mode::Auto,
        Mode::Full => pb::Mode::Full,
    }
}

pub fn compacted(compacted: Compacted) -> pb::Compacted {
    let (method, summary) = match compacted.rewrite {
        Rewrite::Replace {
            summary: Some(summary),
            ..
        } => (pb::CompactionMethod::Summary, summary),
        Rewrite::Replace { summary: None, .. } => (pb::CompactionMethod::Dropped, String::new()),
        Rewrite::Shorten { .. } => (pb::CompactionMethod::Shortened, String::new()),
    };
    pb::Compacted {
        method: method.into(),
        summary,
        tokens_before: compacted.tokens_before,
        tokens_after: compacted.tokens_after,
        background: compacted.background,
    }
}

pub fn undone(undone: Undone) -> pb::Undone {
    pb::Undone {
        turn: undone.turn,
        restored: undone.restored,
        kept: undone.kept,
        deleted: undone.deleted,
        notes: undone.notes,
    }
}

pub fn rewound(rewound: Rewound) -> pb::Rewound {
    let of = |part: pb::RewoundPart| pb::Rewound {
        part: part.into(),
        from_event: rewound.from,
        ..Default::default()
    };
    match rewound.part {
        Part::Turns {
            question: label,
            count,
            kept_files,
            ..
        } => pb::Rewound {
            question: Some(question(label)),
            turns: count,
            kept_files,
            ..of(pb::RewoundPart::Turns)
        },
        Part::Attempt => of(pb::RewoundPart::Attempt),
        Part::Subtask => of(pb::RewoundPart::Subtask),
    }
}

fn event(record: Record) -> pb::Event {
    pb::Event {
        number: record.number,
        time_ms: record.time_ms,
        turn: record.turn,
        kind: kind(record.event),
    }
}

/// Events that concern only the daemon go out without a kind, so that the numbers have no gaps.
fn kind(event: Event) -> Option<Kind> {
    Some(match event {
        Event::Chose(_)
        | Event::Nudged(_)
        | Event::ModeTold { .. }
        | Event::Revoked(_)
        | Event::Delegated(_)
        | Event::ImagesLeftOut(_)
        | Event::Saved(_)
        | Event::Changed { .. }
        | Event::Forked => return None,
        Event::Configured(setup) => Kind::Configured(pb::Configured {
            profile: setup.profile.clone().unwrap_or_default(),
            provider: setup.provider.clone(),
            base_url: setup.base_url.clone(),
            model: setup.model.clone(),
            tools: setup.tools.iter().map(|tool| tool.name.clone()).collect(),
        }),
        Event::Queued(queued) => Kind::Queued(pb::Queued {
            question: Some(question(queued.label.clone())),
        }),
        Event::Asked(asked) => Kind::Asked(pb::Asked {
            question: Some(question(asked.label)),
            queued: asked.queued,
            mode: mode(asked.mode).into(),
        }),
        Event::ModeChanged { mode: now, client } => Kind::ModeChanged(pb::ModeChanged {
            mode: mode(now).into(),
            client_name: client,
        }),
        Event::Answer(written) => Kind::Answer(answer(written)),
        Event::ApprovalAsked {
            action: call,
            reason,
            rules,
        } => Kind::ApprovalAsked(pb::ApprovalAsked {
            action: Some(action(call)),
            reason,
            rules,
        }),
        Event::ApprovalAnswered { approval, verdict } => {
            Kind::ApprovalAnswered(pb::ApprovalAnswered {
                approval,
                decision: decision(verdict.decision).into(),
                reason: verdict.reason,
                client_name: verdict.client,
            })
        }
        Event::ToolStarted {
            action: call,
            count,
            limit,
        } => Kind::ToolStarted(pb::ToolStarted {
            action: Some(action(call)),
            count,
            limit,
        }),
        Event::ToolFinished {
            action: call,
            status,
            content,
        } => Kind::ToolFinished(pb::ToolFinished {
            action: Some(action(call)),
            status: tool_status(status).into(),
            output: content.text,
        }),
        Event::TurnEnded {
            outcome: end,
            message,
            denied_calls,
            summary,
        } => Kind::TurnEnded(pb::TurnEnded {
            outcome: outcome(end).into(),
            message,
            denied_calls,
            elapsed_ms: summary.as_ref().map(|it| it.elapsed_ms),
            changes: summary.and_then(|it| it.changes).map(changed_files),
        }),
        Event::Notice {
            severity: level,
            text,
        } => Kind::Notice(pb::Notice {
            severity: severity(level).into(),
            text,
        }),
        Event::JobEnded(end) => Kind::Notice(pb::Notice {
            severity: pb::Severity::Info.into(),
            text: end.text,
        }),
        Event::Compacted(compaction) => Kind::Compacted(compacted(compaction)),
        Event::CommandRan {
            asker,
            command,
            output,
            failed,
            ..
        } => Kind::CommandRan(pb::CommandRan {
            asker,
            command,
            output,
            failed,
        }),
        Event::Undone(undo) => Kind::Undone(undone(undo)),
        Event::Redone(redo) => Kind::Redone(undone(redo)),
        Event::Rewound(rewind) => Kind::Rewound(rewound(rewind)),
        Event::Checked(checked) => Kind::Checked(pb::Checked {
            command: checked.until.command,
            passed: checked.passed,
            output: checked.output,
            attempt: checked.attempt,
            attempts: checked.until.attempts,
        }),
        Event::Validated(json) => Kind::Validated(pb::Validated { json }),
    })
}

pub fn question(label: Label) -> pb::Question {
    pb::Question {
        asker: label.asker,
        text: label.text,
        attachments: label.attachments,
    }
}

fn answer(answer: Answer) -> pb::Answer {
    let end = match answer.end {
        AnswerEnd::Complete => pb::AnswerEnd::Complete,
        AnswerEnd::Cut => pb::AnswerEnd::Cut,
        AnswerEnd::Interrupted => pb::AnswerEnd::Interrupted,
        AnswerEnd::Discarded => pb::AnswerEnd::Discarded,
    };
    let calls = answer.calls.into_iter().map(|call| pb::ToolCall {
        id: call.id,
        name: call.name,
        arguments: call.arguments,
    });
    let usage = pb::Usage {
        prompt_tokens: answer.usage.prompt_tokens,
        cached_tokens: answer.usage.cached_tokens,
        completion_tokens: answer.usage.completion_tokens,
        read_ms: answer.usage.read_ms,
        write_ms: answer.usage.write_ms,
        window: answer.window,
        drafted_tokens: answer.usage.drafted.map(|it| it.0),
        accepted_tokens: answer.usage.drafted.map(|it| it.1),
    };
    pb::Answer {
        reasoning_as_text: answer.reasoning_as_text as u64,
        text: answer.text,
        reasoning: answer.reasoning,
        calls: calls.collect(),
        usage: Some(usage),
        end: end.into(),
    }
}

fn action(action: Action) -> pb::Action {
    pb::Action {
        call_id: action.call_id,
        tool: action.tool,
        subject: action.subject,
        path: action.path.unwrap_or_default().to_string_lossy().into(),
        diff: action.diff.unwrap_or_default(),
        changes: action.changes.map(changed_files),
        first_line: action.lines.map_or(0, |it| it.0),
        last_line: action.lines.map_or(0, |it| it.1),
    }
}

fn activity(activity: &Activity) -> pb::Activity {
    let kind = match activity.kind {
        ActivityKind::Waiting => pb::ActivityKind::Waiting,
        ActivityKind::Reading => pb::ActivityKind::Reading,
        ActivityKind::Writing => pb::ActivityKind::Writing,
        ActivityKind::RunningTool => pb::ActivityKind::RunningTool,
        ActivityKind::Compacting => pb::ActivityKind::Compacting,
    };
    pb::Activity {
        kind: kind.into(),
        background: activity.background,
        detail: activity.detail.clone(),
        done: activity.progress.0,
        total: activity.progress.1,
        tokens_per_second: activity.speed.unwrap_or(0.0),
        start_time_ms: activity.start_ms,
    }
}

fn decision(decision: Decision) -> pb::Decision {
    match decision {
        Decision::Once => pb::Decision::Once,
        Decision::Session => pb::Decision::Session,
        Decision::Always => pb::Decision::Always,
        Decision::Deny => pb::Decision::Deny,
        Decision::Withdrawn => pb::Decision::Withdrawn,
    }
}

fn tool_status(status: ToolStatus) -> pb::ToolStatus {
    match status {
        ToolStatus::Ok => pb::ToolStatus::Ok,
        ToolStatus::Failed => pb::ToolStatus::Failed,
        ToolStatus::Denied => pb::ToolStatus::Denied,
        ToolStatus::Interrupted => pb::ToolStatus::Interrupted,
    }
}

fn outcome(outcome: Outcome) -> pb::Outcome {
    match outcome {
        Outcome::Completed => pb::Outcome::Completed,
        Outcome::Failed => pb::Outcome::Failed,
        Outcome::Cancelled => pb::Outcome::Cancelled,
        Outcome::Interrupted => pb::Outcome::Interrupted,
        Outcome::Limit => pb::Outcome::Limit,
        Outcome::Refused => pb::Outcome::Refused,
        Outcome::Withdrawn => pb::Outcome::Withdrawn,
    }
}

fn severity(severity: Severity) -> pb::Severity {
    match severity {
        Severity::Info => pb::Severity::Info,
        Severity::Warning => pb::Severity::Warning,
        Severity::Error => pb::Severity::Error,
    }
}
