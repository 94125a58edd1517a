//! `mm engine tune`: measures which flags make a model fastest on this build and machine.

mod choose;
mod drafting;
mod drafts;
mod flags;
mod rig;
mod samples;
mod search;
mod simulate;
mod texts;
mod tune;
mod workload;

pub use self::{
    flags::worth_trying,
    rig::Progress as TuneProgress,
    texts::recent_runs,
    tune::{Order, forget, tune},
};
