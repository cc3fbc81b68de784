//! `muster job` and `muster why`.

use clap::Args;
use muster_ledger::{Bytes, counted};
use muster_proto::{Client, Word, call, v1};

use super::{array_tally, get, nodes_of};
use crate::failure::Result;
use crate::moment::At;
use crate::output::{self, duration, optional, shell_word, some_of, time};

#[derive(Args)]
pub struct One {
    /// The job's id
    id: u64,
}

fn describe_role(role: &v1::Role) -> String {
    let mut parts = vec![counted(role.gpus, "GPU")];
    parts.extend((role.cpus > 0.0).then(|| counted(role.cpus, "CPU")));
    parts.extend((role.memory_bytes > 0).then(|| Bytes(role.memory_bytes).to_string()));
    let name = if role.name.is_empty() { String::new() } else { format!("{}: ", role.name) };
    format!("{name}{} with {}", counted(role.workers, "worker"), parts.join(", "))
}

fn describe_state(job: &v1::Job) -> String {
    match [&job.message, &job.delay].into_iter().find(|remark| !remark.is_empty()) {
        Some(remark) => format!("{}: {remark}", job.state().word()),
        None => job.state().word(),
    }
}

/// Those of its last attempt. A job that is queued again has left them behind, and waits with others or with none.
fn pods_of(job: &v1::Job, is_wanted: impl Fn(&v1::Worker) -> bool) -> String {
    let attempt = job.attempts.last().filter(|attempt| attempt.ended.is_none() || job.ended.is_some());
    let workers = attempt.into_iter().flat_map(|attempt| &attempt.workers);
    some_of(workers.filter(|worker| !worker.pod.is_empty() && is_wanted(worker)).map(|worker| &worker.pod), 4)
}

