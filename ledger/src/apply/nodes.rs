//! Nodes coming, going and being judged.

use std::collections::BTreeSet;

use super::Step;
use crate::{
    Event, Exit, Gpu, GpuSet, Incarnation, Invalid, Isolation, JobEvent, KnownWorker, Name, News, Node, NodeEvent,
    NodeId, OnLost, Presence, Registration, Rejection, Report, Shared, StopCause, Stray, WorkerId,
};

impl Step<'_> {
    fn node_named(&self, name: &Name) -> Result<Shared<Node>, Rejection> {
        self.state.node_named(name).cloned().ok_or_else(|| Rejection::NoSuchNode(name.clone()))
    }

    fn residents(&self, node: NodeId) -> Vec<WorkerId> {
        self.state.workers_on(node).collect()
    }

    pub(super) fn register(&mut self, registration: &Registration) -> Result<(), Rejection> {
        let Registration { spec, incarnation, workers } = registration;
        spec.check()?;
        let before = self.state.node_named(&spec.name).cloned();
        let id = before.as_ref().map_or(NodeId(self.state.nodes.len() as u32), |node| node.id);
        let replaces = before.as_ref().is_some_and(|node| node.incarnation != *incarnation);
        let residents = self.residents(id);
        let must_not_repeat =
            |worker: &&WorkerId| self.state.job(worker.attempt.job).is_some_and(|job| job.spec.on_lost == OnLost::Wait);
        if let Some(worker) = residents.iter().find(must_not_repeat).filter(|_| replaces) {
            return Err(Rejection::PredecessorMayRun { node: spec.name.clone(), job: worker.attempt.job });
        }

        let mut node = Node {
            id,
            spec: spec.clone(),
            incarnation: *incarnation,
            presence: Presence::Present,
            missing: GpuSet::EMPTY,
            isolations: Vec::new(),
            strays: Vec::new(),
        };
        if let Some(before) = &before {
            keep_positions(&mut node, before, !residents.is_empty());
            let load = self.state.derived.load_mut(id);
            before.strays.iter().for_each(|stray| load.remove(&stray.size, stray.gpus));
        }
        let known: BTreeSet<WorkerId> = workers.iter().map(|worker| worker.id).collect();
        for worker in residents {
            let Some(record) = self.live_worker(worker).cloned() else { continue };
            if replaces || (record.running && !known.contains(&worker)) {
                self.end_worker(worker, Exit::Lost);
            } else if record.lost {
                self.update_worker(worker, |record| record.lost = false);
                self.announce(worker.attempt.job, JobEvent::WorkerFound(worker.rank));
            }
        }
        for worker in workers {
            let adopted = self.live_worker(worker.id).is_some_and(|record| record.slot.node == id);
            if !adopted && node.strays.iter().all(|stray| stray.worker != worker.id) {
                node.strays.push(self.stray(&node, worker));
            }
        }
        let load = self.state.derived.load_mut(id);
        node.strays.iter().for_each(|stray| load.add(&stray.size, stray.gpus));
        let missing = node.missing;
        self.state.derived.node_ids.insert(spec.name.clone(), id);
        self.state.nodes.insert(id, node);
        self.events.push(Event::Node(id, NodeEvent::Registered));
        self.evacuate(id, Some(missing), &"its GPU is missing".into());
        Ok(())
    }

    fn stray(&self, node: &Node, worker: &KnownWorker) -> Stray {
        let attempt = worker.id.attempt;
        let superseded = match self.state.job(attempt.job) {
            Some(job) => attempt.number as usize <= job.attempts.len(),
            None => attempt.job <= self.state.last_job(),
        };
        let gpus = node.spec.gpus.iter().enumerate().filter(|(_, gpu)| worker.gpus.contains(&gpu.uuid));
        // An executor's word must not be able to overflow the node's load.
        let mut size = worker.size.clone();
        (size.cpus.0, size.memory.0) = (size.cpus.0.min(1 << 32), size.memory.0.min(1 << 50));
        Stray { worker: worker.id, gpus: gpus.map(|(position, _)| position).collect(), size, superseded }
    }

    pub(super) fn lose_node(&mut self, name: &Name) -> Result<(), Rejection> {
        let node = self.node_named(name)?;
        if node.presence != Presence::Present {
            return Ok(());
        }
        self.state.nodes.update(&node.id, |node| node.presence = Presence::Lost);
        self.events.push(Event::Node(node.id, NodeEvent::Lost));
        for worker in self.residents(node.id) {
            self.update_worker(worker, |worker| worker.lost = true);
            self.announce(worker.attempt.job, JobEvent::WorkerLost(worker.rank));
            self.settle(worker.attempt.job);
        }
        Ok(())
    }

    pub(super) fn declare_dead(&mut self, name: &Name) -> Result<(), Rejection> {
        let node = self.node_named(name)?;
        if node.presence == Presence::Present {
            return Err(Rejection::NodeNotLost(name.clone()));
        }
        self.state.nodes.update(&node.id, |node| node.presence = Presence::Dead);
        self.events.push(Event::Node(node.id, NodeEvent::DeclaredDead));
        for worker in self.residents(node.id) {
            self.end_worker(worker, Exit::Lost);
        }
        Ok(())
    }

    pub(super) fn judge(&mut self, name: &Name, gpu: Option<u8>, unfit: Option<&Name>) -> Result<(), Rejection> {
        let node = self.node_named(name)?;
        let exists = gpu.is_none_or(|gpu| usize::from(gpu) < node.spec.gpus.len());
        Invalid::unless(exists, "gpu", format_args!("node {name} has {} GPUs, counted from 0", node.spec.gpus.len()))?;
        unfit.iter().try_for_each(|reason| reason.check_text("reason"))?;

        let since = self.now;
        self.state.nodes.update(&node.id, |node| {
            node.isolations.retain(|isolation| isolation.gpu != gpu);
            node.isolations.extend(unfit.map(|reason| Isolation { gpu, reason: reason.clone(), since }));
        });
        self.events.push(Event::Node(node.id, NodeEvent::Verdict { gpu, unfit: unfit.cloned() }));
        if let Some(reason) = unfit {
            self.evacuate(node.id, gpu.map(|gpu| [usize::from(gpu)].into_iter().collect()), reason);
        }
        Ok(())
    }

    /// Stops the attempts that use any of `gpus`, or with none given any part of the node.
    fn evacuate(&mut self, node: NodeId, gpus: Option<GpuSet>, reason: &Name) {
        for id in self.residents(node) {
            if self.live_worker(id).is_some_and(|worker| gpus.is_none_or(|gpus| !worker.slot.gpus.and(gpus).is_empty()))
            {
                self.stop(id.attempt.job, StopCause::HardwareFault(reason.clone()));
            }
        }
    }

    pub(super) fn take_reports(
        &mut self,
        name: &Name,
        incarnation: Incarnation,
        reports: &[Report],
    ) -> Result<(), Rejection> {
        let node = self.node_named(name)?;
        if node.incarnation != incarnation {
            return Err(Rejection::StaleIncarnation(name.clone()));
        }
        let (id, had_strays) = (node.id, !node.strays.is_empty());
        for report in reports {
            self.take_report(id, report);
            if had_strays && matches!(report.news, News::Ended(_)) {
                self.end_stray(id, report.worker);
            }
        }
        Ok(())
    }

    fn end_stray(&mut self, id: NodeId, worker: WorkerId) {
        let ended = self
            .state
            .nodes
            .update(&id, |node| Some(node.strays.remove(node.strays.iter().position(|stray| stray.worker == worker)?)));
        if let Some(stray) = ended.flatten() {
            self.state.derived.load_mut(id).remove(&stray.size, stray.gpus);
            self.events.push(Event::Node(id, NodeEvent::StrayEnded(worker.attempt.job)));
        }
    }
}

