//! A change of mode, in words.

use mm_proto::v1::ModeChanged;

use super::safe;
use crate::args::ModeArg;

pub fn changed(event: &ModeChanged) -> String {
    let (mode, client) = (
        ModeArg::from(event.mode()).name(),
        safe::line(&event.client_name),
    );
    format!("The mode is now {mode}, set by {client}.")
}
