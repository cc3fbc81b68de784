//! What a simulation is given.

use muster_ledger::{Name, Shared, Span, Submission, Time};
use muster_manifest::{Cluster, Expectation, Incident, Scenario};

#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub cluster: Cluster,
    /// Jobs that are submitted at one instant go in this order.
    pub jobs: Vec<SimJob>,
    pub incidents: Vec<Incident>,
    pub expectations: Vec<Expectation>,
}

#[derive(Clone, Debug)]
pub struct SimJob {
    pub name: Name,
    pub user: Name,
    pub submit: Time,
    /// Hidden from the scheduler.
    pub duration: Span,
    /// Many jobs share one. Its name is not used.
    pub submission: Shared<Submission>,
    /// Positions in the list of jobs, and whether each must succeed.
    pub after: Vec<(usize, bool)>,
}

impl From<Scenario> for Workload {
    fn from(Scenario { cluster, jobs, incidents, expectations }: Scenario) -> Self {
        let job = |job: muster_manifest::ScenarioJob| SimJob {
            name: job.submission.spec.name.clone(),
            user: job.user,
            submit: job.submit,
            duration: job.duration,
            submission: job.submission.into(),
            after: job.after,
        };
        Self { cluster, jobs: jobs.into_iter().map(job).collect(), incidents, expectations }
    }
}
