//! The prompt on a full terminal: its loop, and the live area below the transcript.

use std::time::Duration;

use anyhow::Result;
use mm_proto::v1::Decision;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
    time::Instant,
};

use super::{clipboard, state::Prompt, status, terminal::Terminal};
use crate::{
    chat::{Chat, Effect},
    exit::Exit,
    render::{
        ACCENT, BOLD, Line, PLAIN, QUIET, Span, WARNING,
        layout::{self, Margin},
        paint::{Cursor, Ink, Size},
        print,
    },
    session::Connection,
    timer::at,
};

/// What arrives faster than this shares a frame.
const FRAME: Duration = Duration::from_millis(12);
const MENU_ROWS: usize = 8;
const EDITOR_ROWS: usize = 12;

pub async fn run(mut chat: Chat, ink: Ink, question: &str) -> Result<Exit> {
    chat.transcript.fold_reasoning = true;
    chat.shows_mode = true;
    let mut prompt = Prompt::new(chat, ink)?;
    prompt.editor.set(question);
    prompt.send(false);
    let exit = prompt.serve().await;
    if exit.is_ok() {
        prompt.chat.leave().await;
        prompt.save_history();
    }
    if !prompt.editor.is_empty() {
        // The next prompt has the unsent draft one key away.
        let session = &prompt.chat.client.session.id;
        let _ = prompt.history.save(&prompt.editor.text(), session);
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
            let (approval, was_running) = (self.approval(), self.chat.is_running());
            let agreeing = self.typed_decision().is_some_and(|it| it != Decision::Deny);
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
            if agreeing && approval != self.approval() {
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

    /// True if it is time to leave.
    fn apply_effects(&mut self) -> Result<bool> {
        for effect in std::mem::take(&mut self.chat.effects) {
            match effect {
                Effect::Ring => print("\x07")?,
                Effect::GiveBack(text) if text.is_empty() => {}
                Effect::GiveBack(text) if self.editor.is_empty() => self.editor.set(&text),
                Effect::GiveBack(text) => self.editor.set(&(text + "\n" + &self.editor.text())),
                Effect::Recall(text) => self.recall(&text),
                Effect::Pick(picker) => self.picker = Some(picker),
                Effect::Copy(text) => {
                    print(clipboard::sequence(&text))?;
                    spawn_blocking(move || clipboard::offer_to_programs(&text));
                    self.chat.say("Sent the last answer to the clipboard.");
                }
                Effect::Clear => {
                    self.chat.transcript.take();
                    self.terminal.clear()?;
                }
                Effect::Quit => return Ok(true),
            }
        }
        Ok(false)
    }

    fn finished(&mut self) -> Vec<Line> {
        let pieces = self.chat.transcript.take().into_iter();
        pieces.map(|(_, piece)| piece.into_line()).collect()
    }

    /// Paints a frame, and says when the next is due if nothing happens.
    fn draw(&mut self) -> Result<Option<Instant>> {
        let size = Terminal::size();
        self.chat.transcript.frame.columns = size.columns;
        let finished = self.finished();
        let activity = status::activity(&self.chat, size.columns);
        let spin = Duration::from_millis(status::SPINNER_MS);
        let next = activity.is_some().then(|| Instant::now() + spin);
        let (live, cursor) = self.live(activity, size);
        self.terminal.paint(&finished, live, cursor, size)?;
        Ok(next)
    }

    fn live(&self, activity: Option<Line>, size: Size) -> (Vec<Line>, Cursor) {
        let Size { columns, rows } = size;
        let (_, mut lines) = self.chat.transcript.live();
        if let Some(approval) = &self.chat.client.approval {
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
        let mut cursor = Cursor::default();
        let (input, below) = if let Some(picker) = &self.picker {
            lines.extend(Margin::default().text(&picker.title, BOLD, columns));
            let mut text = Span::from(picker.menu.query.clone());
            cursor.column = text.width();
            if picker.menu.query.is_empty() {
                text = Span::styled("type to filter · esc closes", QUIET);
            }
            let row = layout::clip(vec![Span::styled("┃ ", ACCENT), text], columns);
            (vec![row], picker.menu.lines(columns, menu_rows))
        } else {
            let draft;
            (draft, cursor) = self
                .editor
                .view(columns.saturating_sub(3), EDITOR_ROWS.min(rows / 3));
            let below = match (&self.completions, self.hint) {
                (Some(menu), _) => menu.lines(columns, menu_rows),
                (None, Some(hint)) => vec![Span::styled(format!("  {hint}"), QUIET).into()],
                (None, None) => vec![status::line(&self.chat, columns)],
            };
            let input = draft.into_iter().map(|row| self.input_row(row, columns));
            (input.collect(), below)
        };
        cursor.row += lines.len();
        cursor.column += 2;
        lines.extend(input.into_iter().chain(below));
        (lines, cursor)
    }

    fn input_row(&self, row: String, columns: usize) -> Line {
        let approving = self.chat.client.approval.is_some();
        let text = match self.chat.client.connection {
            _ if !self.editor.is_empty() => Span::styled(row, PLAIN),
            Connection::Opening | Connection::Replaying => Span::default(),
            _ if approving => Span::styled("type a letter or use ↑↓, then enter", QUIET),
            _ if self.chat.is_running() => Span::styled("enter queues · ctrl+s steers", QUIET),
            _ => Span::styled("Ask anything · /help", QUIET),
        };
        let bar = Span::styled("┃ ", if approving { WARNING } else { ACCENT });
        layout::clip(vec![bar, text], columns)
    }
}
