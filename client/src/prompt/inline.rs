//! The prompt on a full terminal: its loop, and the live area below the transcript.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use mm_proto::v1::{Decision, Severity};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::{JoinHandle, spawn_blocking},
    time::Instant,
};

use super::{
    chat::{Chat, Effect},
    clipboard,
    complete::{self, Completion},
    editor::Editor,
    menu::{Menu, Picker},
    seen::Link,
    status,
    terminal::{self, Terminal},
};
use crate::{
    exit::Exit,
    history::{self, History},
    render::{
        ACCENT, Line, PLAIN, QUIET, Span, WARNING, layout,
        paint::{Cursor, Ink, Size},
    },
    timer::at,
};

/// What arrives faster than this shares a frame.
const FRAME: Duration = Duration::from_millis(12);
/// After this long without a key, the server may read the draft.
const TYPING_PAUSE: Duration = Duration::from_millis(500);
const MENU_ROWS: usize = 8;
const EDITOR_ROWS: usize = 12;

/// A list that has the keyboard.
pub enum Overlay {
    Command(Picker),
    History(Picker<String>),
}

pub struct Prompt {
    pub chat: Chat,
    pub terminal: Terminal,
    pub editor: Editor,
    pub history: History,
    /// Entries that wait to learn which session they belong to.
    pub unsaved: Vec<String>,
    pub overlay: Option<Overlay>,
    pub completions: Option<Menu<Completion>>,
    /// The answer that the arrow keys have chosen, with the number of its approval.
    pub chosen: Option<(u64, Decision)>,
    /// Takes the place of the status line until the next key.
    pub hint: Option<&'static str>,
    /// The project's paths, while an `@word` is being typed.
    paths: Option<Vec<String>>,
    indexing: Option<JoinHandle<Vec<String>>>,
    /// When typing counts as paused.
    pause: Option<Instant>,
}

pub async fn run(mut chat: Chat, ink: Ink) -> Result<Exit> {
    chat.transcript.fold_reasoning = true;
    chat.shows_mode = true;
    let mut prompt = Prompt {
        chat,
        editor: Editor::new(),
        history: History::load(history::path()?),
        unsaved: Vec::new(),
        overlay: None,
        completions: None,
        chosen: None,
        hint: None,
        paths: None,
        indexing: None,
        pause: None,
        terminal: Terminal::take(ink)?,
    };
    let exit = prompt.serve().await;
    if exit.is_ok() {
        prompt.chat.leave().await;
        prompt.save_history();
    }
    if !prompt.editor.is_empty() {
        // The next prompt has the unsent draft one key away.
        let _ = prompt
            .history
            .save(&prompt.editor.text(), &prompt.chat.session.id);
    }
    let finished = prompt.finished();
    // After a hang-up there is no terminal to write to.
    let _ = prompt.terminal.leave(&finished);
    exit
}

impl Prompt {
    async fn serve(&mut self) -> Result<Exit> {
        let mut terminated = signal(SignalKind::terminate())?;
        let mut hung_up = signal(SignalKind::hangup())?;
        let mut quit = signal(SignalKind::quit())?;
        let mut interrupted = signal(SignalKind::interrupt())?;
        let mut continued = signal(SignalKind::from_raw(rustix::process::Signal::CONT.as_raw()))?;
        let mut painted = Instant::now() - FRAME;
        let mut due = self.draw()?;
        loop {
            let approval = self
                .chat
                .seen
                .approval
                .as_ref()
                .map(|approval| approval.number);
            let (agreeing, was_running) = (self.is_agreeing(), self.chat.is_running());
            tokio::select! {
                event = self.terminal.event() => {
                    let Some(event) = event else { return Ok(Exit::Success) };
                    if self.input(event).await? {
                        // A ctrl+c that was meant for $EDITOR has reached us too.
                        interrupted = signal(SignalKind::interrupt())?;
                    }
                }
                advanced = self.chat.advance() => advanced?,
                Some(paths) = async { self.indexing.as_mut()?.await.ok() } => {
                    (self.indexing, self.paths) = (None, Some(paths));
                    self.complete();
                }
                () = at(self.pause) => self.paused(),
                () = at(due) => {
                    (due, painted) = (self.draw()?, Instant::now());
                    continue;
                }
                _ = continued.recv() => self.terminal.enter()?,
                _ = interrupted.recv() => return Ok(Exit::Interrupted),
                _ = terminated.recv() => return Ok(Exit::Interrupted),
                _ = hung_up.recv() => return Ok(Exit::Interrupted),
                _ = quit.recv() => return Ok(Exit::Interrupted),
            }
            // A "y" that was typed for one approval must not answer the next.
            if agreeing && approval != self.chat.seen.approval.as_ref().map(|it| it.number) {
                self.editor.set("");
            }
            if was_running && !self.chat.is_running() && !self.editor.is_empty() {
                self.pause = Some(Instant::now());
            }
            self.save_history();
            if self.apply_effects()? {
                return Ok(Exit::Success);
            }
            due = Some(painted + FRAME);
        }
    }

