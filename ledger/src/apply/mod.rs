//! The state machine. Each command is checked in full before anything is changed.

mod attempts;
mod endings;
mod jobs;
mod nodes;
mod plans;
mod requests;

pub use requests::{REQUESTS_KEPT, REQUESTS_KEPT_FOR};

use crate::{
    Command, ConfigChange, Entry, Event, Job, JobEvent, JobId, Name, Principal, RULES_VERSION, Rejection, Shared,
    State, Time,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The ids of submitted jobs.
    pub jobs: Vec<JobId>,
    /// The decisions of a plan that were rejected, by position.
    pub rejected: Vec<(usize, Rejection)>,
}

#[derive(Clone, Debug)]
pub struct Applied {
    pub result: Result<Outcome, Rejection>,
    pub events: Vec<Event>,
    /// Jobs that ended, and so left the state.
    pub ended: Vec<Shared<Job>>,
}

/// One entry being applied.
struct Step<'a> {
    state: &'a mut State,
    now: Time,
    principal: &'a Principal,
    events: Vec<Event>,
    ended: Vec<Shared<Job>>,
}

impl State {
    pub fn apply(&mut self, entry: &Entry) -> Applied {
        let now = entry.time.max(self.header.time);
        self.header.time = now;
        let mut step = Step { state: self, now, principal: &entry.principal, events: Vec::new(), ended: Vec::new() };
        let result = step.once(entry, |step| step.run(&entry.command));
        step.follow_endings();
        Applied { result, events: step.events, ended: step.ended }
    }

    /// The configuration that a change would lead to.
    pub fn check_config(&self, change: &ConfigChange) -> Result<crate::Config, Rejection> {
        let config = self.config.changed(change)?;
        let orphaned = |team: &&Name| !config.has_team(team) && self.derived.team_jobs.contains_key(*team);
        match self.config.teams.keys().find(orphaned) {
            Some(team) => Err(Rejection::TeamInUse(team.clone())),
            None => Ok(config),
        }
    }

    fn live_job(&self, id: JobId) -> Result<&Shared<Job>, Rejection> {
        let existed = (JobId(1)..=self.header.last_job).contains(&id);
        self.job(id).ok_or(if existed { Rejection::JobEnded(id) } else { Rejection::NoSuchJob(id) })
    }
}

impl Step<'_> {
    fn run(&mut self, command: &Command) -> Result<Outcome, Rejection> {
        let mut outcome = Outcome::default();
        match command {
            Command::Begin { cluster, rules, replica } => {
                if *rules > RULES_VERSION {
                    return Err(Rejection::UnsupportedRules(*rules));
                }
                let header = &mut self.state.header;
                header.cluster.get_or_insert(*cluster);
                header.rules = header.rules.max(*rules);
                self.events.push(Event::LeaderBegan(*replica));
            }
            Command::Submit(batch) => outcome.jobs = self.submit(batch)?,
            Command::Cancel(job) => self.cancel(*job)?,
            Command::Amend { job, priority, held } => self.amend(*job, *priority, *held)?,
            Command::Configure(change) => {
                let config = self.state.check_config(change)?;
                self.state.set_config(config);
                self.events.push(Event::Configured);
            }
            Command::Register(registration) => self.register(registration)?,
            Command::NodeLost(node) => self.lose_node(node)?,
            Command::DeclareDead(node) => self.declare_dead(node)?,
            Command::Verdict { node, gpu, unfit } => self.judge(node, *gpu, unfit.as_ref())?,
            Command::Report { node, incarnation, reports } => self.take_reports(node, *incarnation, reports)?,
            Command::Plan(decisions) => {
                let results = decisions.iter().map(|decision| self.decide(decision)).enumerate();
                outcome.rejected = results.filter_map(|(position, result)| Some((position, result.err()?))).collect();
            }
            Command::Expire(attempts) => attempts.iter().for_each(|attempt| self.expire(*attempt)),
        }
        Ok(outcome)
    }

    fn announce(&mut self, job: JobId, event: JobEvent) {
        self.events.push(Event::Job(job, event));
    }
}
