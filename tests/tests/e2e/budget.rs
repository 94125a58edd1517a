//! A prompt that does not fit is never sent, and limits scale with the window.

use mm_proto::v1::{GetContextRequest, Outcome};
use mm_tests::{
    Dialect::{LlamaCpp, LmStudio, Ollama, OpenAi, Vllm},
    Fixture, Options, Reply, assert_contains, assert_lacks, json, status, text,
};

use crate::scenario::{
    SUMMARY, bash, full_mode, prose, read, summarise_on_request, summary_or, summary_requests,
    windowed,
};

#[track_caller]
fn assert_all_fit(fx: &Fixture) {
    let largest = fx.server.requests().iter().map(|r| r.prompt_tokens).max();
    assert!(largest.unwrap() < fx.server.options().window, "{largest:?}");
}

#[tokio::test]
async fn a_question_too_large_is_refused_with_both_numbers() {
    for dialect in [LlamaCpp, Ollama] {
        let fx = Fixture::with(windowed(dialect, 4096));
        fx.server.unload();
        fx.server.otherwise(text("Hi."));
        fx.write("AGENTS.md", "Use tabs.");
        let session = fx.session("s").await;

        let turn = session.turn(&prose(1, 10_000)).await;

        let message = turn.ended(Outcome::Refused).message.replace(',', "");
        let words = message.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<u32> = words.flat_map(str::parse).collect();
        assert!(numbers.contains(&4096), "{message}");
        assert!(numbers.iter().any(|&size| size >= 10_000), "{message}");
        assert!(fx.server.requests().is_empty());
        session.turn("Shorter").await.completed();
        assert_eq!(fx.server.last_request().roles(), ["system", "user"]);
        assert_contains!(fx.server.last_request().last_text(), "Use tabs.");
    }
}

#[tokio::test]
async fn with_compaction_off_a_full_window_is_a_clear_error() {
    let fx = Fixture::with(windowed(Ollama, 4096));
    fx.configure("compaction: {enabled: false}");
    fx.server.script([text("Noted.")]);
    let session = fx.session("s").await;
    session.turn(&prose(1, 2000)).await.completed();

    let turn = session.turn(&prose(2, 2000)).await;

    assert_contains!(turn.endings()[0].message, "compact");
    assert_eq!(fx.server.requests().len(), 1);
}

#[tokio::test]
async fn a_count_that_shows_a_cut_is_reported_with_the_servers_setting() {
    let fx = Fixture::with(windowed(Ollama, 4100));
    fx.server.set(|options| options.publishes_window = false);
    fx.server.otherwise(text("Hi."));

    let turn = fx.session("s").await.turn(&prose(1, 10_000)).await;

    let said = turn.notice_text() + &turn.endings()[0].message;
    assert_contains!(said, "OLLAMA_CONTEXT_LENGTH");
}

#[tokio::test]
async fn a_low_count_for_numbers_and_padding_is_believed() {
    let rows: [fn(usize) -> String; 3] = [
        |n| format!("0.{:09},", n * 7919),
        |n| format!("2027-01-02T10:{:02}:{:02}Z\n", n / 60, n % 60),
        |n| format!("| {n:<60} | {:-<40} |\n", ""),
    ];
    for row in rows {
        let fx = Fixture::with(windowed(LlamaCpp, 16_384));
        let table: String = (0..700).map(row).collect();
        fx.write("table", &table[..7500]);
        let session = fx.session("s").await;
        for _ in 0..4 {
            // A real tokenizer takes a run of spaces or dashes as one token.
            let answer = Reply::with(|request| {
                let padding =
                    request.body.matches("    ").count() + request.body.matches("----").count();
                text("Read.").prompt_tokens(request.prompt_tokens - padding * 7 / 8)
            });
            fx.server.script([read("table").prompt_tokens(0), answer]);

            let turn = session.turn("Read it").await;

            assert_lacks!(turn.completed().notice_text(), "has cut");
            assert!(turn.compactions().is_empty());
        }
    }
}

#[tokio::test]
async fn an_overflow_error_teaches_the_window_for_good() {
    for dialect in [LlamaCpp, OpenAi, LmStudio, Vllm] {
        let fx = Fixture::with(Options {
            publishes_window: false,
            ..windowed(dialect, 4096)
        });
        summarise_on_request(&fx);
        let session = fx.session("s").await;
        for seed in 0..5 {
            session.turn(&prose(seed, 800)).await.completed();
        }
        assert!(!session.log().await.compactions().is_empty());

        fx.restart().await;
        fx.server.expect_conversations();
        let turn = fx.session("other").await.turn("Hello").await;

        assert_eq!(turn.answer().usage.unwrap().window, Some(4096));
        let requests = fx.server.requests();
        assert_eq!(
            requests.iter().filter(|r| r.prompt_tokens >= 4096).count(),
            1
        );
    }
}

#[tokio::test]
async fn other_servers_words_teach_it_too() {
    for words in [
        "Input length (5000 tokens) exceeds the maximum allowed length (4096 tokens)",
        "Requested token count exceeds the model's maximum context length of 4096 tokens.",
    ] {
        let fx = Fixture::with(OpenAi);
        summarise_on_request(&fx);
        fx.server
            .script([status(400, json!({"message": words})).rewritten()]);
        fx.session("s").await.turn("Hello").await;
        let turn = fx.session("other").await.turn("Hello").await;
        assert_eq!(turn.answer().usage.unwrap().window, Some(4096), "{words}");
    }
}