impl One {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        output::show(json, &get(client, self.id).await?, |job| {
            let spec = job.spec.clone().unwrap_or_default();
            let progress = job.progress.iter().flat_map(|now| {
                [now.step.map(|step| format!("step {step}")), now.loss.map(|loss| format!("loss {loss}"))]
            });
            let emulated = job
                .attempts
                .iter()
                .flat_map(|attempt| &attempt.workers)
                .any(|worker| worker.emulated && !worker.gpus.is_empty());
            let (measured, busy) = job.attempts.iter().fold((0.0, 0.0), |(measured, busy), attempt| {
                (measured + attempt.gpu_seconds_measured, busy + attempt.gpu_seconds_busy)
            });
            let cause = job.attempts.iter().rfind(|attempt| !attempt.cause.is_empty()).map(|failed| {
                let v1::Attempt { cause, blame, number, .. } = failed;
                format!("{cause} in attempt {number} (blame: {blame}); `muster diagnose {}` says more", job.id)
            });
            let findings = job.attempts.last().into_iter().flat_map(|attempt| &attempt.findings);
            let findings = findings.map(|finding| {
                ("Finding", format!("{} since {}: {}", finding.kind, time(finding.since), finding.evidence))
            });
            output::fields(
                [
                    ("Job", format!("{} ({})", job.id, job.name)),
                    ("State", describe_state(job)),
                    ("Kubelet", job.delay_detail.clone()),
                    ("Cause", optional(cause)),
                    ("Owner", format!("{}, team {}", job.user, job.team)),
                    ("Project", spec.project),
                    ("Labels", some_of(spec.labels.iter().map(|(key, value)| format!("{key}={value}")), 20)),
                    (
                        "Size",
                        spec.roles.iter().map(describe_role).collect::<Vec<_>>().join("; ")
                            + if emulated { " (emulated GPUs)" } else { "" },
                    ),
                    ("Priority", format!("{}, preempt: {}", job.priority, spec.preempt)),
                    ("Time limit", optional(spec.time_limit.map(duration))),
                    (
                        "Array",
                        optional(job.array.as_ref().map(array_tally).or(
                            job.array_id.zip(job.array_index).map(|(id, index)| format!("index {index} of array {id}")),
                        )),
                    ),
                    ("Serving", optional(crate::service::summary(job))),
                    ("After", some_of(&job.awaiting, 10)),
                    ("Command", spec.command.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")),
                    ("Image", spec.image),
                    (
                        "Workload",
                        optional(spec.origin.map(|origin| {
                            format!(
                                "{}, in namespace {} of cluster {}",
                                origin.workload, origin.namespace, origin.cluster
                            )
                        })),
                    ),
                    ("Pods", pods_of(job, |worker| !worker.ended)),
                    ("Ended pods", pods_of(job, |worker| worker.ended)),
                    ("Directory", spec.directory),
                    ("Runs as", job.unix_user.clone()),
                    ("Secrets", some_of(spec.secrets.keys(), 10)),
                    (
                        "Hidden",
                        optional(job.redacted.then_some("its command, paths and progress are for its team only")),
                    ),
                    ("Submitted", time(job.submitted)),
                    ("Progress", some_of(progress.flatten(), 2)),
                    (
                        "GPUs busy",
                        optional(
                            (measured > 0.0)
                                .then(|| format!("{:.0}% of the time that was sampled", 100.0 * busy / measured)),
                        ),
                    ),
                    ("Snoozed until", optional(job.snoozed_until.map(time))),
                    (
                        "Stops at",
                        optional(job.reclaim_at.map(|at| {
                            format!("{}, if it stays idle; `muster snooze {}` puts that off", time(at), job.id)
                        })),
                    ),
                    (
                        "Checkpoint",
                        optional(job.checkpoints.last().map(|saved| format!("{} ({})", saved.path, time(saved.time)))),
                    ),
                ]
                .into_iter()
                .chain(findings),
            );
            let attempt = |attempt: &v1::Attempt| {
                let remarks = [
                    Some(attempt.message.clone()),
                    attempt.resumed_from.as_ref().map(|_| "resumed".to_owned()),
                    attempt.borrowed.then(|| "borrowed GPUs".to_owned()),
                ];
                let (ran, remarks) = (
                    attempt.ended.map(|ended| duration(ended - attempt.started)),
                    remarks.into_iter().flatten().filter(|remark| !remark.is_empty()),
                );
                [
                    attempt.number.to_string(),
                    attempt.state().word(),
                    time(attempt.started),
                    optional(ran),
                    nodes_of(attempt),
                    remarks.collect::<Vec<_>>().join("; "),
                ]
            };
            crate::service::show_replicas(job);
            if !job.attempts.is_empty() {
                say!("");
                output::table(
                    &[">ATTEMPT", "STATE", "STARTED", ">RAN", "NODES", "NOTE"],
                    job.attempts.iter().map(attempt),
                );
            }
        });
        Ok(())
    }
}

#[derive(Args)]
pub struct Why {
    /// The job's id
    id: u64,
    #[command(flatten)]
    at: At,
}

impl Why {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        output::show(
            json,
            &call!(client, explain_job, v1::ExplainJobRequest { id: self.id, at: self.at.at }).await?,
            |why| {
                say!("{}", why.reason);
                why.details.iter().for_each(|detail| say!("  {detail}"));
                match why.estimated_start {
                    Some(start) => say!(
                        "Estimated start: {} (in {}), assuming {}.",
                        time(start),
                        duration(start - why.time),
                        why.assumes
                    ),
                    None if why.kind == "not_waiting" || why.kind == "service" => {}
                    None => say!("Estimated start: unknown."),
                }
            },
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_that_have_ended_are_listed_apart_and_not_at_all_once_their_job_is_queued_again() {
        let listed = |job: &v1::Job| [pods_of(job, |worker| !worker.ended), pods_of(job, |worker| worker.ended)];
        let worker = |pod: &str, ended| v1::Worker { pod: pod.to_owned(), ended, ..Default::default() };
        let attempt = v1::Attempt { workers: vec![worker("ns/a", true), worker("ns/b", false)], ..Default::default() };
        let mut job = v1::Job { attempts: vec![attempt], ..Default::default() };
        assert_eq!(listed(&job), ["ns/b", "ns/a"]);
        job.attempts[0].workers[1].ended = true;
        job.attempts[0].ended = Some(1.0);
        assert_eq!(listed(&job), ["", ""]);
        job.ended = Some(1.0);
        assert_eq!(listed(&job), ["", "ns/a, ns/b"]);
    }
}
