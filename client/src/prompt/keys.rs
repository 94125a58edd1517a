//! What each key does at the inline prompt.

use anyhow::Result;
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::{paste, state::Prompt};
use crate::{
    chat::{Effect, then},
    daemon::explain,
    render::{
        menu::{Choice, Menu},
        safe,
    },
    slash,
};

const CTRL: KeyModifiers = KeyModifiers::CONTROL;
const ALT: KeyModifiers = KeyModifiers::ALT;
const NONE: KeyModifiers = KeyModifiers::NONE;

const LEAVE_HINT: &str = "ctrl+c again leaves";
const REWIND_HINT: &str = "esc again goes back to an earlier question";
/// How much of a history entry the search shows and looks at.
const SEARCHED_BYTES: usize = 1000;

/// -1 for a key that goes up, 1 for one that goes down.
fn direction(key: KeyEvent) -> Option<isize> {
    match (key.modifiers, key.code) {
        (NONE, KeyCode::Up) | (CTRL, KeyCode::Char('p')) => Some(-1),
        (NONE, KeyCode::Down) | (CTRL, KeyCode::Char('n')) => Some(1),
        _ => None,
    }
}

impl Prompt {
    /// True if another program has had the terminal meanwhile.
    pub async fn input(&mut self, event: Event) -> Result<bool> {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => match (key.modifiers, key.code)
            {
                (CTRL, KeyCode::Char('z')) => self.terminal.suspend()?,
                (CTRL, KeyCode::Char('l')) => self.terminal.clear()?,
                _ if self.picker.is_some() => self.picker_key(key),
                (CTRL, KeyCode::Char('g')) => {
                    match self.terminal.edit(&self.editor.text()).await {
                        Ok(text) => self.recall(&text),
                        Err(error) => self.chat.complain(&explain(error)),
                    }
                    return Ok(true);
                }
                _ => self.key_or_paste(key).await,
            },
            Event::Paste(text) => _ = self.paste(&text),
            _ => {}
        }
        Ok(false)
    }

    async fn key_or_paste(&mut self, key: KeyEvent) {
        // What follows a command or a completion at once was typed ahead.
        let is_command = || self.editor.is_empty() || slash::find(&self.editor.text()).is_some();
        let may_be_pasted = match key.code {
            KeyCode::Tab => self.completions.is_none(),
            KeyCode::Enter => !is_command(),
            _ => false,
        };
        if may_be_pasted && let Some(pasted) = paste::starting_at(key, &mut self.terminal).await {
            let is_shell = self.editor.text().trim_start().starts_with('!');
            if self.paste(&pasted.text) && pasted.ends_in_enter && !is_shell {
                self.send(false);
            }
        } else {
            self.key(key);
        }
    }

    fn key(&mut self, key: KeyEvent) {
        let hint = self.hint.take();
        if let Some(by) = direction(key) {
            return self.step(by);
        }
        let chosen = self.chosen_decision();
        self.chosen = None;
        // Enter takes a folder as it is typed, and Tab goes into it.
        if let (KeyCode::Tab, Some(menu)) = (key.code, &mut self.completions)
            && menu
                .selected()
                .is_some_and(|it| it.text == self.editor.word().0)
        {
            menu.step(1);
        }
        let completion = self.completions.take().and_then(Menu::pick);
        match (key.modifiers, key.code) {
            (NONE, KeyCode::Enter) => match (chosen, completion) {
                (Some(decision), _) => self.chat.answer(decision, ""),
                (None, Some(completion)) if completion.text.trim_end() != self.editor.word().0 => {
                    self.editor.replace_word(&completion.text);
                    if completion.ready {
                        self.send(false);
                    } else {
                        self.edited();
                    }
                }
                _ if self.editor.word().0.ends_with('\\') => {
                    self.editor.key(KeyCode::Backspace.into());
                    self.editor.insert("\n");
                }
                _ => self.send(false),
            },
            (_, KeyCode::Enter) | (CTRL, KeyCode::Char('j')) => self.editor.insert("\n"),
            (NONE, KeyCode::Tab) => {
                completion.inspect(|completion| self.editor.replace_word(&completion.text));
                self.edited();
            }
            (_, KeyCode::BackTab) => self.chat.cycle_mode(),
            (_, KeyCode::Esc) if completion.is_some() || chosen.is_some() => {}
            (_, KeyCode::Esc) if hint == Some(REWIND_HINT) => {
                slash::submit(&mut self.chat, "/rewind");
            }
            (_, KeyCode::Esc) => {
                self.chat.interrupt();
                self.hint = self.chat.seen.has_question.then_some(REWIND_HINT);
            }
            (ALT, KeyCode::Up) => match self.chat.client.last_queued() {
                Some(turn) => self.chat.cancel(turn),
                None => self.hint = Some("no question of yours is queued"),
            },
            (CTRL, KeyCode::Char('s')) => self.send(true),
            (CTRL, KeyCode::Char('r')) => self.search(),
            (CTRL, KeyCode::Char('t')) => slash::answer_now(&mut self.chat),
            (CTRL, KeyCode::Char('o')) => self.fold(),
            (CTRL, KeyCode::Char('c')) => self.interrupt(hint == Some(LEAVE_HINT)),
            (CTRL, KeyCode::Char('d')) if self.editor.is_empty() => {
                self.chat.effects.push(Effect::Quit);
            }
            _ => {
                self.editor.key(key);
                self.edited();
            }
        }
    }

    fn edited(&mut self) {
        self.complete();
        self.typed();
    }

    /// Up and down move in the first of these that can: a menu, the draft, an approval, the history.
    fn step(&mut self, by: isize) {
        if let Some(menu) = &mut self.completions {
            return menu.step(by);
        }
        if self.editor.step(by) {
            return;
        }
        if let Some(approval) = &self.chat.client.approval {
            let (all, chosen) = (approval.decisions(), self.chosen_decision());
            let current = all.iter().position(|&it| Some(it) == chosen);
            let next = current.map_or(by.min(0), |index| index as isize + by);
            let next = all[next.rem_euclid(all.len() as isize) as usize];
            self.chosen = Some((approval.number, next));
            return;
        }
        let entry = if by < 0 {
            self.history.older(self.editor.text())
        } else {
            self.history.newer()
        };
        if let Some(entry) = entry {
            self.recall(&entry);
        }
    }

    pub fn send(&mut self, steer: bool) {
        let text = self.editor.text();
        if text.trim().is_empty() {
            return;
        }
        self.editor.set("");
        if self.chat.as_answer(&text).is_none() {
            self.history.keep(text.trim_end());
            self.unsaved.push(text.trim_end().into());
            self.save_history();
        }
        if steer {
            self.chat.enter(&text, |chat, text| chat.ask(text, true));
        } else {
            slash::submit(&mut self.chat, &text);
        }
    }

    fn interrupt(&mut self, again: bool) {
        if !again && self.chat.interrupt() {
            return;
        }
        if !self.editor.is_empty() {
            self.history.keep(&self.editor.text());
            self.editor.set("");
        } else if again {
            self.chat.effects.push(Effect::Quit);
        } else {
            self.hint = Some(LEAVE_HINT);
        }
    }

    fn fold(&mut self) {
        let transcript = &mut self.chat.transcript;
        if transcript.fold_reasoning {
            transcript.unfold();
            self.hint = Some("reasoning and output are unfolded");
        } else {
            (transcript.fold_reasoning, transcript.frame.whole) = (true, false);
            self.hint = Some("reasoning and output are folded");
        }
    }

    /// False if the text is too long.
    fn paste(&mut self, text: &str) -> bool {
        let checked = self.editor.check_size(text);
        let fits = checked.is_ok();
        match (&mut self.picker, checked) {
            (_, Err(error)) => self.chat.complain(&explain(error)),
            (Some(picker), _) => picker.menu.edit(|query| *query += &safe::line(text)),
            (None, _) => {
                (self.chosen, self.completions, self.hint) = (None, None, None);
                self.editor.insert(text);
                self.typed();
            }
        }
        fits
    }

    fn search(&mut self) {
        let choices = self.history.newest_first().map(|entry| {
            let recall = Effect::Recall(entry.clone());
            let start = &entry[..entry.floor_char_boundary(SEARCHED_BYTES)];
            Choice::new(start, "", then(|chat| chat.effects.push(recall)))
        });
        self.chat.offer("Search the history", choices);
    }

    fn picker_key(&mut self, key: KeyEvent) {
        let Some(picker) = &mut self.picker else {
            return;
        };
        match (key.modifiers - KeyModifiers::SHIFT, key.code) {
            (_, KeyCode::Enter | KeyCode::Tab) => {
                if let Some(picked) = self.picker.take().and_then(|it| it.menu.pick()) {
                    picked(&mut self.chat);
                }
            }
            (_, KeyCode::Esc) | (CTRL, KeyCode::Char('c' | 'd' | 'g')) => self.picker = None,
            (CTRL, KeyCode::Char('r')) => picker.menu.step(1),
            (CTRL, KeyCode::Char('u' | 'w')) => picker.menu.edit(String::clear),
            (_, KeyCode::Backspace) => picker.menu.edit(|query| _ = query.pop()),
            (NONE, KeyCode::Char(c)) => picker.menu.edit(|query| query.push(c)),
            _ => picker.menu.step(direction(key).unwrap_or(0)),
        }
    }
}
