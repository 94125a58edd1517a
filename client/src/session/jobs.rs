//! Lists and stops a session's background jobs.

use anyhow::{Context, Result};
use mm_proto::v1::{self as pb, Job};

use super::handle::SessionHandle;
use crate::render::{
    safe,
    usage::{duration, plural, seconds_since},
};

impl SessionHandle {
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        let session = self.id.clone();
        let request = pb::ListJobsRequest { session };
        Ok(self
            .daemon
            .rpc()
            .list_jobs(request)
            .await?
            .into_inner()
            .jobs)
    }

    /// `named` is a job's id, or `all`. Returns the ids.
    pub async fn stop_jobs(&self, named: &str) -> Result<Vec<i32>> {
        let ids = match named {
            "all" => self.jobs().await?.iter().map(|job| job.id).collect(),
            _ => vec![
                named
                    .parse()
                    .ok()
                    .context("name a job by its id, or say `all`")?,
            ],
        };
        for &id in &ids {
            let session = self.id.clone();
            let request = pb::StopJobRequest { session, id };
            self.daemon.rpc().stop_job(request).await?;
        }
        Ok(ids)
    }
}

/// A job's id, age, ports and command.
pub fn row(job: &Job) -> [String; 4] {
    let ports = Vec::from_iter(job.ports.iter().map(|port| format!(":{port}"))).join(" ");
    let age = duration(seconds_since(job.start_time_ms));
    [job.id.to_string(), age, ports, safe::line(&job.command)]
}

pub fn stopped(ids: &[i32]) -> String {
    format!("Stopped {}.", plural(ids.len(), "job"))
}
