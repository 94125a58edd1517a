//! What a failed call means.

use tonic::{Code, Status};

/// Words an error or a failed call for people. The text may hold anything: filter it.
pub fn explain(error: impl Into<anyhow::Error>) -> String {
    let error = error.into();
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(status) = cause.downcast_ref::<Status>() {
            parts.push(explain_status(status).to_owned());
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

fn explain_status(status: &Status) -> &str {
    if is_disconnection(status) {
        "lost the connection to mmd; `mm daemon logs` may say why"
    } else if status.code() == Code::Unimplemented {
        "the running mmd is too old for this; run `mm daemon stop` and try again"
    } else if status.message().is_empty() {
        status.code().description()
    } else {
        status.message()
    }
}

/// True if the transport failed. A status that the daemon sent has no cause attached.
pub fn is_disconnection(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
}
