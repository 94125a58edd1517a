//! Tries attention, threads and batch sizes, one after the other.
//!
//! The best flags so far have always been measured, so the search may end at any point.

use std::{num::NonZero, thread::available_parallelism, time::Duration};

use super::{
    flags::Flags,
    rig::{Halt, Rig},
    samples::Samples,
    workload::{READINGS, Workload},
};

/// An agent reads about this many new tokens for each that it writes.
const READ_PER_WRITTEN: f64 = 1.8;
/// A smaller win must be seen twice.
const CLEAR_WIN: f64 = 1.25;
/// Choosing drafts takes about as long as so many trials.
const TRIALS_FOR_DRAFTS: u32 = 4;
const USUAL_MICRO_BATCH: usize = 512;

#[derive(Clone)]
pub struct Trial {
    pub flags: Flags,
    pub deep: Samples,
    pub shallow: Samples,
    pub reading: Samples,
}

pub struct Search<'a> {
    pub rig: &'a mut Rig,
    pub work: &'a Workload,
    pub untuned: Trial,
    pub best: Trial,
    /// Without and with the model's own predictions, if they were kept.
    pub free_writing: Option<(Samples, Samples)>,
    trial_time: Duration,
}

impl Trial {
    async fn run(rig: &mut Rig, work: &Workload, flags: Flags) -> Result<Self, Halt> {
        Ok(Self {
            shallow: work.writing(rig, &flags, work.shallow).await?,
            deep: work.writing(rig, &flags, work.depth).await?,
            reading: work.reading(rig, &flags, work.read_tokens).await?,
            flags,
        })
    }

    /// A task's time for each written token, with its share of reading.
    fn task(&self) -> Samples {
        let pairs = self.deep.0.iter().zip(self.reading.0.iter().cycle());
        Samples(Vec::from_iter(
            pairs.map(|(write, read)| write + READ_PER_WRITTEN * read),
        ))
    }

    pub fn writes_no_slower_than(&self, other: &Self) -> bool {
        !other.deep.beats(&self.deep) && !other.shallow.beats(&self.shallow)
    }
}

