//! `muster waste` and `muster snooze`.

use clap::Args;
use muster_ledger::Span;
use muster_proto::{Client, call, new_request_id, v1};

use super::name_gpus;
use crate::failure::Result;
use crate::output::{self, optional, time};

pub async fn waste(client: &Client, json: bool) -> Result {
    let v1::Health { mut jobs, idle_guests, .. } = call!(client, get_health, v1::GetHealthRequest {}).await?;
    jobs.sort_by(|a, b| b.gpus.total_cmp(&a.gpus));
    let rows = |job: &'_ v1::Job| {
        let row = |finding: &v1::Finding| {
            let stops = optional(job.reclaim_at.filter(|_| finding.kind == "idle").map(time));
            [
                job.id.to_string(),
                job.user.clone(),
                job.team.clone(),
                job.gpus.to_string(),
                finding.kind.clone(),
                time(finding.since),
                stops,
                finding.evidence.clone(),
            ]
        };
        Vec::from_iter(job.attempts.last().into_iter().flat_map(|attempt| &attempt.findings).map(row))
    };
    output::show(json, &jobs, |jobs| match jobs.as_slice() {
        [] => say!("No running job has a finding."),
        jobs => output::table(
            &[">JOB", "USER", "TEAM", ">GPUS", "FINDING", "SINCE", "STOPS AT", "EVIDENCE"],
            jobs.iter().flat_map(rows),
        ),
    });
    // The JSON of `muster health` has these.
    if !json && !idle_guests.is_empty() {
        say!("");
        let row = |idle: v1::IdleGuest| {
            let guest = idle.guest.unwrap_or_default();
            [guest.pod, idle.node, guest.gpus.len().to_string(), name_gpus(&guest.gpus), time(idle.since)]
        };
        output::table(
            &["OTHER SCHEDULERS' WORK", "NODE", ">GPUS", "WHICH", "IDLE SINCE"],
            idle_guests.into_iter().map(row),
        );
    }
    Ok(())
}

#[derive(Args)]
pub struct Snooze {
    /// The job's id
    id: u64,
    /// For how long, up to 3d. 0 ends a snooze
    #[arg(long = "for", value_name = "DURATION", default_value = "4h")]
    span: Span,
}

impl Snooze {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        let job = call!(
            client,
            snooze_job,
            v1::SnoozeJobRequest { request_id: new_request_id(), id: self.id, duration: self.span.as_seconds() }
        )
        .await?;
        output::show(json, &job, |job| match job.snoozed_until {
            Some(until) => say!("Job {} will not be stopped for idleness before {}.", job.id, time(until)),
            None => say!("Job {} is not snoozed.", job.id),
        });
        Ok(())
    }
}
