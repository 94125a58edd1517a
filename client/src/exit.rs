//! Exit codes, and how an error becomes one.

use std::io;

use tonic::{Code, Status};

use crate::{daemon::explain, output::note};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    /// A call was denied or a limit was reached.
    Incomplete = 3,
    Interrupted = 130,
}

/// A mistake in the command line that the argument parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

impl Exit {
    pub fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Success }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        let code = error.downcast_ref().map(Status::code);
        if error.is::<UsageError>() || code == Some(Code::InvalidArgument) {
            Self::Usage
        } else {
            Self::Failed
        }
    }
}

/// Tells the user about an error, unless it only says that the reader of our output has left.
pub fn report(error: anyhow::Error) -> Exit {
    if is_closed_pipe(&error) {
        return Exit::Success;
    }
    let exit = Exit::of(&error);
    note(&explain(error));
    exit
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}
