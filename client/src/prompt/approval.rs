//! An approval that waits.

use mm_proto::v1::{ApprovalAsked, Decision};

pub struct Approval {
    /// The number of its event.
    pub number: u64,
    pub turn: u64,
    pub asked: ApprovalAsked,
}

impl Approval {
    pub fn decisions(&self) -> &'static [Decision] {
        if self.asked.rules.is_empty() {
            &[Decision::Once, Decision::Deny]
        } else {
            &[Decision::Once, Decision::Always, Decision::Deny]
        }
    }

    pub fn read<'a>(&self, line: &'a str) -> Option<(Decision, &'a str)> {
        crate::approval::answer(&self.asked, line)
    }
}
