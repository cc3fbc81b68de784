//! How many nodes a workload needs, and when each pool fills.

use std::collections::BTreeMap;

use muster_ledger::{Name, NodeSpec, Quota, Span, Time};
use serde::Serialize;

use crate::workload::Cue;
use crate::{History, SimulationError, Summary, Workload};

const WEEK: Span = Span::hours(7 * 24);
/// A pool that is this allocated over a whole week has no slack left.
const FULL_PERCENT: f64 = 90.0;
const MOST_NODES: usize = 200_000;
const MOST_WEEKS: u64 = 1000;

#[derive(Clone, Debug)]
pub struct Delivery {
    /// From the first submission.
    pub after: Span,
    pub nodes: usize,
    /// The pool being sized, if none.
    pub pool: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Question {
    pub target: Span,
    /// The target is for the 99th percentile of delay, not its mean.
    pub p99: bool,
    pub pool: Name,
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    pub nodes: usize,
    pub delay: f64,
    pub finished: usize,
    pub meets_target: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct PoolWeek {
    /// From 1.
    pub week: u64,
    pub pool: String,
    pub gpus: usize,
    pub allocated_percent: f64,
    pub full: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Sizing {
    pub pool: String,
    /// The fewest that meet the target, before any delivery. Unset if no number does.
    pub nodes: Option<usize>,
    pub nodes_now: usize,
    pub trials: Vec<Trial>,
    /// With `nodes`, or with the present number if there is no answer.
    pub weeks: Vec<PoolWeek>,
}

impl Workload {
    /// Repeats the jobs until they cover `weeks`, and then adds copies of jobs so that demand grows by `growth` a week.
    pub fn grow(&mut self, growth: f64, weeks: Option<u64>, seed: u64) -> Result<(), SimulationError> {
        let ((first, last), mut random) = (self.period(), fastrand::Rng::with_seed(seed));
        let period = (last - first).max(Span::hours(1)) + Span::seconds(1);
        let end = weeks.map_or(last + Span(1), |weeks| first + WEEK * weeks);
        let (originals, mut copies) = (self.jobs.clone(), 0);
        for round in 0..(end - first).0.div_ceil(period.0) {
            for job in &originals {
                let submit = job.submit + period * round;
                let factor = (1.0 + growth).powf((submit - first).0 as f64 / WEEK.0 as f64) - f64::from(round == 0);
                for _ in (0..(factor + random.f64()) as u64).take_while(|_| submit < end) {
                    copies += 1;
                    if copies > 20_000_000 {
                        return Err(SimulationError::TooLarge(
                            "that growth gives over 20 million jobs; it is for each week, such as 2%",
                        ));
                    }
                    self.jobs.push(crate::SimJob {
                        name: format!("{}+{copies}", job.name).into(),
                        submit,
                        after: Vec::new(),
                        ..job.clone()
                    });
                }
            }
        }
        Ok(())
    }
}

fn gpus_in(nodes: &[NodeSpec]) -> u64 {
    nodes.iter().map(|node| node.gpus.len() as u64).sum()
}

impl Question {
    /// `count` nodes for a pool. Its own come first, and the rest repeat them.
    fn nodes_like<'a>(
        base: &'a Workload,
        pool: &'a Name,
        count: usize,
        tag: &'a str,
    ) -> impl Iterator<Item = NodeSpec> + 'a {
        let models: Vec<&NodeSpec> = base.cluster.nodes.iter().filter(|node| node.pool == *pool).collect();
        (0..count).filter_map(move |number| {
            let (model, lap) = (*models.get(number.checked_rem(models.len())?)?, number / models.len());
            let is_original = lap == 0 && tag.is_empty();
            let renamed =
                |name: &Name| if is_original { name.clone() } else { format!("{name}-{tag}added{lap}").into() };
            Some(NodeSpec {
                name: renamed(&model.name),
                topology: model.topology.iter().map(renamed).collect(),
                ..model.clone()
            })
        })
    }

    /// Quotas keep their shares of the fleet.
    pub fn workload(&self, base: &Workload, count: usize) -> Workload {
        let mut workload = base.clone();
        workload.cluster.nodes.retain(|node| node.pool != self.pool);
        workload.cluster.nodes.extend(Self::nodes_like(base, &self.pool, count, ""));
        workload.incidents.retain(|incident| workload.cluster.nodes.iter().any(|node| node.name == incident.node));
        let (before, after) = (gpus_in(&base.cluster.nodes).max(1), gpus_in(&workload.cluster.nodes));
        let scale = |gpus: &mut muster_ledger::MilliGpus| gpus.0 = gpus.0.saturating_mul(after) / before;
        for quota in workload.cluster.config.teams.iter_mut().flatten().filter_map(|team| team.quota.as_mut()) {
            match quota {
                Quota::Total(total) => scale(total),
                Quota::ByModel(models) => models.values_mut().for_each(scale),
            }
        }
        for (number, delivery) in self.deliveries.iter().enumerate() {
            let (at, tag) = (base.period().0 + delivery.after, format!("delivery{number}-"));
            let nodes = Self::nodes_like(
                base,
                delivery.pool.as_ref().unwrap_or(&self.pool),
                delivery.nodes.min(MOST_NODES),
                &tag,
            );
            workload.cues.extend(nodes.map(|node| (at, Cue::NodeUp(Box::new(node)))));
        }
        workload
    }

    /// Doubles and then bisects, which takes it that more nodes never make delays longer.
    pub fn answer<E>(
        &self,
        base: &Workload,
        mut simulate: impl FnMut(Workload) -> Result<History, E>,
    ) -> Result<Sizing, E> {
        let nodes_now = base.cluster.nodes.iter().filter(|node| node.pool == self.pool).count();
        let (mut trials, mut weeks) = (Vec::<Trial>::new(), None);
        let (mut too_few, mut enough) = (None::<usize>, None::<usize>);
        let mut next = Some(nodes_now);
        while let Some(nodes) = next {
            let workload = self.workload(base, nodes);
            let arrivals = arrivals(&workload);
            let history = simulate(workload)?;
            let summary = Summary::of(&history);
            let delay = if self.p99 { summary.p99_delay } else { summary.mean_delay };
            let meets_target = summary.finished == summary.jobs && delay <= self.target.as_seconds();
            let helped = trials.last().is_none_or(|last| delay < last.delay || summary.finished > last.finished)
                || trials.len() < 6;
            trials.push(Trial { nodes, delay, finished: summary.finished, meets_target });
            if meets_target || weeks.is_none() {
                weeks = Some(pool_weeks(&history, &arrivals));
            }
            *if meets_target { &mut enough } else { &mut too_few } = Some(nodes);
            next = match (too_few, enough) {
                (Some(few), None) => Some(2 * few.max(1)).filter(|more| helped && *more <= MOST_NODES),
                (Some(few), Some(enough)) => (few + 1 < enough).then_some(few.midpoint(enough)),
                // Going down gently, since a starved cluster is slow to simulate.
                (None, enough) => enough.filter(|enough| *enough > 0).map(|enough| enough * 3 / 4),
            };
        }
        trials.sort_by_key(|trial| trial.nodes);
        Ok(Sizing { pool: self.pool.to_string(), nodes: enough, nodes_now, trials, weeks: weeks.unwrap_or_default() })
    }
}

/// Each node's pool and GPUs, and when it comes.
fn arrivals(workload: &Workload) -> BTreeMap<Name, (Name, usize, Time)> {
    let delivered = workload
        .cues
        .iter()
        .filter_map(|(at, cue)| if let Cue::NodeUp(node) = cue { Some((*at, &**node)) } else { None });
    let nodes = workload.cluster.nodes.iter().map(|node| (Time::ZERO, node)).chain(delivered);
    nodes.map(|(at, node)| (node.name.clone(), (node.pool.clone(), node.gpus.len(), at))).collect()
}

/// Up to the last submission, after which any pool drains.
fn pool_weeks(history: &History, arrivals: &BTreeMap<Name, (Name, usize, Time)>) -> Vec<PoolWeek> {
    let submits = || history.jobs.iter().map(|job| job.submit);
    let (first, last) = (submits().min().unwrap_or_default(), submits().max().unwrap_or_default());
    let last = last.max(first + Span::hours(1)).min(first + WEEK * MOST_WEEKS);
    let overlaps = |from: Time, to: Time| {
        let weeks = (from - first).0 / WEEK.0..(to.min(last) - first).0.div_ceil(WEEK.0);
        weeks.map(move |week| {
            (week, (to.min(last).min(first + WEEK * (week + 1)) - from.max(first + WEEK * week)).as_seconds())
        })
    };
    let mut cells = BTreeMap::<(u64, &Name), (usize, f64, f64)>::new();
    for (pool, gpus, at) in arrivals.values() {
        for (week, seconds) in overlaps(*at, last) {
            let (count, capacity, _) = cells.entry((week, pool)).or_default();
            (*count, *capacity) = (*count + gpus, *capacity + *gpus as f64 * seconds);
        }
    }
    for attempt in &history.attempts {
        for (role, node) in history.jobs[attempt.job].demand.workers().zip(&attempt.nodes) {
            let pool = &arrivals[&history.nodes[node.index()]].0;
            overlaps(attempt.start, attempt.end)
                .for_each(|(week, seconds)| cells.entry((week, pool)).or_default().2 += role.gpus.as_gpus() * seconds);
        }
    }
    let row = |((week, pool), (gpus, capacity, used)): ((u64, &Name), (usize, f64, f64))| {
        let allocated_percent = (1000.0 * used / capacity.max(1.0)).round() / 10.0;
        PoolWeek {
            week: week + 1,
            pool: pool.to_string(),
            gpus,
            allocated_percent,
            full: allocated_percent >= FULL_PERCENT,
        }
    };
    cells.into_iter().map(row).collect()
}
