//! Why a client's request was not carried out. `api` maps each kind to a status code.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong, or past a limit.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Exists(String),
    /// A setting or the session's state forbids it.
    #[error("{0}")]
    Blocked(String),
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Storage(String),
}

impl Error {
    /// For the log, which must not repeat what a server or a user wrote.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::NotFound(_) => "not found",
            Self::Exists(_) => "exists",
            Self::Blocked(_) => "blocked",
            Self::Full(_) => "full",
            Self::Unavailable(_) => "unavailable",
            Self::Storage(_) => "storage",
        }
    }

    pub fn stopping() -> Self {
        Self::Unavailable("the daemon is stopping".into())
    }

    pub fn displaced() -> Self {
        Self::Unavailable("the server has other work".into())
    }

    pub fn no_session(name: &str) -> Self {
        Self::NotFound(format!("no session is named {name:?}: see `mm sessions`"))
    }
}
