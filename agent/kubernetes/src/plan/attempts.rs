//! A live attempt: its workers get pods, the pods are bound or stopped, and what becomes of them is reported.

use std::collections::HashMap;
use std::time::Duration;

use muster_ledger::{Exit, Name, News, Report};
use muster_proto::v1;
use muster_proto::v1::sighting::Kind;

use super::binding::bind_task;
use super::queue::{Queue, part_done_by};
use super::{Look, stop_task};
use crate::act::{Action, DISRUPTION, DISRUPTION_REASON};
use crate::read::gangs::part_of;
use crate::read::pod::{Phase, Pod};
use crate::read::selects;

/// An attempt that replaces one on a lost node is placed before its pods exist.
const PODS_AWAITED_FOR: Duration = Duration::from_secs(60);
const CANNOT_START: [&str; 4] =
    ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"];
const PULL_FAULTS: [&str; 2] = ["ErrImagePull", "ImagePullBackOff"];

pub fn refused(why: impl AsRef<str>) -> News {
    News::Ended(Exit::Refused(Name::one_line(why.as_ref())))
}

/// A kubelet goes to and fro between a try and its back-off for as long as the pod lasts, and that is no news.
fn is_new_hitch(known: &str, reason: &str, phase: Phase) -> bool {
    match (known, reason) {
        ("CrashLoopBackOff", "") => phase != Phase::Pending,
        // The pull's own fault gives the cause.
        (_, "ImagePullBackOff") => known.is_empty(),
        _ => reason != known,
    }
}

/// For a pod that has ended.
fn exit_of(pod: &Pod, was_stopped: bool) -> Exit {
    let mut codes =
        pod.containers().filter_map(|container| Some(container.state.as_ref()?.terminated.as_ref()?.exit_code));
    let status = pod.own.as_ref().map(|own| &own.status);
    let (reason, message) =
        status.map(|status| (status.reason.as_deref(), status.message.as_deref())).unwrap_or_default();
    let is_rejected = reason
        .is_some_and(|reason| reason != "Evicted" && reason != "DeadlineExceeded" && reason != "Terminated")
        && pod.containers().next().is_none();
    match pod.phase {
        Phase::Succeeded if !pod.is_terminating => Exit::Code(0),
        Phase::Succeeded if was_stopped => Exit::Obeyed,
        Phase::Failed if is_rejected => Exit::Refused(Name::one_line(&format!(
            "the kubelet rejected its pod: {}",
            message.or(reason).unwrap_or_default()
        ))),
        Phase::Failed if was_stopped || !pod.is_terminating => Exit::Code(codes.find(|code| *code != 0).unwrap_or(1)),
        _ => Exit::Deleted,
    }
}