    fn is_agreeing(&self) -> bool {
        matches!(
            self.typed_decision(),
            Some(Decision::Once | Decision::Always)
        )
    }

    fn typed_decision(&self) -> Option<Decision> {
        let approval = self.chat.seen.approval.as_ref()?;
        approval
            .read(&self.editor.text())
            .map(|(decision, _)| decision)
    }

    pub fn chosen_decision(&self) -> Option<Decision> {
        let (number, decision) = self.chosen?;
        (self.chat.seen.approval.as_ref()?.number == number).then_some(decision)
    }

    pub fn save_history(&mut self) {
        if self.chat.work.is_moving() {
            return;
        }
        for entry in std::mem::take(&mut self.unsaved) {
            if let Err(error) = self.history.save(&entry, &self.chat.session.id) {
                let warning = format!("Cannot save the history: {error}");
                self.chat.transcript.notice(Severity::Warning, &warning);
            }
        }
    }

    /// True if it is time to leave.
    fn apply_effects(&mut self) -> Result<bool> {
        for effect in std::mem::take(&mut self.chat.effects) {
            match effect {
                Effect::Ring => terminal::send("\x07")?,
                Effect::GiveBack(text) if self.editor.is_empty() => self.editor.set(&text),
                Effect::GiveBack(text) => {
                    self.editor.set(&format!("{text}\n{}", self.editor.text()));
                }
                Effect::Pick(picker) => self.overlay = Some(Overlay::Command(picker)),
                Effect::Copy(text) => {
                    terminal::send(&clipboard::sequence(&text))?;
                    spawn_blocking(move || clipboard::offer_to_programs(&text));
                    self.chat.say("Sent the last answer to the clipboard.");
                }
                Effect::Quit => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Follows each change that the user makes to the draft.
    pub fn typed(&mut self) {
        if self.pause.is_none()
            && self
                .question_so_far()
                .is_some_and(|draft| draft.chars().count() == 1)
        {
            self.chat.preread(String::new());
        }
        self.pause = Some(Instant::now() + TYPING_PAUSE);
    }

    fn paused(&mut self) {
        self.pause = None;
        if let Some(draft) = self.question_so_far() {
            self.chat.preread(draft);
        }
    }

    fn question_so_far(&self) -> Option<String> {
        let draft = self.editor.text().trim_end().to_owned();
        let is_question = !draft.is_empty() && !draft.starts_with(['/', '!']);
        (is_question && !self.chat.is_running()).then_some(draft)
    }

    /// Offers completions for the word at the cursor.
    pub fn complete(&mut self) {
        let (word, first) = self.editor.word();
        let directory = PathBuf::from(&self.chat.session.directory);
        let path = word
            .strip_prefix('@')
            .filter(|_| !self.chat.daemon.is_remote());
        let menu = if let Some(path) = path {
            let menu = complete::paths(path, &directory, self.paths.as_deref().unwrap_or_default());
            if self.paths.is_none() && self.indexing.is_none() {
                self.indexing = Some(spawn_blocking(move || complete::index(&directory)));
            }
            Some(menu)
        } else {
            self.paths = None;
            let name = word.strip_prefix('/').filter(|_| first);
            name.map(|name| complete::commands(name, &self.chat.custom_commands))
        };
        self.completions = menu.filter(|menu| menu.selected().is_some());
    }

    fn finished(&mut self) -> Vec<Line> {
        let pieces = self.chat.transcript.take();
        pieces
            .into_iter()
            .map(|(_, piece)| piece.into_line())
            .collect()
    }

    /// Paints a frame, and says when the next is due if nothing happens.
    fn draw(&mut self) -> Result<Option<Instant>> {
        let size = Terminal::size();
        self.chat.transcript.frame.columns = size.columns;
        self.chat.transcript.answer_columns = size.columns;
        let finished = self.finished();
        let activity = status::activity(&self.chat, size.columns);
        let next = activity
            .is_some()
            .then(|| Instant::now() + Duration::from_millis(status::SPINNER_MS));
        let (live, cursor) = self.live(activity, size);
        self.terminal.paint(&finished, live, cursor, size)?;
        Ok(next)
    }

    fn live(&self, activity: Option<Line>, size: Size) -> (Vec<Line>, Cursor) {
        let Size { columns, rows } = size;
        let (_, mut lines) = self.chat.transcript.live();
        if let Some(approval) = &self.chat.seen.approval {
            let decision = self.chosen_decision().or(self.typed_decision());
            lines.extend(status::approval(approval, decision, columns));
        }
        lines.push(Line::default());
        let before = lines.len();
        lines.extend(activity);
        lines.extend(status::queue(&self.chat, columns));
        if lines.len() > before {
            lines.push(Line::default());
        }

        let menu_rows = MENU_ROWS.min(rows / 3).max(1);
        let (heading, query, menu) = match &self.overlay {
            Some(Overlay::Command(it)) => (it.heading(columns), &it.query, &it.menu),
            Some(Overlay::History(it)) => (it.heading(columns), &it.query, &it.menu),
            None => {
                let height = EDITOR_ROWS.min(rows / 3);
                let (draft, cursor) = self.editor.view(columns.saturating_sub(3), height);
                let cursor = Cursor {
                    row: lines.len() + cursor.row,
                    column: cursor.column + 2,
                };
                lines.extend(draft.into_iter().map(|row| self.input_row(row, columns)));
                lines.extend(match (&self.completions, self.hint) {
                    (Some(menu), _) => menu.lines(columns, menu_rows),
                    (None, Some(hint)) => vec![Span::styled(format!("  {hint}"), QUIET).into()],
                    (None, None) => vec![status::line(&self.chat, columns)],
                });
                return (lines, cursor);
            }
        };
        lines.extend(heading);
        let text = if query.is_empty() {
            Span::styled("type to filter · esc closes", QUIET)
        } else {
            query.clone().into()
        };
        let cursor = Cursor {
            row: lines.len(),
            column: 2 + layout::width(&[query.clone().into()]),
        };
        lines.push(layout::clip(
            vec![Span::styled("┃ ", ACCENT), text],
            columns,
        ));
        lines.extend(menu.lines(columns, menu_rows));
        (lines, cursor)
    }

    fn input_row(&self, row: String, columns: usize) -> Line {
        let approving = self.chat.seen.approval.is_some();
        let text = match self.chat.seen.link {
            _ if !self.editor.is_empty() => Span::styled(row, PLAIN),
            Link::Opening | Link::Replaying => Span::default(),
            _ if approving => Span::styled("type a letter or use ↑↓, then enter", QUIET),
            _ if self.chat.is_running() => Span::styled("enter queues · ctrl+s steers", QUIET),
            _ => Span::styled("Ask anything · /help", QUIET),
        };
        layout::clip(
            vec![
                Span::styled("┃ ", if approving { WARNING } else { ACCENT }),
                text,
            ],
            columns,
        )
    }
}
