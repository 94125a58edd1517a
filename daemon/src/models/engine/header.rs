//! What a GGUF file's keys say about the model in it.

use std::{collections::HashMap, io, path::Path};

use super::gguf::{self, Value};

const MAX_LAYERS: u64 = 1024;
/// llama.cpp keeps keys and values as f16 unless told otherwise, and recurrent state as f32.
const CACHE_WIDTH: u64 = 2;
const STATE_WIDTH: u64 = 4;
/// A sliding window's cache also holds one batch.
const BATCH: u64 = 512;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub architecture: String,
    pub trained_window: u32,
    /// What each token of the window takes. Zero for a purely recurrent model.
    pub cache_bytes_per_token: u64,
    /// What each slot takes whatever its length: recurrent state and sliding windows.
    pub state_bytes: u64,
    /// Whether its cache can be cut back to any prefix. Not so for recurrent, hybrid and
    /// sliding-window models.
    pub can_rewind: bool,
    pub has_chat_template: bool,
    /// The most heads of attention that a layer has.
    pub heads: u64,
    /// Whether it has layers that predict further tokens (MTP).
    pub predicts: bool,
    /// How many files it is split into.
    pub parts: u64,
}

impl Header {
    /// Its errors complete the sentence "The file cannot be used:".
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::from_keys(&gguf::read_keys(path)?)
    }

    fn from_keys(keys: &HashMap<String, Value>) -> io::Result<Self> {
        let Some(Value::Text(architecture)) = keys.get("general.architecture") else {
            return Err(io::Error::other("it names no architecture"));
        };
        let shape = Shape { keys, architecture };
        let (Some(layers @ 1..=MAX_LAYERS), Some(window @ 1..)) =
            (shape.number("block_count"), shape.number("context_length"))
        else {
            return Err(io::Error::other("it holds no language model"));
        };
        if shape.number("pooling_type") > Some(0) || shape.number("attention.causal") == Some(0) {
            return Err(io::Error::other("it makes embeddings and cannot write"));
        }
        let mut header = Self {
            architecture: architecture.clone(),
            trained_window: window.try_into().unwrap_or(u32::MAX),
            cache_bytes_per_token: 0,
            state_bytes: 0,
            can_rewind: true,
            has_chat_template: keys.contains_key("tokenizer.chat_template"),
            heads: (0..layers)
                .filter_map(|it| shape.of_layer("attention.head_count", it))
                .fold(0, u64::max),
            predicts: shape.count("nextn_predict_layers") > 0,
            parts: match keys.get("split.count") {
                Some(&Value::Number(parts)) => parts.max(1),
                _ => 1,
            },
        };
        let sliding_window = shape.count("attention.sliding_window");
        for layer in 0..layers {
            let cache = shape.cache_bytes(layer);
            if cache == 0 || shape.is_recurrent(layer, layers) {
                header.state_bytes += shape.state_bytes();
                header.can_rewind = false;
            } else if sliding_window > 0 && shape.slides(layer) {
                header.state_bytes += cache * (sliding_window + BATCH);
                header.can_rewind = false;
            } else {
                header.cache_bytes_per_token += cache;
            }
        }
        // Some hybrids run both kinds side by side in every layer.
        header.can_rewind &= shape.state_bytes() == 0;
        Ok(header)
    }
}

/// The keys under the architecture's name.
struct Shape<'a> {
    keys: &'a HashMap<String, Value>,
    architecture: &'a str,
}

