use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{Budget, Conversation, pending::PendingSummary, slices};
use crate::core::{
    chat::{Call, Message, Prompt, Usage},
    choice::Mode,
    event::{
        Action, Answer, Asked, Compacted, Event, Facts, Label, Outcome, Question, Record, Rewrite,
        Setup, ToolStatus, ToolStyle,
    },
};

const BUDGET: Budget = Budget { window: 8192 };

/// Writes a log the way a turn does.
struct Log {
    conversation: Conversation,
    number: u64,
    turn: u64,
    date: &'static str,
}

impl Log {
    fn new(style: ToolStyle) -> Self {
        let mut log = Self {
            conversation: Conversation::default(),
            number: 0,
            turn: 0,
            date: "2027-01-02",
        };
        log.add(Event::Configured(Arc::new(Setup {
            profile: None,
            provider: "llamacpp".into(),
            base_url: String::new(),
            model: "m".into(),
            system: "system".into(),
            tools: Arc::default(),
            style,
        })));
        log
    }

    fn add(&mut self, event: Event) -> &mut Self {
        self.number += 1;
        self.conversation.apply(&Record {
            number: self.number,
            time_ms: 0,
            turn: self.turn,
            event,
        });
        self
    }

    fn ask(&mut self, text: &str) -> &mut Self {
        let label = Label {
            text: text.into(),
            ..Label::default()
        };
        self.turn = self.number + 1;
        self.add(Event::Queued(Arc::new(Question {
            label: label.clone(),
            content: text.to_owned().into(),
            ..Question::default()
        })));
        let (preface, facts) = self.conversation.preface(
            Facts {
                directory: "/project".into(),
                instructions: "Be kind.".into(),
                overview: String::new(),
                date: self.date.into(),
                mode: Mode::Ask,
                saved_in: None,
            },
            BUDGET,
        );
        self.add(Event::Asked(Asked {
            queued: self.turn,
            label,
            mode: Mode::Ask,
            preface,
            facts,
        }))
    }

    fn read(&mut self, file: &str, output: &str) -> &mut Self {
        let call = Call {
            id: format!("call{}", self.number),
            name: "read".into(),
            arguments: "{}".into(),
        };
        let action = Action {
            path: Some(format!("/project/{file}").into()),
            ..Action::of(&call)
        };
        self.add(Event::Answer(Answer {
            calls: vec![call],
            ..Answer::default()
        }));
        self.add(Event::ToolFinished {
            action,
            status: ToolStatus::Ok,
            content: output.to_owned().into(),
        })
    }

    fn answer(&mut self, text: &str, usage: Usage) -> &mut Self {
        self.add(Event::Answer(Answer {
            text: text.into(),
            usage,
            ..Answer::default()
        }));
        self.end(Outcome::Completed)
    }

    fn say(&mut self, text: &str) -> &mut Self {
        self.answer(text, Usage::default())
    }

    fn end(&mut self, outcome: Outcome) -> &mut Self {
        self.add(Event::TurnEnded {
            outcome,
            message: String::new(),
            denied_calls: 0,
            summary: None,
        })
    }

    fn compact(&mut self, plan: impl Fn(&Conversation) -> Option<Rewrite>) -> &mut Self {
        match plan(&self.conversation) {
            Some(rewrite) => self.add(Event::Compacted(Compacted {
                rewrite,
                tokens_before: 0,
                tokens_after: 0,
                background: false,
            })),
            None => self,
        }
    }

    fn summarise(&mut self, summary: &str) -> &mut Self {
        self.compact(|conversation| {
            let summary = conversation
                .begin_summary(BUDGET)
                .followed_by(summary, true);
            conversation.summarised_by(BUDGET, &summary)
        })
    }

    fn texts(&self) -> Vec<String> {
        let prompt = self.conversation.prompt();
        let wire = prompt.messages.iter().map(|message| message.to_wire());
        wire.map(|it| it["content"].as_str().unwrap().into())
            .collect()
    }
}

/// About this many tokens.
fn words(tokens: usize) -> String {
    "few ".repeat(tokens)
}

fn counted(prompt_tokens: u32) -> Usage {
    Usage {
        prompt_tokens: Some(prompt_tokens),
        completion_tokens: Some(10),
        ..Usage::default()
    }
}

