//! The figures of a run. Times are in seconds.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use muster_ledger::{MilliGpus, Span, Time};
use serde::Serialize;

use crate::{AttemptOutcome, History, JobRecord};

/// The least GPUs of each size of job, and its name.
const SIZES: [(u64, &str); 5] =
    [(0, "up to 1"), (1001, "2 to 7"), (8000, "8"), (8001, "9 to 31"), (32_000, "32 and up")];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    pub jobs: usize,
    pub finished: usize,
    pub mean_jct: f64,
    pub mean_delay: f64,
    pub p99_delay: f64,
    pub max_delay: f64,
    pub preemptions: usize,
    pub faults: usize,
    pub jct: Distribution,
    pub delay: Distribution,
    /// From the first submission to the end of the last attempt.
    pub span: f64,
    pub allocated_percent: f64,
    /// The GPU-hours of finished jobs' own durations.
    pub useful_gpu_hours: f64,
    /// The rest of what was allocated: restarts, saves, stopping, slow placements and work thrown away.
    pub lost_gpu_hours: f64,
    /// Work that was done and thrown away by preemption.
    pub destroyed_gpu_hours: f64,
    /// Jain's index over the teams' slowdowns (total completion time over total duration). 1 is even.
    pub fairness: f64,
    pub by_team: Vec<Group>,
    pub by_size: Vec<Group>,
    pub never_ran: Vec<String>,
    /// Jobs that ran, and did not complete.
    pub unfinished: Vec<String>,
}

/// The mean and the maximum are exact. Percentiles are good to four figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Distribution {
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    pub name: String,
    pub jobs: usize,
    pub finished: usize,
    pub gpu_hours: f64,
    pub jct: Distribution,
    pub delay: Distribution,
}

fn rounded(value: f64) -> f64 {
    if value.is_finite() { (value * 1000.0).round() / 1000.0 + 0.0 } else { 0.0 }
}

fn gpu_hours(gpus: MilliGpus, span: Span) -> f64 {
    gpus.as_gpus() * span.as_seconds() / 3600.0
}

impl Distribution {
    pub fn of(spans: impl Iterator<Item = Span>) -> Self {
        let Ok(mut histogram) = Histogram::<u32>::new(4) else { return Self::default() };
        let (mut total, mut max) = (0.0, Span::ZERO);
        for span in spans {
            // It grows to hold any span short of 146 million years.
            histogram.record(span.0.min(u64::MAX / 4)).ok();
            (total, max) = (total + span.as_seconds(), max.max(span));
        }
        let at = |quantile| {
            let value = histogram.median_equivalent(histogram.value_at_quantile(quantile));
            let unit = 10_u64.pow(value.max(1).ilog10().saturating_sub(3));
            Span((value + unit / 2) / unit * unit).min(max).as_seconds()
        };
        Self { mean: rounded(total / histogram.len() as f64), p50: at(0.5), p99: at(0.99), max: max.as_seconds() }
    }
}

impl Group {
    fn of(name: &str, jobs: &[&JobRecord]) -> Self {
        let finished = || jobs.iter().filter(|job| job.finished.is_some());
        Self {
            name: name.to_owned(),
            jobs: jobs.len(),
            finished: finished().count(),
            gpu_hours: rounded(finished().map(|job| gpu_hours(job.demand.charge(), job.duration)).sum()),
            jct: Distribution::of(jobs.iter().filter_map(|job| Some(job.finished? - job.submit))),
            delay: Distribution::of(jobs.iter().filter_map(|job| job.delay())),
        }
    }

    fn all_by<'a, K: Ord>(history: &'a History, key: impl Fn(&'a JobRecord) -> (K, &'a str)) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<&JobRecord>>::new();
        history.jobs.iter().for_each(|job| groups.entry(key(job)).or_default().push(job));
        groups.into_iter().map(|((_, name), jobs)| Self::of(name, &jobs)).collect()
    }
}

impl Summary {
    pub fn of(history: &History) -> Self {
        let all = Group::of("", &history.jobs.iter().collect::<Vec<_>>());
        let by_team = Group::all_by(history, |job| ((), job.team.as_str()));
        let size_of =
            |job: &JobRecord| SIZES.into_iter().rfind(|(least, _)| job.demand.charge().0 >= *least).unwrap_or(SIZES[0]);
        let gpus = |job: usize| history.jobs[job].demand.charge();
        let ended_as = |outcome| history.attempts.iter().filter(move |attempt| attempt.outcome == outcome);
        let allocated: f64 =
            history.attempts.iter().map(|attempt| gpu_hours(gpus(attempt.job), attempt.end - attempt.start)).sum();
        let first = history.jobs.iter().map(|job| job.submit).min().unwrap_or(Time::ZERO);
        let span = history.attempts.iter().map(|attempt| attempt.end - first).max().unwrap_or_default();
        let slowdowns = by_team.iter().map(|team| team.jct.mean / (team.jct.mean - team.delay.mean));
        let slowdowns: Vec<f64> = slowdowns.filter(|slowdown| slowdown.is_finite()).collect();
        let squares: f64 = slowdowns.iter().map(|slowdown| slowdown * slowdown).sum();
        let incomplete = |ran: bool| {
            let jobs = history.jobs.iter().filter(|job| job.finished.is_none() && job.first_start.is_some() == ran);
            jobs.map(|job| job.name.to_string()).collect()
        };
        Self {
            jobs: all.jobs,
            finished: all.finished,
            mean_jct: all.jct.mean,
            mean_delay: all.delay.mean,
            p99_delay: all.delay.p99,
            max_delay: all.delay.max,
            preemptions: ended_as(AttemptOutcome::Preempted).count(),
            faults: ended_as(AttemptOutcome::Failed).count(),
            span: span.as_seconds(),
            allocated_percent: rounded(100.0 * allocated / gpu_hours(history.capacity, span)),
            useful_gpu_hours: all.gpu_hours,
            lost_gpu_hours: rounded((allocated - all.gpu_hours).max(0.0)),
            destroyed_gpu_hours: rounded(
                ended_as(AttemptOutcome::Preempted)
                    .map(|attempt| gpu_hours(gpus(attempt.job), attempt.work_lost))
                    .sum(),
            ),
            fairness: if squares > 0.0 {
                rounded(slowdowns.iter().sum::<f64>().powi(2) / (slowdowns.len() as f64 * squares))
            } else {
                1.0
            },
            by_size: Group::all_by(history, size_of),
            by_team,
            jct: all.jct,
            delay: all.delay,
            never_ran: incomplete(false),
            unfinished: incomplete(true),
        }
    }
}
