//! The flags that tuning may set. None of them costs any quality.

use super::drafting::{Drafting, Kind, Lengths};

/// `None` leaves a flag to llama-server.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flags {
    pub flash_attention_off: bool,
    pub threads: Option<usize>,
    /// For reading, and for checking drafts.
    pub batch_threads: Option<usize>,
    pub micro_batch: Option<usize>,
    pub drafting: Drafting,
    /// How many tokens the model's own prediction layers (MTP) draft.
    pub predicted: Option<usize>,
}

impl Flags {
    pub fn args(&self) -> Vec<String> {
        let mut args = Vec::new();
        if self.flash_attention_off {
            args.extend(["--flash-attn".into(), "off".into()]);
        }
        let kinds = self.drafting.kinds().map(|(kind, _)| kind.name());
        let kinds = Vec::from_iter(kinds.chain(self.predicted.map(|_| "draft-mtp")));
        let numbers = [
            ("--threads", self.threads),
            ("--threads-batch", self.batch_threads),
            ("--ubatch-size", self.micro_batch),
            ("--spec-draft-n-max", self.predicted),
        ];
        for (flag, number) in numbers {
            args.extend(number.iter().flat_map(|it| [flag.into(), it.to_string()]));
        }
        if !kinds.is_empty() {
            args.extend(["--spec-type".into(), kinds.join(",")]);
        }
        let lengths = self.drafting.kinds().flat_map(|(kind, it)| kind.flags(it));
        args.extend(lengths.flat_map(|(flag, number)| [flag, number.to_string()]));
        args
    }
}

/// Advice for a llama-server that mmd does not run, and so cannot measure.
pub fn worth_trying() -> String {
    let lengths = Lengths {
        matched: 4,
        drafted: 3,
    };
    let flags = Flags {
        drafting: Drafting::only(Kind::VotingMap, 8, 7).with(Kind::Chain, Some(lengths)),
        ..Flags::default()
    };
    format!(
        "llama-server's flags worth trying, at no cost in quality: `{}`; on a CPU, `--flash-attn off`; \
         for a model with MTP, `--spec-type draft-mtp --spec-draft-n-max 2`. Each can also lose: \
         `mm engine tune --model FILE.gguf` measures them, and prints the fastest",
        flags.args().join(" ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_kinds_of_draft_share_one_flag() {
        assert!(Flags::default().args().is_empty());
        let flags = Flags {
            flash_attention_off: true,
            drafting: Drafting::only(Kind::Simple, 12, 31),
            predicted: Some(2),
            ..Flags::default()
        };
        assert_eq!(
            flags.args().join(" "),
            "--flash-attn off --spec-draft-n-max 2 --spec-type ngram-simple,draft-mtp \
             --spec-ngram-simple-size-n 12 --spec-ngram-simple-size-m 31"
        );
    }
}
