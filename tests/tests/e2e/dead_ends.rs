//! What one turn must not leave behind for the next, and ends that must not pass for success.

use mm_proto::v1::{Attachment, Outcome, attachment::Content};
use mm_tests::{
    Dialect::{LlamaCpp, OpenAi},
    Fixture, Session, Transcript, assert_contains, assert_lacks, status, text,
};

use crate::scenario::windowed;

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
        fx.server.allow_any_prefix();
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
        session.turn("Tell").await.completed().notice_text(),
        "cut off"
    );
    assert_contains!(
        session.turn("More").await.ended(Outcome::Limit).message,
        "window"
    );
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