impl Shape<'_> {
    /// Above any real size, and low enough that no product of sizes here overflows.
    const MAX_COUNT: u64 = 1 << 16;

    fn get(&self, key: &str) -> Option<&Value> {
        self.keys.get(&format!("{}.{key}", self.architecture))
    }

    fn number(&self, key: &str) -> Option<u64> {
        match self.get(key)? {
            Value::Number(number) => Some(*number),
            _ => None,
        }
    }

    fn count(&self, key: &str) -> u64 {
        self.number(key).unwrap_or(0).min(Self::MAX_COUNT)
    }

    fn of_layer(&self, key: &str, layer: u64) -> Option<u64> {
        let number = match self.get(key)? {
            Value::Numbers(numbers) => numbers.get(layer as usize).copied(),
            _ => self.number(key),
        };
        number.map(|number| number.min(Self::MAX_COUNT))
    }

    /// For one token in one layer of attention.
    fn cache_bytes(&self, layer: u64) -> u64 {
        let heads = self.of_layer("attention.head_count", layer).unwrap_or(0);
        let shared = self.of_layer("attention.head_count_kv", layer);
        let usual = self.count("embedding_length").checked_div(heads);
        let length = |key| self.of_layer(key, layer).or(usual).unwrap_or(0);
        // Latent attention keeps no values.
        let values = match self.get("attention.key_length_mla") {
            Some(_) => 0,
            None => length("attention.value_length"),
        };
        shared.unwrap_or(heads) * (length("attention.key_length") + values) * CACHE_WIDTH
    }

    /// For one slot in one recurrent layer.
    fn state_bytes(&self) -> u64 {
        let (inner, state) = (self.count("ssm.inner_size"), self.count("ssm.state_size"));
        let channels = inner + 2 * self.count("ssm.group_count") * state;
        let convolution = self.count("ssm.conv_kernel").saturating_sub(1) * channels;
        let rwkv = self.count("embedding_length") * self.count("wkv.head_size");
        (inner * state + convolution + rwkv) * STATE_WIDTH
    }

    fn is_recurrent(&self, layer: u64, layers: u64) -> bool {
        if let Some(mark) = self.of_layer("attention.recurrent_layers", layer) {
            return mark != 0;
        }
        let is_qwen_hybrid = matches!(self.architecture, "qwen35" | "qwen35moe" | "qwen3next");
        let interval = self.number("full_attention_interval");
        let predicts = layer + self.count("nextn_predict_layers") >= layers;
        (interval.or(is_qwen_hybrid.then_some(4)))
            .is_some_and(|interval| !predicts && !(layer + 1).is_multiple_of(interval))
    }

    /// Where the pattern is unknown, every layer counts as full, which errs towards a smaller window.
    fn slides(&self, layer: u64) -> bool {
        let period = match (
            self.get("attention.sliding_window_pattern"),
            self.architecture,
        ) {
            (Some(Value::Numbers(marks)), _) => return marks.get(layer as usize) > Some(&0),
            (Some(&Value::Number(period)), _) => period,
            (_, "gemma2" | "gpt-oss") => 2,
            (_, "cohere2") => 4,
            (_, "gemma3n") => 5,
            (_, "gemma3") => 6,
            _ => 1,
        };
        !(layer + 1).is_multiple_of(period)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes `key=number` and `key=number,number`. Gives the bytes a token and whether it rewinds.
    fn check(architecture: &str, shape: &str) -> Result<(u64, bool), String> {
        let name = Value::Text(architecture.into());
        let mut keys = HashMap::from([("general.architecture".to_owned(), name)]);
        for pair in shape.split_whitespace().chain(["context_length=8192"]) {
            let (key, numbers) = pair.split_once('=').unwrap();
            let numbers: Vec<u64> = numbers.split(',').map(|it| it.parse().unwrap()).collect();
            let value = match numbers[..] {
                [number] => Value::Number(number),
                _ => Value::Numbers(numbers),
            };
            keys.insert(format!("{architecture}.{key}"), value);
        }
        let header = Header::from_keys(&keys).map_err(|error| error.to_string())?;
        Ok((header.cache_bytes_per_token, header.can_rewind))
    }

    #[test]
    fn only_layers_of_full_attention_grow_with_the_window() {
        let heads = "embedding_length=576 attention.head_count=9";
        let plain = format!("{heads} attention.head_count_kv=3 block_count=30");
        assert_eq!(check("llama", &plain), Ok((23_040, true)));
        assert_eq!(check("qwen35", &plain), Ok((7 * 768, false)));
        let mtp = format!("{plain} nextn_predict_layers=1");
        assert_eq!(check("qwen35", &mtp), Ok((8 * 768, false)));
        let sliding = format!("{plain} attention.sliding_window=1024");
        assert_eq!(check("gemma3", &sliding), Ok((5 * 768, false)));
        let by_layer = format!("{heads} attention.head_count_kv=0,0,3 block_count=3");
        assert_eq!(check("jamba", &by_layer), Ok((768, false)));
        let recurrent = "block_count=2 attention.head_count=0 ssm.inner_size=8 ssm.state_size=4";
        assert_eq!(check("mamba", recurrent), Ok((0, false)));
    }

    #[test]
    fn other_kinds_of_file_are_refused() {
        assert!(check("clip", "").unwrap_err().contains("no language model"));
        let embedder = check("bert", "block_count=6 pooling_type=1");
        assert!(embedder.unwrap_err().contains("embeddings"));
    }
}
