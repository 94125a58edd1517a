//! Keeps the prompt inside the window.

mod room;
mod summary;

pub use self::summary::compact;
pub(super) use self::{
    room::{NoRoom, cheaper_shortening, make_room},
    summary::{Purpose, adopt, finish_summary},
};
