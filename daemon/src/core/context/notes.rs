//! Everything that mm itself says to the model.

use std::{fmt::Write, path::Path};

use crate::core::{
    calls,
    chat::ToolSpec,
    choice::Mode,
    event::{Facts, Question},
};

/// The system prompt. It is the same in every project, so that all sessions on a server share its cache.
pub const SYSTEM: &str = "You are mm, a coding agent. Use the tools to inspect and change the \
    user's project instead of guessing. Read a file before you edit it, keep changes small, and \
    check them. Answer briefly. Text in <note> tags comes from mm.";

pub const SYSTEM_WITHOUT_TOOLS: &str =
    "You are mm, a coding assistant. Answer briefly. Text in <note> tags comes from mm.";

pub const STEERING: &str = "<note>The user has just added this. Follow it.</note>\n";

pub const NOT_RUN: &str = "Not run: the turn ended first.";

pub const INTERRUPTED: &str = "Interrupted before it finished. It may have had some effect.";

pub const PLANNING: &str = "this is plan mode, in which nothing may change. Use read, search \
    and plain commands that only look, such as ls, grep and git log. Put the rest in your plan.";

pub const SHORTENED: &str = "[shortened to save room; call the tool again to see the rest]";

/// For old results, of which there are many, and all are read again.
pub const SHORTENED_OLD: &str = "[shortened to save room]";

pub const IMAGE_LEFT_OUT: &str =
    "\n<note>An image here is left out: the server refused it, so you cannot see it.</note>";

pub const TYPED_EARLIER: &str =
    "What the user typed earlier, word for word and in order. Later words overrule earlier ones:\n";

pub const SUBTASK: &str = "<note>You are now the one who does this sub-task. Do it and nothing \
    else, without calling task. Then reply with its result: only that reply is kept.</note>";

pub const AFTER_SUBTASK: &str = "Not run yet: it waits for the end of the sub-task.";

pub const NESTED_SUBTASK: &str = "A sub-task cannot start another. Do this work yourself.";

pub const EDITS_PASS: &str = "\n<note>The project's check ran after this, and passes.</note>";

const ATTACHMENT: &str = "\n\n<file name=";

pub fn note(text: &str) -> String {
    format!("<note>{text}</note>")
}

/// What the model does not know yet. What changes most often comes last.
pub(super) fn facts(told: Option<&Facts>, now: &Facts) -> Option<String> {
    let mut text = String::new();
    if told.is_none_or(|told| told.directory != now.directory) {
        let _ = writeln!(text, "Directory: {}", now.directory.display());
    }
    if told.map_or("", |told| &told.instructions) != now.instructions {
        if told.is_some() {
            text += "The instructions have changed. These replace the earlier ones:\n";
        }
        let instructions = Some(now.instructions.trim_end()).filter(|text| !text.is_empty());
        let _ = writeln!(text, "{}", instructions.unwrap_or("(none)"));
    }
    if told.is_none() {
        text += &now.overview;
    }
    if let (Some(old), Some(new)) = (told.and_then(|told| told.saved_in.as_ref()), &now.saved_in)
        && old != new
    {
        let _ = writeln!(
            text,
            "The files in {} are now in {}",
            old.display(),
            new.display()
        );
    }
    if told.is_none_or(|told| told.date != now.date) {
        let _ = writeln!(text, "Date: {}", now.date);
    }
    if told.is_none_or(|told| told.mode != now.mode) {
        let _ = writeln!(text, "{}", mode(told.map(|told| told.mode), now.mode));
    }
    (!text.is_empty()).then(|| format!("<note>\n{text}</note>"))
}

pub(super) fn mode(before: Option<Mode>, now: Mode) -> String {
    let meaning = match now {
        Mode::Plan => "nothing may change: look at what you need, then answer with a plan in steps",
        Mode::Ask => "the user approves commands and edits",
        Mode::Auto => {
            "commands run in a sandbox: no writing outside the project and $TMPDIR, no secrets, \
             none of the user's local services; the user is asked when one tries the internet"
        }
        Mode::Full => "tools run without asking",
    };
    let handover = match before {
        Some(Mode::Plan) => {
            "\nPlanning is over, and you may make changes. Follow your plan, unless the user says otherwise."
        }
        _ => "",
    };
    format!("Mode: {} ({meaning}){handover}", now.name())
}

/// `insist` is for a model that has answered with a call. `begun` is what it wrote before it was
/// interrupted.
pub fn summary_request(tokens: u32, focus: &str, insist: bool, begun: &str) -> String {
    let mut text = format!(
        "Summarise this conversation so that you can continue it from the summary alone: the \
         goal, the user's standing instructions, findings and decisions, and what is left to do. \
         Keep exact names. At most {} words. Call no tool.",
        tokens * 2 / 3
    );
    if insist {
        text += " Tools are off for this reply: write plain prose, and do not go on with the task.";
    }
    if !focus.is_empty() {
        let _ = write!(text, " Focus on: {focus}");
    }
    if !begun.is_empty() {
        let _ = write!(
            text,
            "\nYou have begun already:\n<summary>{begun}</summary>\nWrite only the rest, from \
             where that breaks off. Do not repeat any of it."
        );
    }
    note(&text)
}

