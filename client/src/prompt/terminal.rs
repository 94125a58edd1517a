//! The terminal in raw mode, and giving it back however the prompt ends or pauses.

use std::{
    env, fs,
    io::{self, Write},
    panic,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use crossterm::{
    event::{
        DisableBracketedPaste, EnableBracketedPaste, Event, EventStream, KeyboardEnhancementFlags,
        PopKeyboardEnhancementFlags, PushKeyboardEnhancementFlags,
    },
    execute, terminal,
};
use futures_util::StreamExt;
use rustix::process::{Signal, kill_current_process_group};

use super::editor::Editor;
use crate::render::{
    Line,
    paint::{Cursor, Ink, Painter, Size},
    print,
};

/// Whether the terminal is ours. A panic hook can reach nothing but a static.
static TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Terminal {
    painter: Painter,
    /// `None` while another program has the keyboard.
    events: Option<EventStream>,
    /// An event that was read ahead.
    unread: Option<Event>,
    /// The live area on screen.
    shown: Option<(Vec<Line>, Cursor, Size)>,
}

impl Terminal {
    pub fn take(ink: Ink) -> io::Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let mut terminal = Self {
            painter: Painter::new(ink),
            events: None,
            unread: None,
            shown: None,
        };
        terminal.enter()?;
        Ok(terminal)
    }

    /// Also right after a stop by signal, when the shell has put its own modes back.
    pub fn enter(&mut self) -> io::Result<()> {
        restore();
        terminal::enable_raw_mode()?;
        TAKEN.store(true, Ordering::Relaxed);
        // Where the terminal knows this flag, shift+enter differs from enter.
        let keys = KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES;
        execute!(
            io::stdout(),
            EnableBracketedPaste,
            PushKeyboardEnhancementFlags(keys)
        )?;
        self.events.get_or_insert_with(EventStream::new);
        self.shown = None;
        Ok(())
    }

    /// Prints the last lines, and erases the live area.
    pub fn leave(&mut self, finished: &[Line]) -> io::Result<()> {
        self.events = None;
        let erased = print(self.painter.frame(finished, Vec::new(), None, Self::size()));
        restore();
        erased
    }

    pub fn size() -> Size {
        Size::of(io::stdout())
    }

    /// `None` once the terminal has closed.
    pub async fn event(&mut self) -> Option<Event> {
        match self.unread.take() {
            None => self.events.as_mut()?.next().await?.ok(),
            unread => unread,
        }
    }

    /// Takes the next event, but only if it comes in time and `pick` wants it.
    pub async fn event_within<T>(
        &mut self,
        time: Duration,
        pick: fn(&Event) -> Option<T>,
    ) -> Option<T> {
        let event = tokio::time::timeout(time, self.event()).await.ok()??;
        let picked = pick(&event);
        self.unread = picked.is_none().then_some(event);
        picked
    }

    pub fn paint(
        &mut self,
        finished: &[Line],
        live: Vec<Line>,
        cursor: Cursor,
        size: Size,
    ) -> io::Result<()> {
        let next = Some((live.clone(), cursor, size));
        if finished.is_empty() && next == self.shown {
            return Ok(());
        }
        self.shown = next;
        print(self.painter.frame(finished, live, Some(cursor), size))
    }

    pub fn clear(&mut self) -> io::Result<()> {
        (self.painter, self.shown) = (Painter::new(self.painter.ink), None);
        print("\x1b[H\x1b[2J")
    }

    /// Stops as ctrl+z would outside raw mode, and returns when the shell resumes us.
    pub fn suspend(&mut self) -> io::Result<()> {
        self.leave(&[])?;
        kill_current_process_group(Signal::TSTP)?;
        self.enter()
    }

    /// Lets the user change `draft` in their editor.
    pub async fn edit(&mut self, draft: &str) -> Result<String> {
        let set = |name| env::var(name).ok().filter(|it| !it.trim().is_empty());
        let editor = set("VISUAL").or(set("EDITOR")).unwrap_or("vi".into());
        let mut file = tempfile::Builder::new()
            .prefix("mm-")
            .suffix(".md")
            .tempfile()?;
        file.write_all(draft.as_bytes())?;
        self.leave(&[])?;
        // The variable may hold arguments, as in `code --wait`.
        let mut shell = tokio::process::Command::new("sh");
        shell.args(["-c", &format!("{editor} \"$1\""), "sh"]);
        let status = shell.arg(file.path()).status().await;
        self.enter()?;
        ensure!(
            status?.success(),
            "{editor} failed, so the draft is unchanged."
        );
        let edited = fs::read(file.path()).context("Cannot read the edited draft")?;
        let edited = String::from_utf8_lossy(&edited);
        if let Err(error) = Editor::new().check_size(&edited) {
            let (_, path) = file.keep()?;
            return Err(error.context(format!("Your text is kept in {}", path.display())));
        }
        Ok(edited.trim_end().into())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if TAKEN.swap(false, Ordering::Relaxed) {
        let _ = execute!(
            io::stdout(),
            PopKeyboardEnhancementFlags,
            DisableBracketedPaste
        );
        let _ = terminal::disable_raw_mode();
    }
}
