//! Removing a long session takes many steps, which neither a crash nor other sessions may spoil.

use std::fs;

use mm_proto::v1::SearchSessionsRequest;
use mm_tests::{Dialect::LlamaCpp, Fixture};

use crate::{
    faults::{database, with_history},
    scenario::windowed,
};

fn assert_no_quince(fx: &Fixture) {
    for file in [database(fx), database(fx).with_extension("db-wal")] {
        let bytes = fs::read(&file).unwrap();
        assert!(!bytes.windows(6).any(|word| word == b"quince"), "{file:?}");
    }
}

#[tokio::test]
async fn the_next_start_finishes_a_removal_that_a_crash_cut_short() {
    let fx = Fixture::new();
    let (kept, _) = with_history(&fx, "kept").await;
    let doomed = fx.session("doomed").await;
    // The two sessions' events share pages.
    for _ in 0..40 {
        doomed.turn("A quince").await.completed();
        kept.turn("A medlar").await.completed();
    }
    let log = kept.log().await;
    fx.terminate().await;
    let first_commit = "PRAGMA foreign_keys = OFF; PRAGMA secure_delete = ON;
        INSERT INTO memos SELECT 'removed', key, 'null' FROM sessions WHERE name = 'doomed';
        DELETE FROM sessions WHERE name = 'doomed'";
    let db = rusqlite::Connection::open(database(&fx)).unwrap();
    db.execute_batch(first_commit).unwrap();
    drop(db);

    fx.start().await;

    assert_no_quince(&fx);
    assert_eq!(kept.log().await, log);
}

#[tokio::test]
async fn a_removal_beside_turns_and_searches_leaves_no_text() {
    let fx = Fixture::with(windowed(LlamaCpp, 1 << 20));
    let (kept, _) = with_history(&fx, "kept").await;
    let doomed = fx.session("doomed").await;
    for _ in 0..40 {
        doomed.turn(&"quince ".repeat(700)).await.completed();
    }
    let busy = async {
        for _ in 0..5 {
            kept.turn(&"medlar ".repeat(700)).await.completed();
            let search = SearchSessionsRequest {
                text: "absent".into(),
            };
            kept.rpc().search_sessions(search).await.unwrap();
        }
    };

    tokio::join!(doomed.delete(), busy);

    assert_no_quince(&fx);
    assert_eq!(kept.log().await.asked().len(), 6);
}
