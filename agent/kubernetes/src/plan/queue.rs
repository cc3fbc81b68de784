//! A family's pods that have no worker, and its jobs that have no pods. Each takes the other, oldest job first, so that
//! pods which replace others keep their job.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use muster_ledger::Role;
use muster_proto::v1;
use muster_proto::v1::sighting::Kind;

use super::{Look, Subject};
use crate::act::Action;
use crate::cluster::Cluster;
use crate::read::gangs::{Family, Group, SOURCES, part_of, precedence};
use crate::read::job::{Gang, role};
use crate::read::pod::{Phase, Pod};
use crate::read::{Delay, volumes};

const PODS_AWAITED_FOR: Duration = Duration::from_millis(muster_ledger::PODS_AWAITED_FOR.0);

#[derive(Default)]
pub struct Queue<'a> {
    /// In the order in which they are to be placed.
    pub free: Vec<(&'a Pod, Role)>,
    /// With nothing, it is gated, which Kubernetes says itself.
    unfit: Vec<(&'a Pod, Option<Delay>)>,
}

impl<'a> Queue<'a> {
    pub fn of(unclaimed: impl Iterator<Item = &'a Pod>, cluster: &Cluster) -> Self {
        let mut queue = Self::default();
        for pod in unclaimed.filter(|pod| pod.awaits_node()) {
            let in_use = volumes::contested(pod, cluster).map(|claim| {
                Delay::new(
                    "WaitingForVolume",
                    format_args!("Its claim {claim} is ReadWriteOncePod, and another pod uses it."),
                )
            });
            match in_use.map_or_else(|| role(pod, cluster), Err) {
                _ if pod.is_gated() => queue.unfit.push((pod, None)),
                Ok(role) => queue.free.push((pod, role)),
                Err(delay) => queue.unfit.push((pod, Some(delay))),
            }
        }
        queue.free.sort_by_cached_key(|(pod, _)| precedence(pod));
        queue
    }
}

/// As [`part_of`] gave it for the pod that it was submitted for. A gang does every part.
pub fn part_done_by(job: &v1::MirroredJob) -> &str {
    job.origin.as_ref().filter(|_| job.size == 1).and_then(|origin| origin.key.rsplit('/').next()).unwrap_or_default()
}

/// Jobs that want pods, by their part of the work.
#[derive(Default)]
struct Seats<'a>(BTreeMap<&'a str, VecDeque<&'a v1::MirroredJob>>);

impl<'a> Seats<'a> {
    fn take(&mut self, part: &str) -> Option<&'a v1::MirroredJob> {
        let own = [part, ""].into_iter().find_map(|part| self.0.get_mut(part)?.pop_front());
        own.or_else(|| self.0.values_mut().take_while(|_| part.is_empty()).find_map(VecDeque::pop_front))
    }
}

