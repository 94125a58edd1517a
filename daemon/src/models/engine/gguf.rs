//! Reads the keys at the start of a GGUF file, in bounded time and memory whatever the file holds.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufReader, ErrorKind, Read},
    path::Path,
};

/// The largest vocabularies take about 16 MiB.
const MAX_HEADER: u64 = 128 << 20;
const MAX_KEYS: u64 = 4096;
/// Longer texts and lists are vocabularies and templates, which are skipped.
const MAX_KEPT: u64 = 1024;
const MAX_DIMENSIONS: u64 = 4;

const STRING: u64 = 8;
const ARRAY: u64 = 9;

#[derive(Debug)]
pub enum Value {
    /// A whole number or a truth value.
    Number(u64),
    /// Usually one for each layer.
    Numbers(Vec<u64>),
    Text(String),
    Skipped,
}

/// Its errors complete the sentence "The file cannot be used:".
pub fn read_keys(path: &Path) -> io::Result<HashMap<String, Value>> {
    let metadata = fs::metadata(path)?;
    // Opening a pipe would hang.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut reader = Reader {
        file: BufReader::with_capacity(64 << 10, File::open(path)?),
        position: 0,
        length: metadata.len(),
    };
    match reader.bytes(4) {
        Ok(magic) if magic == b"GGUF" => reader.header(),
        _ => Err(io::Error::other("it is not a GGUF file")),
    }
}

struct Reader {
    file: BufReader<File>,
    position: u64,
    length: u64,
}

impl Reader {
    fn header(&mut self) -> io::Result<HashMap<String, Value>> {
        if !matches!(self.number(4)?, 2 | 3) {
            return Err(io::Error::other("its version of GGUF is unknown"));
        }
        let (tensors, count) = (self.number(8)?, self.number(8)?);
        if count > MAX_KEYS {
            return Err(damaged());
        }
        let mut keys = HashMap::new();
        for _ in 0..count {
            let Value::Text(key) = self.value(STRING)? else {
                return Err(damaged());
            };
            let kind = self.number(4)?;
            keys.insert(key, self.value(kind)?);
        }
        let mut data = 0;
        for _ in 0..tensors {
            data = data.max(self.tensor_end()?);
        }
        if self.position.saturating_add(data) > self.length {
            return Err(cut_short());
        }
        Ok(keys)
    }

    /// Where a tensor ends in the data at the least: no format takes under a bit for a weight.
    fn tensor_end(&mut self) -> io::Result<u64> {
        self.value(STRING)?;
        let dimensions = self.number(4)?;
        if dimensions > MAX_DIMENSIONS {
            return Err(damaged());
        }
        let mut weights = 1_u64;
        for _ in 0..dimensions {
            weights = weights.saturating_mul(self.number(8)?);
        }
        let _format = self.number(4)?;
        Ok(self.number(8)?.saturating_add(weights / 8))
    }

    fn value(&mut self, kind: u64) -> io::Result<Value> {
        match kind {
            STRING => match self.number(8)? {
                length @ 0..=MAX_KEPT => {
                    let text = self.bytes(length)?;
                    Ok(Value::Text(String::from_utf8_lossy(&text).into()))
                }
                length => self.skip(length),
            },
            ARRAY => self.array(),
            _ => self.number(width(kind)?).map(Value::Number),
        }
    }

    fn array(&mut self) -> io::Result<Value> {
        let (kind, count) = (self.number(4)?, self.number(8)?);
        if kind == STRING {
            for _ in 0..count {
                let length = self.number(8)?;
                self.skip(length)?;
            }
            return Ok(Value::Skipped);
        }
        let width = width(kind)?;
        if count > MAX_KEPT {
            return self.skip(count.saturating_mul(width));
        }
        let numbers = (0..count).map(|_| self.number(width));
        numbers.collect::<io::Result<_>>().map(Value::Numbers)
    }

    fn number(&mut self, width: u64) -> io::Result<u64> {
        self.advance(width)?;
        let mut bytes = [0; 8];
        self.file.read_exact(&mut bytes[..width as usize])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn bytes(&mut self, count: u64) -> io::Result<Vec<u8>> {
        self.advance(count)?;
        let mut bytes = vec![0; count as usize];
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn skip(&mut self, count: u64) -> io::Result<Value> {
        self.advance(count)?;
        self.file.seek_relative(count.cast_signed())?;
        Ok(Value::Skipped)
    }

    fn advance(&mut self, count: u64) -> io::Result<()> {
        self.position = self.position.saturating_add(count);
        match self.position {
            position if position > MAX_HEADER => Err(damaged()),
            position if position > self.length => Err(cut_short()),
            _ => Ok(()),
        }
    }
}

/// The bytes that a number of this type takes.
fn width(kind: u64) -> io::Result<u64> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(damaged()),
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its header is damaged")
}

fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "it is cut short")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text(text: &str) -> Vec<u8> {
        [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
    }

    /// Two keys, and one tensor of 64 weights.
    fn sample() -> Vec<u8> {
        let (short, long) = (|n: u32| n.to_le_bytes(), |n: u64| n.to_le_bytes());
        let start = [&b"GGUF"[..], &short(3), &long(1), &long(2)].concat();
        let name = [&text("name")[..], &short(8), &text("tiny")].concat();
        let heads = [&text("heads")[..], &short(9), &short(0), &long(2), &[0, 4]].concat();
        let tensor = [&text("w")[..], &short(1), &long(64), &short(0), &long(0)].concat();
        [start, name, heads, tensor, vec![0; 8]].concat()
    }

    fn read(bytes: &[u8]) -> io::Result<HashMap<String, Value>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        read_keys(file.path())
    }

    #[test]
    fn a_whole_file_is_read_and_no_part_of_one() {
        let sample = sample();
        let keys = read(&sample).unwrap();
        assert!(matches!(&keys["name"], Value::Text(name) if name == "tiny"));
        assert!(matches!(&keys["heads"], Value::Numbers(heads) if heads == &[0, 4]));
        for length in 4..sample.len() {
            let error = read(&sample[..length]).unwrap_err();
            assert_eq!(error.to_string(), "it is cut short");
        }
    }

    proptest! {
        #[test]
        fn damage_is_an_error_or_harmless(at in 4..sample().len(), byte: u8) {
            let mut bytes = sample();
            bytes[at] = byte;
            prop_assert!(read(&bytes).ok().is_none_or(|keys| keys.len() <= 3));
        }
    }
}
