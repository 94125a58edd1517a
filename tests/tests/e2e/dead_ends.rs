//! What one turn must not leave behind for the next, and ends that must not pass for success.

use mm_proto::v1::{Attachment, Outcome, attachment::Content};
use mm_tests::{
    Dialect::{LlamaCpp, OpenAi},
    Fixture, Gate, Reply, Session, Transcript, assert_contains, assert_lacks, json, status, text,
};

use crate::scenario::{SUMMARY, prose, read, summary_or, windowed};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0...";
const WEBP: &[u8] = b"RIFF\0\0\0\0WEBPVP8 ";

async fn show_image(session: &Session) -> Transcript {
    let mut question = session.question("What is this?");
    question.attachments.push(Attachment {
        optional: false,
        name: "shot.png".into(),
        content: Some(Content::Image(b"\x89PNG\r\n\x1a\n....".to_vec())),
    });
    session.finish(session.send(question).await).await
}

#[tokio::test]
async fn an_image_that_the_server_cannot_take_leaves_the_session_usable() {
    for (dialect, replies, words) in [
        (LlamaCpp, vec![], "cannot see images"),
        (OpenAi, vec![status(400, "No images")], "No images"),
    ] {
        let fx = Fixture::with(dialect);
        fx.server.set(|options| options.vision = false);
        fx.server.expect_new_prefix();
        fx.server.script(replies.into_iter().chain([text("Hi.")]));
        let session = fx.session("s").await;

        assert_contains!(
            show_image(&session).await.ended(Outcome::Refused).message,
            words
        );

        session.turn("Hello").await.completed();
        assert_lacks!(fx.server.last_request().body, "image_url");
    }
}

#[tokio::test]
async fn earlier_images_are_left_out_for_a_model_that_cannot_see() {
    let fx = Fixture::with(LlamaCpp);
    fx.server.set(|options| options.vision = true);
    fx.server.otherwise(text("A cat."));
    let session = fx.session("s").await;
    show_image(&session).await.completed();
    assert_contains!(fx.server.last_request().body, "image_url");

    fx.server.set(|options| options.vision = false);
    fx.server.expect_new_prefix();
    fx.restart().await;
    session.turn("And now?").await.completed();

    assert_lacks!(fx.server.last_request().body, "image_url");
}

#[tokio::test]
async fn an_answer_that_the_window_cuts_off_is_no_success() {
    let fx = Fixture::with(windowed(LlamaCpp, 4096));
    let cut = || text("It was a dark and").finish("length");
    fx.server.script([cut(), cut().prompt_tokens(4095)]);
    let session = fx.session("s").await;

    assert_contains!(
        session.turn("Tell").await.ended(Outcome::Limit).message,
        "token limit"
    );
    assert_contains!(
        session.turn("More").await.ended(Outcome::Limit).message,
        "window"
    );
}

#[tokio::test]
async fn a_cut_or_filtered_answer_exits_3_with_the_reason() {
    for (finish, reason) in [
        ("length", "token limit"),
        ("content_filter", "content filter"),
    ] {
        let fx = Fixture::new();
        fx.server.script([text("It was a dark and").finish(finish)]);
        assert_contains!(fx.mm(["ask", "Tell"]).await.exits(3).stderr, reason);
    }
}

/// A model that sees, in a project with one image that its server takes and one that it refuses.
/// Each attempt with another choice of images is a new prefix.
fn with_images(attempts: usize) -> Fixture {
    let fx = Fixture::new();
    fx.server.set(|options| options.vision = true);
    (0..attempts).for_each(|_| fx.server.expect_new_prefix());
    fx.write("good.png", PNG);
    fx.write("bad.webp", WEBP);
    fx
}

fn refusing_webp(code: u16) -> Reply {
    Reply::with(
        move |request| match request.body.contains("data:image/webp") {
            true => status(code, "Failed to load image"),
            false => summary_or(text(SUMMARY), text("Fine.")),
        },
    )
}

#[tokio::test]
async fn only_the_image_that_the_server_refuses_is_left_out() {
    for code in [400, 500] {
        let fx = with_images(2);
        fx.server
            .script([read("bad.webp").call("read", json!({"path": "good.png"}))]);
        fx.server.otherwise(refusing_webp(code));
        let session = fx.session("s").await;

        let turn = session.turn("Look").await;

        assert_contains!(turn.completed().notice_text(), "an image is left out");
        let (request, count) = (fx.server.last_request(), fx.server.requests().len());
        assert_contains!(request.texts("tool")[0], "the server refused it");
        assert_contains!(request.body, "data:image/png");
        fx.restart().await;
        session.turn("More").await.completed();
        assert!(fx.server.requests()[count].extends(&request));
    }
}

#[tokio::test]
async fn a_refused_image_in_steering_leaves_the_words() {
    let fx = with_images(1);
    let gate = Gate::new();
    fx.server.script([read(".").hold(&gate)]);
    fx.server.otherwise(refusing_webp(400));
    let session = fx.session("s").await;
    let turn = session.ask("Look").await;
    gate.reached().await;
    let mut steering = session.question("Like this one");
    steering.steer = true;
    steering.attachments.push(Attachment {
        name: "bad.webp".into(),
        ..Attachment::default()
    });
    session.send(steering).await;
    gate.release();

    session.finish(turn).await.completed();

    assert_contains!(fx.server.last_request().last_text(), "Like this one");
}

#[tokio::test]
async fn a_server_that_fails_everything_costs_no_image_and_a_summary_recovers() {
    let fx = with_images(5);
    fx.server.expect_compactions();
    fx.server
        .script([text(prose(1, 3000)), read("good.png"), read("bad.webp")]);
    fx.server.otherwise(status(400, "Bad"));
    let session = fx.session("s").await;
    session.turn("Tell").await.completed();
    for question in ["Look", "Again"] {
        assert_eq!(
            session.turn(question).await.ended(Outcome::Failed).message,
            "Bad"
        );
    }
    assert!(session.compact("").await.is_err());
    let count = fx.server.requests().len();
    fx.server.otherwise(refusing_webp(400));

    session.compact("").await.unwrap();

    assert_contains!(fx.server.requests()[count].body, "data:image/webp");
    assert_contains!(fx.server.last_request().body, "data:image/png");
    session.turn("More").await.completed();
}

#[tokio::test]
async fn a_new_default_profile_leaves_older_sessions_alone() {
    let fx = Fixture::new();
    fx.server.otherwise(text("Hi."));
    let session = fx.session("s").await;
    session.turn("Hello").await.completed();

    fx.configure("{profile: hot, profiles: {hot: {sampling: {temperature: 2}}}}");
    session.turn("Again").await.completed();

    assert!(fx.server.last_request().json.get("temperature").is_none());
}
