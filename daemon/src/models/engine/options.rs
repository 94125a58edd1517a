//! Which models suit this machine, and the one to recommend.

use super::{
    catalogue::{self, Entry},
    machine::{Fit, GOOD_WINDOW, Machine},
    model_files::ModelFile,
};
use crate::core::error::Result;

pub struct ModelOption {
    pub name: String,
    pub size: u64,
    pub fit: Fit,
    pub installed: bool,
    pub recommended: bool,
    entry: Option<&'static Entry>,
}

/// Those that fit, the installed ones first. `current` is the name of the one in use.
pub fn options(
    machine: &Machine,
    installed: &[ModelFile],
    current: Option<&str>,
) -> Result<Vec<ModelOption>> {
    let chats = |model: &&ModelFile| model.header.has_chat_template || current == Some(&model.name);
    let here = (installed.iter().filter(chats)).map(|it| (&*it.name, it.needs(), it.entry, true));
    let is_missing = |entry: &&Entry| installed.iter().all(|model| model.name != entry.name);
    let remote = catalogue::ALL.iter().filter(is_missing);
    let remote = remote.map(|entry| (entry.name, entry.needs, Some(entry), false));

    let (mut options, mut smallest_misfit) = (Vec::new(), None);
    for (name, needs, entry, installed) in here.chain(remote) {
        match machine.fit(name, &needs) {
            Ok(fit) => options.push(ModelOption {
                name: name.into(),
                size: needs.weights,
                fit,
                installed,
                recommended: false,
                entry,
            }),
            Err(error) => smallest_misfit = Some(error),
        }
    }
    match options
        .iter_mut()
        .max_by_key(|it| it.merit(machine, current))
    {
        Some(best) => best.recommended = true,
        None => smallest_misfit.map_or(Ok(()), Err)?,
    }
    Ok(options)
}

impl ModelOption {
    /// A stranger's file comes last, since it may never have learnt to call tools.
    fn merit(&self, machine: &Machine, current: Option<&str>) -> impl Ord + use<> {
        // Other GPUs that share main memory write about as fast as the CPU.
        let mut gpus = machine.gpus.iter();
        let has_fast_gpu = gpus.any(|gpu| gpu.has_own_memory || gpu.name.starts_with("Apple"));
        let is_fast = |entry: &Entry| !entry.wants_gpu || (has_fast_gpu && self.fit.on_gpu);
        let is_entry = |entry: &Entry| self.entry.is_some_and(|own| own.name == entry.name);
        (
            current == Some(&self.name),
            self.entry.is_some(),
            self.entry.is_some_and(is_fast),
            self.fit.window.min(GOOD_WINDOW),
            self.installed,
            catalogue::ALL.iter().rev().position(is_entry),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::{super::machine::Gpu, *};

    /// The recommendation for sizes in GiB.
    fn check(memory: u64, gpu: Option<(&str, u64)>) -> Result<String> {
        let gpu = gpu.map(|(name, memory)| Gpu {
            name: name.into(),
            memory: memory << 30,
            has_own_memory: name == "GeForce",
        });
        let machine = Machine::new(memory << 30, None, Vec::from_iter(gpu));
        let mut options = options(&machine, &[], None)?;
        options.retain(|option| option.recommended);
        assert_eq!(options.len(), 1);
        Ok(options.remove(0).name)
    }

    #[test]
    fn the_most_capable_model_that_is_fast_and_has_room_is_recommended() {
        for (memory, gpu, model) in [
            (4, None, "smollm3-3b"),
            (8, None, "qwen3.5-4b"),
            (16, None, "qwen3.5-4b"),
            (32, None, "qwen3.6-35b-a3b"),
            (16, Some(("GeForce", 8)), "qwen3.5-9b"),
            (32, Some(("GeForce", 24)), "qwen3.8-27b"),
            (16, Some(("Apple M2", 10)), "qwen3.5-9b"),
            (64, Some(("Iris", 32)), "qwen3.6-35b-a3b"),
        ] {
            assert_eq!(check(memory, gpu).unwrap(), model, "{memory} {gpu:?}");
        }
        let message = check(2, None).unwrap_err().to_string();
        assert!(message.starts_with("smollm3-3b needs"), "{message}");
    }
}