impl Look<'_> {
    pub(super) fn report(&mut self, worker: &v1::MirroredWorker, news: News) {
        self.tell(Kind::Report((&Report { worker: worker.id.unwrap_or_default().into(), news }).into()));
    }

    pub(super) fn claim(&mut self, worker: &v1::MirroredWorker, pod: &Pod) {
        self.tell(Kind::Claim(v1::Claim { worker: worker.id, pod: Some(pod.reference()) }));
    }

    pub(super) fn at_attempt(&mut self, job: &v1::MirroredJob, queue: &mut Queue, refusals: &HashMap<String, String>) {
        let (cluster, is_stopping) = (self.cluster, job.stop() != v1::Stop::Unspecified);
        let (mut unbound, mut bound, mut is_whole) = (Vec::new(), Vec::new(), true);
        for worker in job.workers.iter().filter(|worker| !worker.ended) {
            let pod = worker.pod.as_ref().map(|pod| cluster.pods.get(&pod.uid));
            let refusal = match pod {
                None if is_stopping => Some(News::Ended(Exit::NeverStarted)),
                None => {
                    self.find_pod(job, worker, queue);
                    is_whole = false;
                    None
                }
                Some(None) => Some(News::Ended(Exit::Deleted)),
                Some(Some(pod)) => match &pod.node {
                    Some(node) if *node == worker.node => {
                        self.follow(job, worker, pod);
                        bound.extend(Some(pod).filter(|pod| !pod.has_ended()));
                        None
                    }
                    Some(node) => Some(refused(format!("something else bound its pod to {node}"))),
                    None if pod.is_leaving() => Some(refused("its pod was deleted before it was bound")),
                    None if is_stopping && self.planner.tasks.is_unsettled(&bind_task(job, worker), self.now) => {
                        self.revisit();
                        None
                    }
                    None if is_stopping => Some(News::Ended(Exit::NeverStarted)),
                    None => {
                        unbound.push((worker, pod));
                        refusals.get(&pod.uid).map(refused)
                    }
                },
            };
            if let Some(news) = refusal {
                self.report(worker, news);
                is_whole = false;
            }
        }
        // The bridge's own pods are made in turn, since the others need the first one's address.
        if job.origin.is_none() {
            unbound.chunks(1).for_each(|one| self.bind(job, one));
        } else if is_whole && !unbound.is_empty() {
            self.bind(job, &unbound);
        }
        self.heed_stop(job, &bound);
    }

    fn find_pod(&mut self, job: &v1::MirroredJob, worker: &v1::MirroredWorker, queue: &mut Queue) {
        let id = worker.id.unwrap_or_default();
        let does_its_part = |pod: &Pod| part_done_by(job).is_empty() || part_done_by(job) == part_of(pod);
        match queue.free.iter().position(|(pod, role)| role.name.as_deref() == Some(&worker.role) && does_its_part(pod))
        {
            _ if job.origin.is_none() => self.make_pod(job, worker),
            Some(position) => self.claim(worker, queue.free.remove(position).0),
            None if job.follows_loss
                && queue.free.is_empty()
                && self.waited(format!("pods of {}.{}", id.job, id.attempt)) < PODS_AWAITED_FOR => {}
            None => self.report(worker, refused("its pod has gone, or now asks for something else")),
        }
    }

    fn follow(&mut self, job: &v1::MirroredJob, worker: &v1::MirroredWorker, pod: &Pod) {
        let exit = pod.has_ended().then(|| exit_of(pod, job.stop() != v1::Stop::Unspecified));
        if !worker.started && pod.phase != Phase::Pending && !matches!(exit, Some(Exit::Refused(_))) {
            self.report(worker, News::Started { port: None });
        }
        let (reason, message) = pod.hitch().unwrap_or_default();
        if is_new_hitch(&worker.hitch, reason, pod.phase) {
            self.report(worker, News::Pulling(PULL_FAULTS.contains(&reason)));
            self.tell(Kind::Hitch(v1::Hitch { worker: worker.id, reason: reason.into(), message: message.into() }));
        }
        let is_ready = crate::read::deployment::is_ready(pod);
        if worker.ready == Some(!is_ready) {
            self.report(worker, News::Ready(is_ready));
        }
        if let Some(path) = pod.checkpoint() {
            // A bridge that has just started cannot tell which it has passed on, except from the log.
            let is_news = match self.planner.saved.insert(pod.uid.clone(), path.to_owned()) {
                Some(before) => before != path,
                None => pod.has_ended() || job.checkpoints.iter().all(|known| known != path),
            };
            is_news.then(|| self.report(worker, News::Checkpoint { path: path.into(), offset: worker.reported + 1 }));
        }
        let stuck = pod.waits().find(|waiting| {
            job.origin.is_none() && CANNOT_START.contains(&waiting.reason.as_deref().unwrap_or_default())
        });
        let stuck =
            stuck.map(|stuck| refused(stuck.message.as_deref().or(stuck.reason.as_deref()).unwrap_or_default()));
        if let Some(news) = exit.map(News::Ended).or(stuck) {
            let was_stopped = job.stop() != v1::Stop::Unspecified && pod.is_terminating;
            let scene = matches!(news, News::Ended(Exit::Code(1..))).then(|| crate::scene::of(pod, was_stopped));
            let report = Report { worker: worker.id.unwrap_or_default().into(), news };
            self.tell(Kind::Report(v1::Report { scene, ..v1::Report::from(&report) }));
        }
    }

    /// Whether some disruption budget would not let all of these pods go.
    fn is_shielded(&self, pods: &[&Pod]) -> bool {
        let Some(prefix) = pods.first().map(|pod| format!("{}/", pod.namespace)) else { return false };
        let mut budgets =
            self.cluster.budgets.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix));
        budgets.any(|(_, budget)| {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            let covered = pods
                .iter()
                .filter(|pod| pod.phase == Phase::Running && !pod.is_terminating && selects(selector, &pod.labels));
            covered.count() as i64 > budget.status.as_ref().map_or(0, |status| status.disruptions_allowed).into()
        })
    }

    /// `pods` are those that hold room.
    fn heed_stop(&mut self, job: &v1::MirroredJob, pods: &[&Pod]) {
        let has_begun = job.stop() != v1::Stop::Unspecified
            && (job.workers.iter().any(|worker| worker.ended)
                || pods
                    .iter()
                    .any(|pod| pod.is_terminating || self.planner.tasks.is_unsettled(&stop_task(pod), self.now)));
        let is_shielded = job.origin.is_some() && !has_begun && self.is_shielded(pods);
        if is_shielded != (job.pods() == v1::Pods::Shielded) {
            let pods = if is_shielded { v1::Pods::Shielded } else { v1::Pods::Ready };
            self.tell(Kind::Pods(v1::PodsNews { job: job.id, pods: pods.into() }));
        }
        for pod in pods.iter().filter(|pod| !pod.is_terminating) {
            let is_marked = pod
                .condition(DISRUPTION)
                .is_some_and(|mark| mark.status == "True" && mark.reason.as_deref() == Some(DISRUPTION_REASON));
            match job.stop() {
                v1::Stop::Delete | v1::Stop::Fail => self.act(stop_task(pod), Action::stop(pod, job)),
                v1::Stop::Preempt | v1::Stop::Evict if !is_shielded => self.act(stop_task(pod), Action::stop(pod, job)),
                _ if is_marked => self.act(format!("spare {}", pod.uid), Action::Spare { pod: (*pod).into() }),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_that_fails_again_and_again_is_news_once() {
        let (pull, back_off) = ("ErrImagePull", "ImagePullBackOff");
        let (mut known, mut told) = ("", Vec::new());
        for reason in ["", back_off, pull, back_off, pull, back_off, "CreateContainerConfigError", "", ""] {
            if is_new_hitch(known, reason, Phase::Pending) {
                known = reason;
                told.push(reason);
            }
        }
        assert_eq!(told, [back_off, pull, "CreateContainerConfigError", ""]);
    }

    #[test]
    fn an_init_container_that_keeps_crashing_is_a_hitch_until_its_pod_starts() {
        assert!(!is_new_hitch("CrashLoopBackOff", "", Phase::Pending));
        assert!(is_new_hitch("CrashLoopBackOff", "", Phase::Running));
    }
}