impl Look<'_> {
    /// A job that is stopping, or whose pods are all going, will want the pods that take their place.
    fn is_vacating(&self, job: &v1::MirroredJob) -> bool {
        let stays = |worker: &v1::MirroredWorker| {
            !worker.ended
                && worker
                    .pod
                    .as_ref()
                    .is_none_or(|pod| self.cluster.pods.get(&pod.uid).is_some_and(|pod| !pod.is_leaving()))
        };
        job.stop() != v1::Stop::Unspecified || !job.workers.iter().any(stays)
    }

    /// How many more pods must start together with `first`.
    fn lacking(&self, key: &str, group: &Group, first: &Pod) -> usize {
        let stage = group.stage_of(first);
        let least = stage.map_or(group.least, |(_, size)| *size) as usize;
        if least <= 1 {
            return 1;
        }
        let pods = || self.cluster.family(key).filter(|pod| group.stage_of(pod) == stage);
        let (vacating, staying): (Vec<_>, Vec<_>) = self.mirror.family(key).partition(|job| self.is_vacating(job));
        let is_there = |uid: &String| {
            self.cluster.pods.get(uid).is_some_and(|pod| !pod.is_leaving() && group.stage_of(pod) == stage)
        };
        let workers = staying
            .iter()
            .flat_map(|job| &job.workers)
            .filter(|worker| !worker.ended && worker.pod.as_ref().is_none_or(|pod| is_there(&pod.uid)));
        let guests = pods().filter(|pod| pod.node.is_some() && !pod.is_leaving() && !self.mirror.is_claimed(&pod.uid));
        let active = workers.count() + guests.count();
        // With nothing under way, those that have succeeded are of an earlier run under the same name.
        let succeeded = pods()
            .filter(|pod| pod.phase == Phase::Succeeded && !pod.is_terminating && active + vacating.len() > 0)
            .count();
        least.saturating_sub(active + succeeded.max(group.done as usize)).max(1)
    }

    /// Leaves free only what can be placed now: one gang, or any number of single pods. Returns the size of each.
    fn gather(&self, key: &str, Queue { free, unfit }: &mut Queue) -> (Group, usize) {
        let Some((first, own)) = free.first().and_then(|(pod, _)| Some((*pod, pod.own.as_ref()?))) else {
            return (Group::default(), 1);
        };
        let group = own.family.group(first, self.cluster).unwrap_or_else(|delay| {
            unfit.extend(free.drain(..).map(|(pod, _)| (pod, Some(delay.clone()))));
            Group::default()
        });
        let later = free.extract_if(.., |(pod, _)| group.stage_of(pod) != group.stage_of(first));
        unfit.extend(
            later.map(|(pod, _)| (pod, Some(Delay::new("WaitingForGang", "Another part of its JobSet goes first.")))),
        );
        let lacking = self.lacking(key, &group, first);
        let (present, placeable) = (
            free.len(),
            if lacking == 1 {
                free.len()
            } else if free.len() >= lacking {
                lacking
            } else {
                0
            },
        );
        let rest = match unfit.iter().find(|_| placeable == 0) {
            _ if placeable > 0 => {
                format!("It is beyond the {lacking} pods that must start together, and waits until they have.")
            }
            Some((pod, _)) => format!("Its gang needs {lacking} pods, and pod {} is not fit to place yet.", pod.name),
            None => format!("Its gang needs {lacking} pods, and has {present}."),
        };
        unfit.extend(free.drain(placeable..).map(|(pod, _)| (pod, Some(Delay::new("WaitingForGang", &rest)))));
        (group, lacking)
    }

    pub(super) fn at_queue(&mut self, key: &str, mut queue: Queue) {
        let ((group, lacking), Queue { free, unfit }) = (self.gather(key, &mut queue), queue);
        let (mirror, mut seats) = (self.mirror, Seats::default());
        mirror
            .family(key)
            .filter(|job| self.is_vacating(job))
            .for_each(|job| seats.0.entry(part_done_by(job)).or_default().push_back(job));
        let (mut gangs, mut spare) = (free.chunks(lacking), unfit.len());
        let keys: HashSet<&str> =
            mirror.family(key).filter_map(|job| Some(job.origin.as_ref()?.key.as_str())).collect();
        while let Some(pods) = gangs.next() {
            let gang = Gang {
                pods,
                group: &group,
                cluster: self.cluster,
                facts: &self.planner.facts,
                settings: self.settings,
            };
            let part = if lacking == 1 { part_of(pods[0].0) } else { String::new() };
            let subject = Subject::Pods(pods[0].0.uid.clone(), key.to_owned());
            let refusal = self
                .planner
                .refused
                .get(&subject)
                .map(|(why, _)| Delay::new("Refused", format_args!("Muster refused it: {why}.")));
            let (job, is_refused) = (gang.job(), refusal.is_some());
            let delay = match refusal.map_or(job, Err) {
                Err(delay) => {
                    is_refused.then(|| self.revisit());
                    spare += pods.len();
                    Some(delay)
                }
                Ok(job) => match seats.take(&part) {
                    Some(seat) if !seat.workers.is_empty() => {
                        gangs.by_ref().take(if lacking == 1 { seat.size as usize - 1 } else { 0 }).for_each(drop);
                        Some(Delay::new(
                            "Queued",
                            format_args!("Job {} is waiting for its last pods to stop.", seat.id),
                        ))
                    }
                    seat => self.offer(subject, job, seat, &keys, &part),
                },
            };
            delay.iter().for_each(|delay| pods.iter().for_each(|(pod, _)| self.explain(pod, delay)));
        }
        for seat in seats.0.into_values().flatten().filter(|seat| seat.workers.is_empty()) {
            if seat.pods() != v1::Pods::Awaited {
                self.tell(Kind::Pods(v1::PodsNews { job: seat.id, pods: v1::Pods::Awaited.into() }));
            } else if spare == 0 {
                self.give_up_on(seat);
            }
            spare = spare.saturating_sub(seat.size as usize);
        }
        unfit.iter().for_each(|(pod, delay)| delay.iter().for_each(|delay| self.explain(pod, delay)));
    }

    /// Returns why the pods wait, if they are their job's already and the leader has said.
    fn offer(
        &mut self,
        subject: Subject,
        mut job: v1::PodJob,
        seat: Option<&v1::MirroredJob>,
        keys: &HashSet<&str>,
        part: &str,
    ) -> Option<Delay> {
        let origin = job.spec.as_mut()?.origin.as_mut()?;
        if let Some(seat) = seat.filter(|seat| {
            seat.pods() == v1::Pods::Ready && seat.origin.as_ref().is_some_and(|own| own.revision == origin.revision)
        }) {
            let wait = self.mirror.waits.get(&seat.id)?;
            let message = format!("Job {0}: {1} `muster why {0}` has the present figures.", seat.id, wait.reason);
            return Some(Delay::new(if wait.lacks_hardware { "Unschedulable" } else { "Queued" }, message));
        }
        if let Subject::Pods(uid, _) = &subject {
            // A job can outlive the pod that it was submitted for, or pass that pod on to an older job.
            origin.key = (0..).map(|turn| format!("{uid}/{turn}/{part}")).find(|key| !keys.contains(key.as_str()))?;
        }
        self.plan.sightings.push((subject, Kind::Job(v1::PodJob { job: seat.map(|seat| seat.id), ..job })));
        None
    }

    /// Withdraws a job that has no pods, once it is clear that none will come.
    fn give_up_on(&mut self, job: &v1::MirroredJob) {
        let Some(origin) = &job.origin else { return };
        let (kind, name) = origin.workload.split_once(' ').unwrap_or_default();
        let objects = self.cluster.groups.get(&(origin.namespace.clone(), kind.to_owned(), name.to_owned()));
        let object = objects
            .into_iter()
            .flat_map(|objects| objects.values())
            .find(|object| kind != "Job" || Family::key(&origin.namespace, &object.uid) == origin.family);
        let is_watched = SOURCES.iter().any(|source| source.kind == kind);
        let (state, reason) = match object.map(|object| object.outcome) {
            Some(Some(true)) => (v1::JobState::Succeeded, format!("{} has completed", origin.workload)),
            Some(Some(false)) => (v1::JobState::Failed, format!("{} has failed", origin.workload)),
            // It may be suspended, or backing off.
            Some(None) if kind == "Job" => return self.revisit(),
            None if is_watched && kind != "PodGroup" || kind == "Pod" => {
                (v1::JobState::Cancelled, format!("{} was deleted", origin.workload))
            }
            _ if self.waited(format!("pods of {}", job.id)) < PODS_AWAITED_FOR => return,
            _ if job.failure.is_empty() => {
                (v1::JobState::Cancelled, "its pods were deleted, and no others came".to_owned())
            }
            _ => (v1::JobState::Failed, "no other pods came".to_owned()),
        };
        let reason = if state == v1::JobState::Failed && !job.failure.is_empty() {
            format!("{}; {reason}", job.failure)
        } else {
            reason
        };
        self.tell(Kind::Withdrawal(v1::Withdrawal { job: job.id, state: state.into(), reason }));
    }

    /// Figures in a message change all the time, and are not worth a write.
    fn explain(&mut self, pod: &Pod, delay: &Delay) {
        let wording = |message: &'_ str| message.replace(|c: char| c.is_ascii_digit(), "");
        let is_told = pod.condition("PodScheduled").is_some_and(|told| {
            told.reason.as_deref() == Some(delay.reason)
                && told.message.as_deref().map(wording) == Some(wording(&delay.message))
        });
        if !is_told {
            self.act(format!("explain {}", pod.uid), Action::Explain { pod: pod.into(), delay: delay.clone() });
        }
    }
}