pub fn typed_left_out(messages: usize, file: &Path) -> String {
    let file = file.display();
    format!("[{messages} of these are shortened or left out. For all of them, read {file}]\n")
}

pub fn saved_question(what: &str, file: &str) -> String {
    format!("[Left out to save room: {what}. For all of it, read {file}]")
}

pub fn denied(reason: &str) -> String {
    match reason.trim() {
        "" => "The user denied this call. Do not try it another way.".into(),
        reason => format!("This call was denied: {reason}"),
    }
}

pub fn edits_fail(command: &str, output: &str) -> String {
    let text = format!("The project's check, `{command}`, ran after this, and fails:");
    format!("\n{}\n{output}", note(&text))
}

pub fn kept_in_sandbox(reason: &str) -> String {
    let text = format!("The user did not let this run outside the sandbox. {reason}");
    format!("\n{}", note(text.trim_end()))
}

pub fn empty_reply(tools: &[&str]) -> String {
    match tools {
        [] => note("Your reply was empty. Answer the user."),
        tools => note(&format!(
            "Your reply was empty. Answer the user, or call one of these tools: {}.",
            tools.join(", ")
        )),
    }
}

pub fn unreadable_call(tools: &[ToolSpec]) -> String {
    let tools = Vec::from_iter(tools.iter().map(|tool| &*tool.name)).join(", ");
    note(&format!(
        "Your call could not be read, and nothing ran. The tools are: {tools}. Write it like this:\n{}\n",
        calls::FORM
    ))
}

pub fn announced_only() -> String {
    note("You said what you would do, but called no tool. Call it now, or give your answer.")
}

pub fn stop_reasoning(so_far: &str) -> String {
    note(&format!(
        "You have reasoned enough. This is what you had:\n{so_far}\n\nNow take the next step, without more reasoning."
    ))
}

pub fn runaway_reply() -> String {
    note("Your reply kept going without an end, and was dropped. Take the next step, briefly.")
}

pub fn repeated_calls() -> String {
    note("You keep repeating the same call with the same result. Do something else, or answer.")
}

pub fn command_ran(command: &str, output: &str) -> String {
    note(&format!("The user ran `{command}`:\n{output}\n"))
}

pub fn job_ended(text: &str, output: &str) -> String {
    match output.trim() {
        "" => note(text),
        output => format!(
            "{}\n{output}",
            note(&format!("{text}\nIts last output follows."))
        ),
    }
}

pub fn left_out(notes: usize) -> String {
    note(&format!(
        "{notes} earlier notes on what the user did are left out to save room."
    ))
}

pub fn undone(files: &str) -> String {
    match files {
        "" => note("The user tried to undo your last changes, but no file could be taken back."),
        _ => note(&format!("The user undid your last changes to: {files}.")),
    }
}

pub fn redone(files: &str) -> String {
    match files {
        "" => note("The user tried to bring back your undone changes, but they stay undone."),
        _ => note(&format!("The user brought back your changes to: {files}.")),
    }
}

pub fn changed_in_rewound_turns(files: &str) -> String {
    note(&format!(
        "These files were changed in turns that you no longer see: {files}. Read before you edit."
    ))
}

/// What a question asks for beside its text.
pub fn conditions(question: &Question, mode: Mode) -> impl Iterator<Item = String> {
    let command = question.until.as_ref().filter(|_| mode != Mode::Plan);
    let form = question.schema.as_ref().map(|it| schema(&it.to_string()));
    command.map(|it| until(&it.command)).into_iter().chain(form)
}

fn until(command: &str) -> String {
    note(&format!(
        "The work is done only when `{command}` passes. mm runs it each time you answer. \
         Do not change tests to make it pass."
    ))
}

pub fn check_failed(command: &str, output: &str) -> String {
    note(&format!(
        "`{command}` fails:\n{output}\n\nDo not explain. Call a tool: read the code that is \
         being tested if you have not yet, and then edit it."
    ))
}

/// `diff` is empty if the attempt changed no file.
pub fn attempt_failed(attempt: u32, diff: &str) -> String {
    note(&match diff {
        "" => format!("Attempt {attempt} failed because it changed no file. Edit the code."),
        _ => format!(
            "Attempt {attempt} failed, and its changes were undone. Try something different from \
             it.\n{diff}"
        ),
    })
}

fn schema(schema: &str) -> String {
    note(&format!(
        "Your final reply must be only JSON that is valid for this schema:\n{schema}"
    ))
}

pub fn invalid_json(problem: &str) -> String {
    note(&format!(
        "That reply does not fit the schema: {problem}. Reply with only the JSON."
    ))
}

pub fn attachment(name: &str, text: &str) -> String {
    format!("{ATTACHMENT}{name:?}>\n{}\n</file>", text.trim_end())
}

/// `None` if the question has no attached text.
pub fn before_attachments(question: &str) -> Option<&str> {
    Some(question.split_once(ATTACHMENT)?.0)
}
