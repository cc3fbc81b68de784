//! What a bridge has seen of its cluster's pods. It can touch only its own cluster's nodes, and the jobs that came from
//! there or are placed there.

use super::Step;
use crate::{
    Batch, Ending, Hitch, Invalid, Job, JobEvent, JobId, JobSpec, Name, NodeId, Pod, Pods, Rejection, Shared, Sighting,
    StopCause, WorkerId,
};

impl Step<'_> {
    /// Returns the job that it submitted, if any.
    pub(super) fn take_sighting(&mut self, cluster: &Name, sighting: &Sighting) -> Result<Option<JobId>, Rejection> {
        match sighting {
            Sighting::Node(spec) => self.describe_node(cluster, spec)?,
            Sighting::NodeGone(name) => {
                self.bridged_node(cluster, name)?;
                self.lose_node(name)?;
                self.declare_dead(name)?;
            }
            Sighting::Submit(spec) => return self.submit_pods(cluster, spec),
            Sighting::Revise(job, spec) => self.revise(cluster, *job, spec)?,
            Sighting::Pods(job, pods) => self.set_pods(cluster, *job, *pods)?,
            Sighting::Withdraw(job, ending, why) => self.withdraw(cluster, *job, *ending, why)?,
            Sighting::Claim(worker, pod) => self.claim(cluster, *worker, pod)?,
            Sighting::Hitch(worker, hitch) => self.note_hitch(cluster, *worker, hitch.as_deref()),
            Sighting::Report(report) => {
                self.node_of(cluster, report.worker).into_iter().for_each(|node| self.take_report(node, report))
            }
        }
        Ok(None)
    }

    fn node_of(&self, cluster: &Name, worker: WorkerId) -> Option<NodeId> {
        let node = self.state.node(self.live_worker(worker)?.slot.node)?;
        node.spec.is_bridged_by(cluster).then_some(node.id)
    }

    fn job_from(&self, cluster: &Name, id: JobId) -> Result<Shared<Job>, Rejection> {
        let job = self.state.live_job(id)?;
        let is_own = job.spec.origin.as_ref().is_some_and(|origin| origin.cluster == *cluster);
        is_own.then(|| job.clone()).ok_or(Rejection::NoSuchJob(id))
    }

    fn submit_pods(&mut self, cluster: &Name, spec: &JobSpec) -> Result<Option<JobId>, Rejection> {
        let origin = spec.origin.as_ref().filter(|origin| origin.cluster == *cluster);
        let origin = origin.ok_or_else(|| Invalid::new("origin", "must be the bridge's own cluster"))?;
        if self.state.derived.origins.contains(&(origin.cluster.clone(), origin.key.clone())) {
            return Ok(None);
        }
        Ok(self.submit(&Batch::of([spec.clone().into()]))?.pop())
    }

    fn revise(&mut self, cluster: &Name, id: JobId, spec: &JobSpec) -> Result<(), Rejection> {
        let mut job = Job::clone(&*self.job_from(cluster, id)?);
        if job.live_attempt().is_some() {
            return Err(Rejection::JobNotWaiting(id));
        }
        // What a team has used stays that team's, so these pods begin a job of their own.
        if spec.team != job.spec.team {
            return self.withdraw(
                cluster,
                id,
                Ending::Cancelled,
                &format!("its pods went to team {}", spec.team).into(),
            );
        }
        spec.check().and_then(|()| self.state.config.check_job(spec))?;
        let mut origin = job.spec.origin.clone();
        origin.iter_mut().zip(&spec.origin).for_each(|(own, given)| own.revision = given.revision);
        if spec.demand != job.spec.demand {
            self.drop_hold(id);
            job.hold = None;
        }
        self.state.derived.remove_job(&job);
        job.priority = if spec.priority == job.spec.priority { job.priority } else { spec.priority };
        let grace = spec.grace.min(self.state.config.policy.max_grace);
        // What it has used is in the books under its project.
        let project = if job.attempts.is_empty() { &spec.project } else { &job.spec.project }.clone();
        (job.spec, job.pods) =
            (JobSpec { origin, grace, project, inherited: None, ..spec.clone() }.into(), Pods::Ready);
        job.serving = crate::Serving::of(&job.spec);
        self.state.derived.add_job(&mut job);
        self.state.jobs.insert(id, job);
        self.announce(id, JobEvent::Pods(Pods::Ready));
        Ok(())
    }

    fn set_pods(&mut self, cluster: &Name, id: JobId, pods: Pods) -> Result<(), Rejection> {
        let job = self.job_from(cluster, id)?;
        let attempt = job.live_attempt();
        if attempt.is_some() == (pods == Pods::Awaited) {
            return Err(Rejection::JobNotWaiting(id));
        }
        // A preemption that was planned before the budget was heard of is called off, so that other victims are found.
        let whole = attempt
            .filter(|attempt| pods == Pods::Shielded && attempt.workers.iter().all(|worker| worker.exit.is_none()));
        if let Some(StopCause::Preempted { by, .. }) = whole.and_then(|attempt| attempt.cause()) {
            self.update_attempt(id, |attempt| attempt.stop = None);
            [*by, id].into_iter().for_each(|job| self.drop_hold(job));
        }
        self.state.jobs.update(&id, |job| {
            job.unblocked = if job.pods == Pods::Awaited { Some(self.now) } else { job.unblocked };
            job.pods = pods;
        });
        self.announce(id, JobEvent::Pods(pods));
        Ok(())
    }

    fn withdraw(&mut self, cluster: &Name, id: JobId, ending: Ending, why: &Name) -> Result<(), Rejection> {
        why.check_text("reason")?;
        if self.job_from(cluster, id)?.live_attempt().is_some() {
            return Err(Rejection::JobNotWaiting(id));
        }
        self.end(id, ending, Some(why.clone()));
        Ok(())
    }

    /// As with a report, one that is late or brings no news changes nothing.
    fn note_hitch(&mut self, cluster: &Name, id: WorkerId, hitch: Option<&Hitch>) {
        let worker = self.node_of(cluster, id).and(self.live_worker(id));
        if worker.is_some_and(|worker| worker.hitch.as_deref() != hitch) {
            self.update_worker(id, |worker| worker.hitch = hitch.cloned().map(Box::new));
            self.announce(id.attempt.job, JobEvent::Hitch(id.rank, hitch.map(|hitch| hitch.reason.clone())));
        }
    }

    fn claim(&mut self, cluster: &Name, id: WorkerId, pod: &Pod) -> Result<(), Rejection> {
        pod.uid.check_text("uid")?;
        let is_open = self.node_of(cluster, id).and(self.live_worker(id)).is_some_and(|worker| worker.pod.is_none());
        if !is_open {
            return Err(Rejection::StaleAttempt(id.attempt));
        }
        self.update_worker(id, |worker| worker.pod = Some(Box::new(pod.clone())));
        self.announce(id.attempt.job, JobEvent::Claimed(id.rank, pod.name.clone()));
        Ok(())
    }
}