/// Flags that the server refuses, or that crash it, have lost.
pub fn unless_failed<T>(result: Result<T, Halt>) -> Result<Option<T>, Halt> {
    match result {
        Err(Halt::Failed(error)) => {
            tracing::info!(error = error.kind(), "flags failed their trial");
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl<'a> Search<'a> {
    pub async fn begin(rig: &'a mut Rig, work: &'a Workload) -> Result<Self, Halt> {
        rig.say("Timing the untuned engine");
        let untuned = Trial::run(rig, work, Flags::default()).await?;
        Ok(Self {
            trial_time: rig.spent(),
            best: untuned.clone(),
            free_writing: None,
            untuned,
            rig,
            work,
        })
    }

    pub async fn attention(&mut self) -> Result<(), Halt> {
        let launch = self.rig.launch();
        // Plain attention keeps a score for each head, each token of a batch and each of the window.
        let bytes_a_token = 4 * launch.model.header.heads * self.work.window as u64;
        let fits = |&batch: &usize| bytes_a_token * batch as u64 <= launch.room_for_buffers;
        let batch = [USUAL_MICRO_BATCH, 256, 128, 64].into_iter().find(fits);
        if batch.is_none() || bytes_a_token == 0 || !self.rig.may_set("--flash-attn", &["-fa"]) {
            return Ok(());
        }
        self.rig.say("Trying attention");
        let flags = Flags {
            flash_attention_off: true,
            micro_batch: batch.filter(|&it| it != USUAL_MICRO_BATCH),
            ..self.best.flags
        };
        self.consider(flags).await
    }

    pub async fn threads(&mut self) -> Result<(), Halt> {
        if !self
            .rig
            .may_set("--threads", &["-t", "-tb", "--threads-batch"])
        {
            return Ok(());
        }
        let logical = available_parallelism().map_or(1, NonZero::get);
        let physical = sysinfo::System::physical_core_count().unwrap_or(logical);
        let mut counts = vec![logical, physical * 3 / 4, physical / 2, physical / 4];
        counts.retain(|&count| count != physical && (1..=logical).contains(&count));
        counts.dedup();
        let (mut writer, mut reader) = (self.best.clone(), self.best.clone());
        for count in counts {
            // The best pair then needs trials of its own.
            if !self.has_time_for(self.trial_time * 2) {
                break;
            }
            self.rig.say(format!("Trying threads: {count}"));
            let flags = Flags {
                threads: Some(count),
                batch_threads: Some(count),
                ..self.best.flags
            };
            if let Some(trial) = self.trial(flags).await? {
                if trial.deep.beats(&writer.deep) {
                    writer = trial.clone();
                }
                if trial.reading.beats(&reader.reading) {
                    reader = trial;
                }
            }
        }
        let threads = writer.flags.threads;
        let flags = Flags {
            threads,
            // Unset, it would follow the other.
            batch_threads: (reader.flags.batch_threads).or(threads.map(|_| physical.min(logical))),
            ..self.best.flags
        };
        self.consider(flags).await
    }

    /// A batch's size shows only in reading at least that many tokens.
    pub async fn batches(&mut self) -> Result<(), Halt> {
        let (work, flags) = (self.work, self.best.flags);
        let present = flags.micro_batch.unwrap_or(USUAL_MICRO_BATCH);
        let may_grow =
            !self.rig.launch().build.report.gpus.is_empty() && !flags.flash_attention_off;
        let mut sizes = vec![if may_grow { 2048 } else { 128 }, 1024, 256];
        sizes.retain(|&size| (size < present || may_grow) && size <= work.window / 4);
        let count = sizes.iter().fold(present, |most, &size| most.max(size));
        let reading_ms = self.best.reading.median() * (count * READINGS) as f64;
        let each = self.trial_time + Duration::from_millis(reading_ms as u64);
        let is_open = self
            .rig
            .may_set("--ubatch-size", &["-ub", "-b", "--batch-size"]);
        if !is_open || sizes.is_empty() || count > work.window / 4 || !self.has_time_for(each * 3) {
            return Ok(());
        }
        self.rig.say(format!("Trying batches of {present}"));
        let mut fastest = (flags, work.reading(self.rig, &flags, count).await?);
        for size in sizes {
            if !self.has_time_for(each + self.trial_time) {
                break;
            }
            self.rig.say(format!("Trying batches of {size}"));
            let flags = Flags {
                micro_batch: Some(size),
                ..flags
            };
            let reading = unless_failed(work.reading(self.rig, &flags, count).await)?;
            if let Some(reading) = reading.filter(|it| it.beats(&fastest.1)) {
                fastest = (flags, reading);
            }
        }
        // On a GPU, larger buffers can push layers out, which slows writing.
        if fastest.0 != flags
            && let Some(trial) = self.trial(fastest.0).await?
            && trial.writes_no_slower_than(&self.best)
        {
            self.best = trial;
        }
        Ok(())
    }

    async fn consider(&mut self, flags: Flags) -> Result<(), Halt> {
        if flags == self.best.flags {
            return Ok(());
        }
        let Some(trial) = self.trial(flags).await? else {
            return Ok(());
        };
        let task = trial.task();
        if !task.beats(&self.best.task()) || !trial.writes_no_slower_than(&self.untuned) {
            return Ok(());
        }
        let mut is_sure = self.best.task().median() > task.median() * CLEAR_WIN;
        if !is_sure && self.has_time_for(self.trial_time * 2) {
            let again = (self.trial(self.best.flags).await?, self.trial(flags).await?);
            is_sure = matches!(again, (Some(old), Some(new)) if new.task().beats(&old.task()));
        }
        if is_sure {
            self.best = trial;
        }
        Ok(())
    }

    async fn trial(&mut self, flags: Flags) -> Result<Option<Trial>, Halt> {
        let before = self.rig.spent();
        let trial = unless_failed(Trial::run(self.rig, self.work, flags).await)?;
        if trial.is_some() {
            self.trial_time = self.rig.spent().saturating_sub(before);
        }
        Ok(trial)
    }

    /// Drafts come last, but gain more than threads and batches do.
    fn has_time_for(&self, time: Duration) -> bool {
        time + (self.trial_time * TRIALS_FOR_DRAFTS).max(self.rig.limit / 3) < self.rig.left()
    }
}
