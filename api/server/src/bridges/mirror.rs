//! One cluster's part of the state, and what has changed in it since its bridge was last told.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use muster_consensus::View;
use muster_ledger::{Attempt, Event, Job, JobId, Name, Node, NodeId, Severity, State, StopCause};
use muster_proto::{convert, v1};
use muster_security::ClusterKey;
use tokio::sync::Notify;
use tonic::Status;

use crate::executors::launch;
use crate::leading::Term;
use crate::lock;

#[derive(Default)]
struct Touched {
    view: Option<Arc<View>>,
    jobs: BTreeSet<JobId>,
    nodes: BTreeSet<NodeId>,
}

pub struct Mirror {
    cluster: Name,
    touched: Arc<(Mutex<Touched>, Notify)>,
    /// The jobs that the bridge knows of. Nothing, until it has been told anything.
    sent: Option<BTreeSet<JobId>>,
}

impl Mirror {
    pub fn new(term: &Term, cluster: Name) -> Self {
        let touched = Arc::<(Mutex<Touched>, Notify)>::default();
        let observed = Arc::downgrade(&touched);
        let first = term.replica.observe(move |view, events| {
            let Some(shared) = observed.upgrade() else { return false };
            let mut touched = lock(&shared.0);
            touched.view = Some(view.clone());
            for event in events {
                match event {
                    Event::Job(job, _) => _ = touched.jobs.insert(*job),
                    Event::Node(node, _) => _ = touched.nodes.insert(*node),
                    _ => {}
                }
            }
            shared.1.notify_one();
            true
        });
        lock(&touched.0).view.get_or_insert(first);
        Self { cluster, touched, sent: None }
    }

    pub async fn changed(&self) {
        self.touched.1.notified().await;
    }

    /// Nothing, if there is nothing to tell.
    pub fn changes(
        &mut self,
        key: &ClusterKey,
        answer: Option<v1::orders::Answer>,
    ) -> Result<Option<v1::Orders>, Status> {
        let Touched { view, mut jobs, mut nodes } = {
            let mut touched = lock(&self.touched.0);
            let view = touched.view.clone();
            std::mem::replace(&mut *touched, Touched { view, ..Touched::default() })
        };
        let (state, is_first) = (&view.expect("it was set at the start").state, self.sent.is_none());
        if is_first {
            jobs.extend(state.jobs(..).filter(|job| self.concerns(state, job)).map(|job| job.id));
            nodes.extend(state.nodes().map(|node| node.id));
        }
        let own =
            nodes.into_iter().filter_map(|id| state.node(id)).filter(|node| node.spec.is_bridged_by(&self.cluster));
        let mut orders = v1::Orders { answer, nodes: own.map(|own| node(own)).collect(), ..Default::default() };
        let mut sent = self.sent.take().unwrap_or_default();
        for id in jobs {
            match state.job(id).filter(|job| self.concerns(state, job)) {
                Some(own) => {
                    sent.insert(id);
                    orders.jobs.push(job(own, state, key)?);
                }
                None => orders.dropped.extend(sent.take(&id).map(|id| id.0)),
            }
        }
        self.sent = Some(sent);
        let (cluster_id, epoch) = (state.cluster().unwrap_or_default().0, state.epoch());
        Ok((is_first || orders != v1::Orders::default()).then_some(v1::Orders { cluster_id, epoch, ..orders }))
    }

    fn concerns(&self, state: &State, job: &Job) -> bool {
        let first_node = || state.node(job.live_attempt()?.workers.first()?.slot.node);
        match &job.spec.origin {
            Some(origin) => origin.cluster == self.cluster,
            None => first_node().is_some_and(|node| node.spec.is_bridged_by(&self.cluster)),
        }
    }
}

fn node(node: &Node) -> v1::MirroredNode {
    let verdicts = node
        .isolations
        .iter()
        .map(|isolation| &isolation.verdict)
        .filter(|verdict| verdict.severity > Severity::Occupied);
    let verdict = verdicts.max_by_key(|verdict| verdict.severity).map(|verdict| verdict.cause.to_string());
    let (name, state) = (node.spec.name.to_string(), convert::node_state(node, false).into());
    v1::MirroredNode { name, state, verdict: verdict.unwrap_or_default() }
}

fn stop_for(cause: &StopCause) -> v1::Stop {
    match cause {
        StopCause::Preempted { .. } => v1::Stop::Preempt,
        StopCause::Moved(_) | StopCause::Idle => v1::Stop::Evict,
        StopCause::TimeLimit => v1::Stop::Fail,
        _ => v1::Stop::Delete,
    }
}

fn job(job: &Job, state: &State, key: &ClusterKey) -> Result<v1::MirroredJob, Status> {
    let (attempt, mut workers) = (job.live_attempt(), Vec::new());
    for (rank, worker) in attempt.iter().flat_map(|attempt| attempt.workers.iter().enumerate()) {
        let Some(id) = job.live_attempt_id().map(|attempt| attempt.worker(rank)) else { continue };
        let is_to_make = job.spec.origin.is_none() && worker.pod.is_none() && worker.exit.is_none();
        workers.push(v1::MirroredWorker {
            id: Some(id.into()),
            node: state.node_name(worker.slot.node).to_owned(),
            role: job.spec.demand.role_of(rank).name.as_deref().unwrap_or_default().to_owned(),
            pod: worker.pod.as_deref().map(Into::into),
            started: worker.running,
            ready: job.passes_check(),
            ended: worker.exit.is_some(),
            reported: worker.reported,
            hitch: worker.hitch.as_ref().map(|hitch| hitch.reason.to_string()).unwrap_or_default(),
            launch: if is_to_make { launch(state, id, job, key)? } else { None },
        });
    }
    let before = job.attempts.iter().rfind(|attempt| !attempt.is_live());
    let failed = before.filter(|attempt| matches!(attempt.cause(), Some(StopCause::WorkerFailed { .. })));
    Ok(v1::MirroredJob {
        id: job.id.0,
        grace: job.spec.grace.as_seconds(),
        origin: job.spec.origin.as_deref().map(Into::into),
        pods: v1::Pods::from(job.pods).into(),
        size: job.spec.demand.worker_count() as u32,
        checkpoints: job.checkpoints.iter().map(|saved| saved.path.to_string()).collect(),
        failure: failed.and_then(Attempt::describe_stop).unwrap_or_default(),
        workers,
        follows_loss: before.and_then(Attempt::cause) == Some(&StopCause::NodeLost),
        stop: attempt.and_then(Attempt::cause).map(stop_for).unwrap_or_default().into(),
        stop_reason: attempt.and_then(Attempt::describe_stop).unwrap_or_default(),
        resume_from: attempt.and_then(|attempt| attempt.resume_from.as_deref()).map(str::to_owned),
    })
}