/// Placements and verdicts name GPUs by position, so each GPU that the node had before keeps its own, even when the
/// executor lists them in another order or lacks one. A new GPU takes a missing one's place only on an empty node.
fn keep_positions(node: &mut Node, before: &Node, occupied: bool) {
    let mut gpus: Vec<Gpu> = before.spec.gpus.clone();
    let mut missing: GpuSet = (0..gpus.len()).collect();
    let mut replaced = GpuSet::EMPTY;
    let (kept, added): (Vec<Gpu>, Vec<Gpu>) =
        node.spec.gpus.drain(..).partition(|gpu| before.spec.gpus.iter().any(|old| old.uuid == gpu.uuid));
    for gpu in kept.into_iter().chain(added) {
        let own = gpus.iter().position(|old| old.uuid == gpu.uuid);
        match own.or_else(|| missing.iter().next().filter(|_| !occupied)) {
            Some(position) => {
                let place = [position].into_iter().collect();
                missing = missing.without(place);
                replaced = if own.is_none() { replaced.or(place) } else { replaced };
                gpus[position] = gpu;
            }
            None if gpus.len() < GpuSet::CAPACITY => gpus.push(gpu),
            None => {}
        }
    }
    (node.spec.gpus, node.missing) = (gpus, missing);
    let still_applies = |isolation: &&Isolation| isolation.gpu.is_none_or(|gpu| !replaced.contains(gpu.into()));
    node.isolations = before.isolations.iter().filter(still_applies).cloned().collect();
}
