//! Which calls need a person's approval, and the rules that spare them.

pub mod looking;
pub mod policy;
pub mod private;
pub mod rule;
mod syntax;
