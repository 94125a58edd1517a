//! What must hold for any input to the parsers of `mm` and `mmd`. Each `check` panics if it does not.
//!
//! `tests/fuzz/run` feeds them with `cargo fuzz`. `cargo test` replays the files in `seeds`, so an
//! input that once failed becomes a test by being put there.

pub mod calls;
pub mod gateway;
pub mod repair;
pub mod sse;
pub mod terminal;

/// Cuts a text as a network might: into runs of one to seven characters, chosen by the text itself.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let wanted = (usize::from(*text.as_bytes().first()?) + text.len()) % 7 + 1;
        let (piece, rest) = text.split_at(text.ceil_char_boundary(wanted));
        text = rest;
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    fn replay(target: &str, check: fn(&[u8])) {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
        let seeds: Vec<_> = fs::read_dir(seeds.join(target)).unwrap().collect();
        assert!(!seeds.is_empty());
        for seed in seeds {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            check(&fs::read(path).unwrap());
        }
    }

    #[test]
    fn every_seed_passes() {
        replay("calls", super::calls::check);
        replay("gateway", super::gateway::check);
        replay("repair", super::repair::check);
        replay("sse", super::sse::check);
        replay("terminal", super::terminal::check);
    }
}
