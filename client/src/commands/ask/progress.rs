//! Says on stderr what a turn is waiting for.

use std::{
    io::{self, Write},
    time::Duration,
};

use mm_proto::v1::{Activity, ActivityKind, Session};
use tokio::time::Instant;

use crate::{
    output::note,
    render::{
        QUIET, ink, layout,
        paint::{Ink, Size},
        safe, usage,
    },
};

/// Also how long a wait lasts before it is shown at all.
const FRAME: Duration = Duration::from_millis(300);

pub struct Progress {
    ink: Ink,
    /// What the turn waits for, and since when.
    wait: Option<(Activity, Instant)>,
    pub next_frame: Option<Instant>,
    on_screen: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            ink: ink(&io::stderr()),
            wait: None,
            next_frame: None,
            on_screen: false,
        }
    }

    pub fn update(&mut self, activity: Option<Activity>) -> io::Result<()> {
        let shown = |it: &Activity| match it.kind() {
            ActivityKind::Waiting | ActivityKind::Compacting => true,
            // A log gets a line for what is out of the ordinary only.
            ActivityKind::Reading => self.ink != Ink::Plain,
            _ => false,
        };
        match (activity.filter(shown), &mut self.wait) {
            (Some(new), Some((old, _))) if (new.kind, &new.detail) == (old.kind, &old.detail) => {
                *old = new;
            }
            (Some(new), _) => {
                self.wait = Some((new, Instant::now()));
                self.next_frame = Some(Instant::now() + FRAME);
            }
            (None, _) => {
                (self.wait, self.next_frame) = (None, None);
                self.erase()?;
            }
        }
        Ok(())
    }

    pub fn draw(&mut self) -> io::Result<()> {
        let Some((activity, since)) = &self.wait else {
            return Ok(());
        };
        if self.ink == Ink::Plain {
            self.next_frame = None;
            note(&words(activity));
            return Ok(());
        }
        self.next_frame = Some(Instant::now() + FRAME);
        let elapsed = usage::duration(since.elapsed().as_secs());
        let words = format!("{} · {elapsed}", words(activity));
        let row = layout::row(words, QUIET, Size::of(io::stderr()).columns - 1);
        let mut text = String::from("\r");
        self.ink.write(&row, &mut text);
        self.on_screen = true;
        io::stderr().write_all((text + "\x1b[K").as_bytes())
    }

    /// Makes room for other output.
    pub fn erase(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.on_screen) {
            io::stderr().write_all(b"\r\x1b[K")?;
        }
        Ok(())
    }
}

/// What the daemon is doing for this turn, or that the turn has not begun.
pub fn activity_for(session: &Session, turn: u64) -> Option<Activity> {
    if session.turn == turn {
        return session.activity.clone();
    }
    let ahead =
        session.queue.iter().position(|it| it.turn == turn)? + usize::from(session.turn > 0);
    (ahead > 0).then(|| Activity {
        kind: ActivityKind::Waiting.into(),
        detail: format!("queued behind {}", usage::plural(ahead, "turn")),
        ..Activity::default()
    })
}

fn words(activity: &Activity) -> String {
    let mut text = match (&*activity.detail, activity.kind()) {
        ("", ActivityKind::Reading) => "reading".into(),
        ("", ActivityKind::Compacting) => "compacting".into(),
        ("", _) => "waiting".into(),
        (detail, _) => safe::line(detail),
    };
    let Activity { done, total, .. } = *activity;
    if total > 0 {
        text += &format!(" {} of {} tokens", usage::count(done), usage::count(total));
        if activity.tokens_per_second > 0.0 {
            let left = usage::time_left(total.saturating_sub(done), activity.tokens_per_second);
            text += &format!(", {left}");
        }
    }
    text
}
