//! Runs a program on a pseudo-terminal, and keeps the screen that a person would see.

use std::{
    ffi::OsStr,
    io::{Read, Write},
    num::NonZeroU16,
    process::Command,
    thread,
};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use tokio::sync::watch;

use crate::{DEADLINE, Fixture, eventually};

/// The prompt's placeholder, which shows once it has caught up and while nothing runs.
pub const READY: &str = "Ask anything";

const BEGIN_UPDATE: &[u8] = b"\x1b[?2026h";
const END_UPDATE: &[u8] = b"\x1b[?2026l";
const FOCUS_GAINED: &str = "\x1b[I";
const SCROLLBACK: usize = 2000;

/// Dropping it ends the program.
pub struct Terminal {
    pty: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    display: watch::Sender<Display>,
    /// Whether the last key was Enter.
    has_entered: bool,
}

struct Display {
    parser: vt100::Parser,
    raw: Vec<u8>,
    /// How much of `raw` is on screen. As in a real terminal, half a frame is not.
    shown: usize,
}

impl Display {
    fn receive(&mut self, bytes: &[u8]) {
        self.raw.extend(bytes);
        let new = &self.raw[self.shown..];
        let last = |mark: &[u8]| new.windows(mark.len()).rposition(|window| window == mark);
        let open = last(BEGIN_UPDATE).filter(|&begin| Some(begin) > last(END_UPDATE));
        let whole = open.unwrap_or(new.len());
        self.parser.process(&new[..whole]);
        self.shown += whole;
    }
}

fn cells(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).expect("a screen has rows and columns")
}

impl Terminal {
    /// Opens the prompt on a screen of 80 by 24, and waits until it has shown the session.
    pub async fn prompt(fixture: &Fixture, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let mut command = fixture.command("mm");
        command.args(args);
        let terminal = Self::run(&command, 80, 24);
        let caught_up = [READY, "enter queues", "then enter"];
        terminal
            .until("the prompt", |screen| {
                caught_up.iter().any(|it| screen.contains(it))
            })
            .await;
        terminal
    }

    pub fn run(command: &Command, columns: u16, rows: u16) -> Self {
        let size = PtySize {
            rows,
            cols: columns,
            ..PtySize::default()
        };
        let pair = native_pty_system().openpty(size).expect("a pty is free");
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.env_clear();
        builder.env("TERM", "xterm-256color");
        // Like xterm, this screen does not wrap its rows again when it narrows.
        builder.env("XTERM_VERSION", "vt100");
        for (name, value) in command.get_envs() {
            builder.env(name, value.unwrap_or_default());
        }
        builder.cwd(command.get_current_dir().expect("the fixture sets one"));
        let child = pair
            .slave
            .spawn_command(builder)
            .expect("the program starts");

        let parser = vt100::Parser::new(cells(rows), cells(columns), SCROLLBACK);
        let display = watch::Sender::new(Display {
            parser,
            raw: Vec::new(),
            shown: 0,
        });
        let mut output = pair.master.try_clone_reader().expect("the pty is open");
        let sender = display.clone();
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                sender.send_modify(|display| display.receive(&buffer[..length]));
            }
        });
        let keyboard = pair.master.take_writer().expect("the pty is open");
        Self {
            pty: pair.master,
            keyboard,
            child,
            display,
            has_entered: false,
        }
    }

    pub fn press(&mut self, keys: &str) {
        // The prompt would take text right behind Enter for a paste, unless an event parts them.
        let follows_enter = std::mem::replace(&mut self.has_entered, keys.ends_with('\r'));
        let is_prompt = self.display.borrow().parser.screen().bracketed_paste();
        let parting = if follows_enter && is_prompt {
            FOCUS_GAINED
        } else {
            ""
        };
        self.keyboard
            .write_all(format!("{parting}{keys}").as_bytes())
            .expect("the pty is open");
    }

    /// Types a line and presses Enter.
    pub fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\r"));
    }

    pub fn paste(&mut self, text: &str) {
        self.press(&format!("\x1b[200~{text}\x1b[201~"));
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.display
            .send_modify(|display| display.parser.set_size(cells(rows), cells(columns)));
        let size = PtySize {
            rows,
            cols: columns,
            ..PtySize::default()
        };
        self.pty.resize(size).expect("the pty is open");
    }

    pub fn screen(&self) -> vt100::Screen {
        self.display.borrow().parser.screen().clone()
    }

    /// The scrollback and the screen, row by row.
    pub fn text(&self) -> String {
        let mut screen = self.screen();
        let mut rows = Vec::new();
        for back in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, u16::MAX).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, u16::MAX));
        let rows: Vec<_> = rows.iter().map(|row| row.trim_end()).collect();
        rows.join("\n").trim_end().to_owned()
    }

    /// Every byte that the program has written.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.display.borrow().raw).into()
    }

    /// Waits until [`Self::text`] is as wanted, and returns it.
    pub async fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let mut changes = self.display.subscribe();
        let wait = async {
            loop {
                let text = self.text();
                if holds(&text) {
                    return text;
                }
                changes.changed().await.expect("we hold a sender");
            }
        };
        let result = tokio::time::timeout(DEADLINE, wait).await;
        result.unwrap_or_else(|_| panic!("timed out waiting for {what}:\n{}", self.text()))
    }

    pub async fn shows(&self, part: &str) -> String {
        self.until(&format!("{part:?}"), |text| text.contains(part))
            .await
    }

    pub async fn hides(&self, part: &str) -> String {
        self.until(&format!("{part:?} to go"), |text| !text.contains(part))
            .await
    }

    /// Waits for `part`, with the prompt idle and empty below it.
    pub async fn settles_on(&self, part: &str) -> String {
        let settled = |text: &str| {
            text.rfind(part)
                .is_some_and(|at| text[at..].contains(READY))
        };
        self.until(&format!("{part:?} and an idle prompt"), settled)
            .await
    }

    /// What the program calls itself, such as `pts/3`.
    pub fn name(&self) -> String {
        let path = self.pty.tty_name().expect("a pty has a name");
        path.to_string_lossy().trim_start_matches("/dev/").into()
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().expect("it was started")
    }

    /// Whether the terminal echoes and edits lines, as a shell expects to find it.
    pub fn is_cooked(&self) -> bool {
        let modes = self.pty.get_termios().expect("the pty is open").local_flags;
        let cooked = rustix::termios::LocalModes::ICANON | rustix::termios::LocalModes::ECHO;
        modes.bits() & cooked.bits() == cooked.bits()
    }

    pub async fn exit_code(&mut self) -> u32 {
        eventually("the program to end", async || {
            matches!(self.child.try_wait(), Ok(Some(_)))
        })
        .await;
        self.child.wait().expect("it has ended").exit_code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            crate::signal(self.pid(), crate::Signal::KILL);
            self.child.wait().ok();
        }
    }
}
