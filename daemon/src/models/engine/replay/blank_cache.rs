//! Makes a saved slot of any depth without reading a token.
//!
//! What attention costs depends on how many tokens the cache holds, not on their values. So the file
//! of a short prompt, given more rows of zeros, times like a deep one that takes minutes to read.
//! The rows are holes in the file and take no disk. What a model writes from it is meaningless.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use super::script::Token;

/// How many tokens the slot held from which `seed` was saved.
pub const SEED_TOKENS: usize = 8;
const SEED: u32 = SEED_TOKENS as u32;

/// Writes a slot that holds `tokens`, in the layout of `seed`. It fails with `InvalidData` unless
/// that is one cache of attention, a recurrent state, or the first and then the second.
pub fn write(seed: &[u8], tokens: &[Token], path: &Path) -> io::Result<()> {
    let mut copy = Stretch {
        seed,
        out: BufWriter::new(File::create(path)?),
        depth: tokens.len() as u32,
    };
    // The magic number and the version.
    copy.keep(8)?;
    // Later builds wrap the tokens, and still take a plain list.
    let listed = copy.peek(0)?;
    copy.take(4 + 4 * listed as usize)?;
    copy.put(&[copy.depth])?;
    copy.put(tokens)?;
    if copy.begins_with(&[1, SEED, 0, 1]) {
        copy.attention()?;
    }
    if copy.begins_with(&[1, SEED - 1, 0]) {
        copy.take(8)?;
        copy.put(&[1, copy.depth.saturating_sub(1)])?;
        copy.keep(copy.seed.len())?;
    }
    if !copy.seed.is_empty() {
        return Err(unknown());
    }
    let length = copy.out.stream_position()?;
    copy.out.get_ref().set_len(length)
}

struct Stretch<'a> {
    /// What is left of it.
    seed: &'a [u8],
    out: BufWriter<File>,
    depth: u32,
}

impl<'a> Stretch<'a> {
    fn attention(&mut self) -> io::Result<()> {
        self.take(8)?;
        self.put(&[1, self.depth])?;
        // A cell is its position and a list of one sequence, around two more positions if the
        // model's rotary embedding has several axes.
        let has_axes = !self.begins_with(&[0, 1, 0, 1, 1]);
        self.take(SEED_TOKENS * if has_axes { 20 } else { 12 })?;
        for at in 0..self.depth {
            match has_axes {
                true => self.put(&[at, 1, at, at, 0])?,
                false => self.put(&[at, 1, 0])?,
            }
        }
        let (transposed, layers) = (self.peek(0)? == 1, self.peek(1)?);
        self.keep(8)?;
        (0..layers).try_for_each(|_| self.layer(false))?;
        // Latent attention keeps no values.
        if !self.seed.is_empty() {
            (0..layers).try_for_each(|_| self.layer(transposed))?;
        }
        Ok(())
    }

    /// A type, then the bytes of a row, or the bytes of a number and how many make a row.
    fn layer(&mut self, transposed: bool) -> io::Result<()> {
        let numbers = if transposed { self.peek(2)? } else { 1 };
        let row = self.peek(1)?.checked_mul(numbers).ok_or_else(unknown)?;
        self.keep(12)?;
        self.take(row as usize * SEED_TOKENS)?;
        let hole = i64::from(row) * i64::from(self.depth);
        self.out.seek(SeekFrom::Current(hole)).map(drop)
    }

    fn peek(&self, index: usize) -> io::Result<u32> {
        let word = self.seed.as_chunks().0.get(index).ok_or_else(unknown)?;
        Ok(u32::from_ne_bytes(*word))
    }

    fn begins_with(&self, words: &[u32]) -> bool {
        let mut words = words.iter().enumerate();
        words.all(|(index, &word)| self.peek(index).is_ok_and(|it| it == word))
    }

    fn take(&mut self, bytes: usize) -> io::Result<&'a [u8]> {
        self.seed.split_off(..bytes).ok_or_else(unknown)
    }

    fn keep(&mut self, bytes: usize) -> io::Result<()> {
        let bytes = self.take(bytes)?;
        self.out.write_all(bytes)
    }

    fn put(&mut self, words: &[u32]) -> io::Result<()> {
        let mut words = words.iter();
        words.try_for_each(|word| self.out.write_all(&word.to_ne_bytes()))
    }
}

fn unknown() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "the layout of this model's saved slots is unknown",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A hybrid's slot: one layer with several axes and transposed values, and a state.
    fn hybrid(depth: u32, filling: u32) -> Vec<u8> {
        let mut words = vec![0x6767_7371, 2, depth];
        words.extend((0..depth).chain([1, depth]));
        words.extend((0..depth).flat_map(|at| [at, 1, at, at, 0]));
        let rows = vec![filling; depth as usize];
        words.extend([1, 1, 1, 4, 0].iter().chain(&rows));
        words.extend([1, 2, 2].iter().chain(&rows));
        words.extend([1, depth - 1, 0, 0, 1, 77]);
        words.into_iter().flat_map(u32::to_ne_bytes).collect()
    }

    #[test]
    fn attention_grows_and_a_recurrent_state_moves_to_its_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (seed, tokens) = (hybrid(SEED, 9), Vec::from_iter(0..50));
        write(&seed, &tokens, file.path()).unwrap();
        assert_eq!(std::fs::read(file.path()).unwrap(), hybrid(50, 0));
        let cut = write(&seed[..300], &tokens, file.path());
        assert_eq!(cut.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
