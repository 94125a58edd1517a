//! Replays an agent's run on a llama-server: the model does the real work of writing text that is
//! already known. `mm-bench writing` compiles this folder too, so it uses nothing else of the daemon.

pub mod blank_cache;
pub mod forced;
pub mod script;
