//! A timer that may be unset, for `select!`.

use std::future::pending;

use tokio::time::{Instant, sleep_until};

pub async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}