#[tokio::test]
async fn a_learnt_window_refuses_no_question_that_the_server_would_take() {
    let fx = Fixture::with(windowed(OpenAi, 4096));
    summarise_on_request(&fx);
    let session = fx.session("s").await;
    session.turn(&prose(1, 6000)).await.ended(Outcome::Refused);
    session.turn(&prose(1, 6000)).await.ended(Outcome::Refused);

    fx.server.set(|options| options.window = 16_384);

    session.turn(&prose(1, 6000)).await.completed();
}

#[tokio::test]
async fn an_overflow_without_numbers_compacts_and_retries_once() {
    let message = "the request exceeds the available context size, try increasing it";
    let overflow = || status(400, json!({"error": {"message": message}}));
    for (retried, outcome) in [
        (text("Fits."), Outcome::Completed),
        (overflow(), Outcome::Failed),
    ] {
        let fx = Fixture::with(OpenAi);
        summarise_on_request(&fx);
        let session = fx.session("s").await;
        for seed in 0..4 {
            session.turn(&prose(seed, 800)).await.completed();
        }
        fx.server.script([overflow()]);
        fx.server.otherwise(summary_or(text(SUMMARY), retried));

        let turn = session.turn("One more").await;

        turn.ended(outcome);
        assert_eq!(turn.compactions().len(), 1);
        assert_eq!(fx.server.requests().len() - summary_requests(&fx).len(), 6);
    }
}

#[tokio::test]
async fn large_output_keeps_head_and_tail_in_any_window() {
    let mut sizes = Vec::new();
    for window in [4096, 262_144] {
        let fx = full_mode(windowed(LlamaCpp, window));
        fx.write("big", format!("HEAD\n{}\nTAIL", prose(1, 50_000)));
        fx.server.script([bash("cat big"), text("Long.")]);

        fx.session("s").await.turn("Show it").await.completed();

        let result = fx.server.last_request().last_text();
        assert_contains!(result, "HEAD");
        assert_contains!(result, "TAIL");
        assert_all_fit(&fx);
        sizes.push(result.len());
    }
    assert!(sizes[1] > 10 * sizes[0], "{sizes:?}");
}

#[tokio::test]
async fn a_file_of_a_thousand_tokens_is_not_cut_in_a_small_window() {
    let fx = Fixture::with(windowed(LlamaCpp, 16_384));
    fx.write("notes", prose(1, 1000));
    fx.server.script([read("notes"), text("Read.")]);

    fx.session("s").await.turn("Read it").await.completed();

    let result = fx.server.last_request().last_text();
    assert!(prose(1, 1000).lines().all(|line| result.contains(line)));
}

#[tokio::test]
async fn a_server_that_counts_nothing_is_never_overfilled() {
    let fx = full_mode(windowed(LlamaCpp, 8192));
    fx.write("big", prose(1, 50_000));
    let steps = std::sync::atomic::AtomicUsize::new(0);
    let work = Reply::with(move |_| {
        let reply = match steps.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            step @ ..15 => bash(&format!("echo {step}; cat big")),
            _ => text("Done."),
        };
        reply.prompt_tokens(0)
    });
    fx.server.expect_compactions();
    fx.server
        .otherwise(summary_or(text(SUMMARY).prompt_tokens(0), work));

    let turn = fx.session("s").await.turn("Go").await;

    assert_eq!(turn.completed().results().len(), 15);
    assert!(!turn.compactions().is_empty());
    assert_all_fit(&fx);
}

#[tokio::test]
async fn results_that_overfill_the_window_together_are_squeezed_in() {
    let fx = full_mode(windowed(Ollama, 4096));
    fx.write("big", prose(1, 5000));
    let many = (0..12).fold(Reply::new(), |reply, n| {
        reply.call("bash", json!({"command": format!("echo {n}; cat big")}))
    });
    summarise_on_request(&fx);
    fx.server.script([many]);

    fx.session("s").await.turn("Go").await.completed();

    assert_eq!(fx.server.last_request().texts("tool").len(), 12);
}

#[tokio::test]
async fn ten_small_steps_in_16k_need_no_compaction() {
    let fx = full_mode(windowed(LlamaCpp, 16_384));
    let steps = (0..10).map(|step| bash(&format!("echo '{}'", prose(step, 200))));
    fx.server.script(steps.chain([text("Done.")]));

    let turn = fx.session("s").await.turn("Go").await;

    assert!(turn.completed().compactions().is_empty());
    assert_lacks!(fx.server.last_request().body, "max_tokens");
}

#[tokio::test]
async fn the_size_of_the_next_prompt_is_known() {
    let fx = Fixture::with(windowed(LlamaCpp, 16_384));
    fx.server.otherwise(text(prose(1, 500)));
    let session = fx.session("s").await;
    session.turn(&prose(2, 2000)).await.completed();
    let request = GetContextRequest {
        session: session.id.clone(),
        caller: session.caller(),
    };

    let context = session
        .rpc()
        .get_context(request)
        .await
        .unwrap()
        .into_inner();

    session.turn("?").await.completed();
    let counted = fx.server.last_request().prompt_tokens as u32;
    assert!(
        context.tokens.abs_diff(counted) < 30,
        "{context:?} and {counted}"
    );
    assert_eq!(context.window, 16_384);
    let parts: u32 = context.parts.iter().map(|part| part.tokens).sum();
    assert!(parts.abs_diff(context.tokens) < 30, "{context:?}");
}