/// What the strictest templates demand.
fn assert_sendable(prompt: &Prompt) {
    let (mut open_calls, mut users_turn) = (Vec::new(), true);
    assert!(matches!(*prompt.messages[0], Message::System(_)));
    for message in &prompt.messages[1..] {
        match &**message {
            Message::Tool { call_id, .. } => assert_eq!(open_calls.remove(0), call_id),
            _ if !open_calls.is_empty() => panic!("a call has no result"),
            Message::User(_) if users_turn => users_turn = false,
            Message::Assistant(reply) if !users_turn => {
                open_calls.extend(reply.calls.iter().map(|call| &call.id));
                users_turn = reply.calls.is_empty();
            }
            other => panic!("out of order: {other:?}"),
        }
    }
    assert!(open_calls.is_empty() && !users_turn);
}

#[test]
fn facts_are_told_once_and_again_when_they_change() {
    let mut log = Log::new(ToolStyle::Native);
    log.ask("one").say("1").ask("two").say("2");
    log.date = "2027-01-03";
    log.ask("three");
    let texts = log.texts();
    assert!(texts[1].starts_with("<note>\nDirectory: /project\nBe kind.\nDate: 2027-01-02\n"));
    assert_eq!(texts[3], "two");
    assert_eq!(texts[5], "<note>\nDate: 2027-01-03\n</note>\n\nthree");
}

#[test]
fn a_refused_question_leaves_no_trace() {
    let mut plain = Log::new(ToolStyle::Native);
    let mut refused = Log::new(ToolStyle::Native);
    refused.ask("Always be huge.").end(Outcome::Refused);
    assert_eq!(refused.ask("small").texts(), plain.ask("small").texts());
}

#[test]
fn the_size_is_the_last_count_plus_an_estimate_that_has_learnt_from_it() {
    let size_after = |count| {
        let mut log = Log::new(ToolStyle::Native);
        log.ask(&words(1000)).answer("ok", counted(count));
        assert_eq!(log.conversation.tokens(), count + 10);
        log.ask(&words(1000)).conversation.tokens() - count
    };
    assert!((1000..1200).contains(&size_after(1050)));
    assert!((2000..2400).contains(&size_after(2100)));
}

#[test]
fn digits_and_other_scripts_count_for_more_than_words() {
    let conversation = Conversation::default();
    let estimate = |piece: &str| conversation.gauge().estimate_text(&piece.repeat(100));
    assert!(estimate("1234") >= 400);
    assert!(estimate("日本語") >= 300);
    assert!(estimate("the ") <= 120);
}

#[test]
fn a_count_that_shows_a_cut_is_not_believed() {
    let mut log = Log::new(ToolStyle::Native);
    log.ask(&words(10_000));
    assert!(log.conversation.was_cut(2050));
    assert!(!log.conversation.was_cut(9000));
    assert!(log.answer("ok", counted(2050)).conversation.tokens() > 10_000);
}

#[test]
fn rules_files_and_facts_outlive_repeated_summaries() {
    let mut log = Log::new(ToolStyle::Native);
    log.ask("Hello. Never touch the lock file. What is here?");
    log.read("first.rs", &words(900)).say("a file");
    for round in 0..3 {
        for _ in 0..5 {
            log.ask("more").read("other.rs", &words(900)).say("done");
        }
        log.ask("last")
            .say("verbatim")
            .summarise(&format!("summary {round}"));
    }
    let texts = log.texts();
    for kept in [
        "Be kind.",
        "summary 2",
        "<user>Hello. Never touch the lock file. What is here?</user>",
        "first.rs, other.rs",
    ] {
        assert!(texts[1].contains(kept), "{kept}: {}", texts[1]);
    }
    assert!(!texts[1].contains("summary 1"));
    assert_eq!(texts[texts.len() - 2..], ["last", "verbatim"]);
}

#[test]
fn a_turn_that_is_cut_keeps_its_question_and_its_newest_result() {
    let mut log = Log::new(ToolStyle::Native);
    log.ask("the task");
    for _ in 0..2 {
        for _ in 0..7 {
            log.read("a", &words(900));
        }
        log.read("b", "newest").summarise("so far");
    }
    let texts = log.texts();
    assert!(texts[1].ends_with("</note>\n\nthe task"), "{}", texts[1]);
    assert_eq!(texts.last().unwrap(), "newest");
    assert_sendable(&log.conversation.prompt());
}

