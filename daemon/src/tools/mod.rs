//! The tools that a model can call, and what decides whether a call needs approval.
//!
//! A call is first prepared, which checks it and changes nothing, and then run.

mod action;
mod builtin;
mod capture;
mod context;
mod digest;
mod jobs;
mod listening;
mod mcp;
mod permissions;
mod process;
pub mod sandbox;
mod seen;
mod text;
mod toolbox;

use self::{
    action::OnOutput,
    capture::Capture,
    context::{CallContext, Target},
    permissions::{
        looking, policy,
        rule::{Access, Matching},
    },
};
pub use self::{
    action::{Action, Output},
    builtin::{TASK, other_names, parse_rule},
    context::{Request, Scope},
    jobs::Job,
    mcp::{Health, mcp_prefix, mcp_server_of},
    permissions::{policy::Approval, rule::Rule},
    process::{Group, set_umask},
    toolbox::{Toolbox, Tools},
};
