//! Whether the model reasons before it answers, and how hard.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Think {
    Off,
    On,
    At(Effort),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    Low,
    Medium,
    High,
}

impl Effort {
    pub const ALL: [Self; 3] = [Self::Low, Self::Medium, Self::High];

    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

impl Think {
    /// `None` leaves it to the settings. Off beats a level.
    pub fn of(on: Option<bool>, effort: Option<Effort>) -> Option<Self> {
        match (on, effort) {
            (Some(false), _) => Some(Self::Off),
            (_, Some(effort)) => Some(Self::At(effort)),
            (on, None) => on.map(|_| Self::On),
        }
    }
}
