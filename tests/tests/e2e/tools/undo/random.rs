//! Seeded mixes of calls, the user's edits, other sessions, undo, redo, forks and crashes.
//!
//! Every text is unique. One that the user wrote must stay in place until the user or a call
//! replaces it, and after a call it must be within reach of the session that made the call.

use std::{collections::BTreeMap, fs};

use mm_tests::{Fixture, Gate, Session, call, eventually, json, text};

use super::redo;
use crate::{
    chaos::setting,
    scenario::{bash, full_mode, random},
};

const FILES: [&str; 5] = ["a", "b", "dir/c", "ignored.ini", "data/d"];
const STEPS: usize = 25;

type Files = BTreeMap<&'static str, String>;

struct World {
    fx: Fixture,
    sessions: Vec<Session>,
    dice: u64,
    texts: u32,
    /// The user's texts that a call has touched, with the session and the turn.
    touched: Vec<(String, usize, u64)>,
}

#[tokio::test]
async fn nothing_that_the_user_wrote_is_lost_and_redo_reverses_undo() {
    let seed = setting("MM_TEST_SEED", 1);
    for round in 0..setting("MM_TEST_ROUNDS", 8) {
        println!("round {round} of seed {seed}");
        let fx = full_mode(mm_tests::Dialect::OpenAi);
        fx.server.expect_conversations();
        fx.write(".gitignore", "*.ini\ndata/\n");
        let sessions = vec![fx.session("one").await, fx.session("two").await];
        let mut world = World {
            fx,
            sessions,
            dice: seed << 32 | round,
            texts: 0,
            touched: Vec::new(),
        };
        for _ in 0..STEPS {
            world.step().await;
        }
        world.check_touched_texts().await;
    }
}

impl World {
    async fn step(&mut self) {
        let index = self.roll(self.sessions.len());
        let session = self.sessions[index].clone();
        let before = self.files();
        match self.roll(12) {
            0 | 1 => self.user_edits(),
            2..=5 => self.turn(index).await,
            6 => self.crash_in_command(index).await,
            7 | 8 => {
                _ = session.undo().await;
                self.check_users_texts_stay(&before);
            }
            9 => {
                if session.undo().await.is_ok() {
                    if self.roll(3) == 0 {
                        self.crash().await;
                    }
                    redo(&session).await.unwrap();
                }
                assert_eq!(self.files(), before);
            }
            10 => {
                _ = redo(&session).await;
                self.check_users_texts_stay(&before);
            }
            _ => self.sessions.push(session.fork("", 0).await.unwrap()),
        }
    }

    /// Two calls on different files, while the user edits before each.
    async fn turn(&mut self, index: usize) {
        let first = self.roll(FILES.len());
        let files = [
            first,
            (first + 1 + self.roll(FILES.len() - 1)) % FILES.len(),
        ]
        .map(|it| FILES[it]);
        let gates = [Gate::new(), Gate::new()];
        for (file, gate) in files.iter().zip(&gates) {
            let new = self.text("model");
            let reply = match self.roll(4) {
                0 => bash(&format!("rm -f {file}")),
                1 => call(
                    "write",
                    json!({"path": file, "content": new, "append": true}),
                ),
                2 => call("edit", json!({"path": file, "old": "user", "new": new})),
                _ => bash(&format!("mkdir -p dir data; echo {new} > {file}")),
            };
            self.fx.server.script([reply.hold(gate)]);
        }
        self.fx.server.script([text("Done.")]);
        let turn = self.sessions[index].ask("Go").await;
        let mut at_risk = Vec::new();
        for (file, gate) in files.iter().zip(&gates) {
            gate.reached().await;
            self.note_touched(&mut at_risk, index, turn);
            self.user_edits();
            at_risk.extend(self.files().remove_entry(file));
            gate.release();
        }
        self.sessions[index].finish(turn).await.completed();
        self.note_touched(&mut at_risk, index, turn);
    }

    async fn crash_in_command(&mut self, index: usize) {
        let file = FILES[self.roll(FILES.len())];
        let mut at_risk = Vec::from_iter(self.files().remove_entry(file));
        let marker = format!("../{}", self.text("marker"));
        self.fx.server.script([bash(&format!(
            "rm -f {file}; touch {marker}; exec sleep 600"
        ))]);
        let turn = self.sessions[index].ask("Go").await;
        eventually("the command", async || self.fx.exists(&marker)).await;
        self.crash().await;
        self.note_touched(&mut at_risk, index, turn);
    }

    async fn crash(&self) {
        self.fx.kill().await;
        self.fx.start().await;
    }

    fn user_edits(&mut self) {
        let (file, text) = (FILES[self.roll(FILES.len())], self.text("user"));
        self.fx.write(file, text + "\n");
    }

    fn note_touched(&mut self, at_risk: &mut Vec<(&str, String)>, index: usize, turn: u64) {
        let now = self.files();
        let changed = at_risk
            .drain(..)
            .filter(|(file, text)| now.get(file) != Some(text));
        let users = changed.filter(|(_, text)| is_the_users(text));
        self.touched
            .extend(users.map(|(_, text)| (text, index, turn)));
    }

    /// Undo and redo may replace only what a call made, or made and took back.
    fn check_users_texts_stay(&self, before: &Files) {
        let now = self.files();
        for (file, text) in before.iter().filter(|(_, text)| is_the_users(text)) {
            let was_touched = self.touched.iter().any(|(touched, ..)| touched == text);
            assert!(
                now.get(file) == Some(text) || was_touched,
                "{file} lost {text}"
            );
        }
    }

    async fn check_touched_texts(&self) {
        let now = self.files();
        for (text, index, turn) in &self.touched {
            let diff = self
                .fx
                .mm([
                    "diff",
                    &self.sessions[*index].id,
                    "--turn",
                    &turn.to_string(),
                ])
                .await;
            let is_in_place = now.values().any(|it| it == text);
            assert!(
                is_in_place || diff.success().stdout.contains(text),
                "{text} is not in turn {turn}"
            );
        }
    }

    fn files(&self) -> Files {
        let read = |file| Some((file, fs::read_to_string(self.fx.project.join(file)).ok()?));
        FILES.into_iter().filter_map(read).collect()
    }

    fn text(&mut self, author: &str) -> String {
        self.texts += 1;
        format!("{author}-{}.", self.texts)
    }

    fn roll(&mut self, sides: usize) -> usize {
        random(&mut self.dice) as usize % sides
    }
}

fn is_the_users(text: &str) -> bool {
    text.starts_with("user") && !text.contains("model")
}