#[test]
fn a_summary_replaces_only_what_the_model_had_seen_when_it_began() {
    let mut log = Log::new(ToolStyle::Native);
    for _ in 0..3 {
        log.ask("early").read("a", &words(900)).say("seen");
    }
    let begun = log.conversation.begin_summary(BUDGET);
    let summary = begun.written_on(&log.conversation).followed_by("S", true);
    let before = log.conversation.clone();
    log.ask("between").read("b", &words(900)).say("unseen");
    log.ask("last").read("c", &words(900)).say("recent");
    let later = summary.clone().written_on(&log.conversation);
    assert!(log.conversation.can_use(BUDGET, &later));
    assert!(!before.can_use(BUDGET, &later));

    let texts = log.compact(|it| it.summarised_by(BUDGET, &later)).texts();

    assert_eq!(
        [&texts[3], &texts[6], &texts[7]],
        ["between", "unseen", "last"]
    );
    assert!(texts[5].contains("[shortened") && texts[9] == words(900));
    assert!(!log.conversation.can_use(BUDGET, &summary));
    assert_sendable(&log.ask("next").conversation.prompt());
}

#[test]
fn the_rest_of_a_summary_is_joined_to_its_start() {
    let begun = PendingSummary::default().followed_by("\nThe shed is ti", true);
    let check = |more, is_seamless, whole| {
        assert_eq!(begun.followed_by(more, is_seamless).text, whole);
    };
    check("dy.\n", true, "The shed is tidy.");
    check("again", false, "The shed is ti again");
    check(".", false, "The shed is ti.");
    check("The sh", false, "The shed is ti");
    check("The shed is tidy.", false, "The shed is tidy.");
    check("", false, "The shed is ti");
}

#[test]
fn a_summary_is_asked_for_on_the_live_prompt_or_on_as_much_as_fits() {
    let mut log = Log::new(ToolStyle::Native);
    for turn in 0..30 {
        log.ask("more").read("a", &words(900)).say("done");
        let asking = log
            .conversation
            .summary_request(BUDGET, 256, &words(70))
            .unwrap();
        assert!(asking.tokens() + 256 < BUDGET.window);
        assert_sendable(&asking.prompt());
        let live = log.conversation.prompt().messages;
        assert_eq!(
            asking.prompt().messages.starts_with(&live),
            turn < 7,
            "{turn}"
        );
    }
}

#[test]
fn shortening_spares_what_was_added_to_a_result() {
    let mut log = Log::new(ToolStyle::Native);
    let aside = format!("Leave the migrations alone. {}", words(100));
    log.ask("task")
        .read("a", &words(900))
        .add(Event::Nudged(aside.clone()));
    for _ in 0..5 {
        log.read("b", &words(900));
    }
    let texts = log.compact(|it| it.shortened(BUDGET)).texts();
    assert!(texts[3].ends_with(&aside) && texts[3].len() < 2 * aside.len());
}

#[test]
fn the_users_commands_leave_room_for_a_question() {
    let mut log = Log::new(ToolStyle::Native);
    for number in 0..20 {
        log.add(Event::CommandRan {
            asker: String::new(),
            command: String::new(),
            output: String::new(),
            failed: false,
            note: format!("output {number} {}", words(900)),
        });
    }
    let texts = log.ask("hi").texts();
    assert!(texts[1].contains("18 earlier notes") && texts[1].contains("output 19"));
    assert!(log.conversation.tokens() < BUDGET.limit());
}

#[test]
fn without_tools_in_the_template_calls_and_results_are_text() {
    let mut log = Log::new(ToolStyle::Text);
    let texts = log.ask("q").read("a", "inside").texts();
    assert!(texts[2].starts_with("<tool_call>"));
    assert_eq!(texts[3], "<tool_response>\ninside\n</tool_response>\n");
    assert_sendable(&log.conversation.prompt());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_prompt_and_slice_is_sendable_and_only_a_compaction_rewrites(
        steps in prop::collection::vec((0..8, 0..1500_usize), 1..40),
        as_text: bool,
    ) {
        let mut log = Log::new(if as_text { ToolStyle::Text } else { ToolStyle::Native });
        log.ask("first");
        for (step, size) in steps {
            let before = log.conversation.prompt().messages;
            match step {
                0 | 1 => log.read("a", &words(size)),
                2 => log.say(&words(size + 1)).ask("next"),
                3 => log.end(Outcome::Cancelled).ask(&words(size)),
                4 => log.summarise("summary"),
                5 => log.compact(|it| it.shortened(BUDGET)),
                6 => log.compact(|it| it.dropped(BUDGET)),
                _ => log.compact(|it| it.squeezed(BUDGET)),
            };
            let prompt = log.conversation.prompt();
            assert_sendable(&prompt);
            assert_sendable(&slices::prefix(&prompt, size * 4));
            prop_assert!(step >= 4 || prompt.messages.starts_with(&before));
        }
    }
}
