//! Why a job waits, put into words. The finding comes from a pass, the same code that made it wait.

use muster_ledger::{
    Job, JobId, JobState, Name, PODS_AWAITED_FOR, Pods, Preempt, State, StopCause, Time, counted, some_of,
};

use crate::Scheduler;
use crate::pass::{Finding, Pass, Wait};
use crate::sharing::{Limit, Taker, Waiting, budgets};
use crate::survey::Survey;

const ITEMS_NAMED: usize = 5;

/// The kind of answer, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    NotWaiting,
    Starting,
    Held,
    Pods,
    Dependency,
    ArrayLimit,
    Service,
    Backoff,
    NodeLost,
    Victims,
    NoFit,
    Quota,
    Limit,
    Budget,
    Reserved,
    Window,
    Room,
}

impl Reason {
    pub fn word(self) -> &'static str {
        match self {
            Self::NotWaiting => "not_waiting",
            Self::Starting => "starting",
            Self::Held => "held",
            Self::Pods => "pods",
            Self::Dependency => "dependency",
            Self::ArrayLimit => "array_limit",
            Self::Service => "service",
            Self::Backoff => "backoff",
            Self::NodeLost => "node_lost",
            Self::Victims => "victims",
            Self::NoFit => "no_fit",
            Self::Quota => "quota",
            Self::Limit => "limit",
            Self::Budget => "budget",
            Self::Reserved => "reserved",
            Self::Window => "window",
            Self::Room => "room",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub reason: Reason,
    /// One plain sentence.
    pub summary: String,
    pub details: Vec<String>,
    pub ahead: Vec<JobId>,
    pub estimate: Option<Estimate>,
    /// More nodes are what it waits for, and not quota, a limit or a turn.
    pub lacks_hardware: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub start: Time,
    pub assumes: String,
}

impl Explanation {
    fn new(reason: Reason, summary: impl ToString) -> Self {
        Self {
            reason,
            summary: summary.to_string(),
            details: Vec::new(),
            ahead: Vec::new(),
            estimate: None,
            lacks_hardware: false,
        }
    }

    fn expecting(self, start: Time, assumes: &str) -> Self {
        Self { estimate: Some(Estimate { start, assumes: assumes.to_owned() }), ..self }
    }
}

fn jobs(ids: &[JobId]) -> String {
    format!("{} {}", if ids.len() == 1 { "job" } else { "jobs" }, some_of(ids, ITEMS_NAMED))
}

/// Only Kubernetes can start a pod that is bound, so that is where to look.
pub(crate) fn explain_unstarted_pod(job: &Job) -> Option<Explanation> {
    let (namespace, name) = job.laggard()?.1.pod.as_ref()?.name.split_once('/')?;
    let summary = format!("It is placed, but {}.", job.describe_delay()?);
    let details = vec![format!("`kubectl describe pod -n {namespace} {name}` says more.")];
    Some(Explanation { details, ..Explanation::new(Reason::Pods, summary) })
}

impl Scheduler {
    /// `job` may have ended, and so not be in `state`.
    pub fn explain(&mut self, state: &State, job: &Job, now: Time) -> Explanation {
        self.advance(state, now);
        let mut explanation = match self.queue.get(job.id).copied() {
            Some(waiting) => self.explain_wait(state, job, waiting),
            None => crate::serving::explain(state, job).unwrap_or_else(|| self.explain_standing(state, job)),
        };
        let stopped = job.attempts.iter().rev().find(|attempt| attempt.stop.is_some());
        if let Some((attempt, how)) = stopped.and_then(|attempt| Some((attempt, attempt.describe_stop()?))) {
            let by = match attempt.cause() {
                Some(StopCause::Preempted { by, .. }) => state.job(*by),
                _ => None,
            };
            let by = by
                .map(|by| format!(" Job {} is {:?}, from {} of team {}.", by.id, by.spec.name, by.owner, by.spec.team));
            let ago = attempt.stop.as_ref().map(|stop| (self.now - stop.at).rounded()).unwrap_or_default();
            explanation.details.push(format!(
                "Attempt {} stopped {ago} ago: {how}.{}",
                attempt.number,
                by.unwrap_or_default()
            ));
        }
        explanation
    }

    /// For a job that is not in the queue.
    fn explain_standing(&self, state: &State, job: &Job) -> Explanation {
        let array = job
            .member
            .and_then(|member| state.job(member.array))
            .filter(|_| job.member.is_some_and(|member| member.gated));
        let awaiting: Vec<JobId> =
            array.map_or(job, |array| array).awaiting.iter().map(|dependency| dependency.job).collect();
        match job.state() {
            JobState::Ended(ending) => {
                Explanation::new(Reason::NotWaiting, format!("It is not waiting: it has ended, as {ending}."))
            }
            JobState::Running => {
                if let Some(explanation) = explain_unstarted_pod(job) {
                    return explanation;
                }
                let claim = self.claims.get(job.id);
                let borrows = claim.is_some_and(|claim| !self.teams.is_covered(claim, self.now));
                let how = if borrows { "on borrowed GPUs, which can be taken back" } else { "within its team's quota" };
                Explanation::new(Reason::NotWaiting, format!("It is not waiting: it is running, {how}."))
            }
            JobState::Stopping => Explanation::new(Reason::NotWaiting, "It is waiting for its own workers to stop."),
            JobState::Unknown => {
                let lost =
                    job.live_attempt().into_iter().flat_map(|attempt| &attempt.workers).find(|worker| worker.lost);
                let node = lost.map_or("", |worker| state.node_name(worker.slot.node));
                let summary = format!(
                    "It may still be running on lost node {node}, and waits for that to return or for `muster node \
                     declare-dead {node}`."
                );
                Explanation::new(Reason::NodeLost, summary)
            }
            JobState::Held if job.in_doubt => Explanation::new(
                Reason::Held,
                format!(
                    "It comes from a backup and may have run since, so it is held until someone runs `muster release \
                     {}`.",
                    job.id
                ),
            ),
            JobState::Held => {
                Explanation::new(Reason::Held, format!("It is held until someone runs `muster release {}`.", job.id))
            }
            JobState::Queued if job.pods == Pods::Awaited && job.spec.is_of_bare_pods() => Explanation::new(
                Reason::Pods,
                format!(
                    "It is waiting for pods that are fit to place. No controller replaces one that is gone, so create \
                     it again yourself. With no pod for {PODS_AWAITED_FOR}, the job ends."
                ),
            ),
            JobState::Queued if job.pods == Pods::Awaited => Explanation::new(
                Reason::Pods,
                "It is waiting for Kubernetes to create its pods, or for those to be fit to place.",
            ),
            JobState::Queued if !awaiting.is_empty() => {
                Explanation::new(Reason::Dependency, format!("It is waiting for {} to end.", jobs(&awaiting)))
            }
            JobState::Queued if job.wants_room() && job.hold.is_none() && state.is_held_for_budget(job) => {
                Explanation::new(Reason::Budget, budgets::note(state, &job.spec).unwrap_or_default())
            }
            JobState::Queued => {
                match (array.and_then(|array| array.array.as_ref()?.limit), job.members(), job.not_before) {
                    (Some(limit), ..) => Explanation::new(
                        Reason::ArrayLimit,
                        format!("Its array runs at most {} at once.", counted(limit, "member")),
                    ),
                    (_, Some(members), _) => {
                        let summary = format!(
                            "It is an array: ask about one of its members, jobs {} to {}.",
                            members.start(),
                            members.end()
                        );
                        Explanation::new(Reason::NotWaiting, summary)
                    }
                    (.., Some(at)) if at > self.now => {
                        let summary = format!(
                            "It is backing off for another {} before it tries again.",
                            (at - self.now).rounded()
                        );
                        Explanation::new(Reason::Backoff, summary).expecting(at, "there is room when its back-off ends")
                    }
                    _ => match &job.hold {
                        Some(hold) => {
                            Explanation::new(Reason::Victims, "Room is held for it, and the jobs there are stopping.")
                                .expecting(hold.expires, "they take their whole grace periods")
                        }
                        None => Explanation::new(Reason::Starting, "It is about to start.")
                            .expecting(self.now, "nothing changes"),
                    },
                }
            }
        }
    }

    fn explain_wait(&mut self, state: &State, job: &Job, waiting: Waiting) -> Explanation {
        let before_it = self.queue.members(waiting.line()).take_while(|rank| *rank < waiting.rank);
        let before_it: Vec<JobId> = before_it.map(|rank| rank.job).collect();
        let head = self.queue.members(waiting.line()).next().unwrap_or(waiting.rank);
        let Finding { verdict, mut ahead, covered, reservation } = Pass::new(self, state).inquire(waiting.line(), head);
        ahead.extend(&before_it);

        let (spec, team) = (&job.spec, &self.teams[self.teams[waiting.user].team]);
        let (name, needs) = (&spec.team, counted(spec.demand.charge(), "GPU"));
        let survey = Survey::of(state, spec, |node| self.fleet.host(node.id).open);
        let mut explanation = match verdict {
            Ok(()) if before_it.is_empty() => {
                Explanation::new(Reason::Starting, "It is about to start.").expecting(self.now, "nothing changes")
            }
            Err(Wait::NeverFits) => Explanation::new(
                Reason::NoFit,
                format!("It cannot fit the fleet as it stands: {}.", survey.misfit(&spec.demand)),
            ),
            Err(Wait::Quota) if budgets::is_spare_only(state, job, None) => {
                Explanation::new(Reason::Budget, budgets::note(state, spec).unwrap_or_default())
            }
            Err(Wait::Quota) if job.is_protected() => Explanation::new(
                Reason::Quota,
                format!("It is one of its service's minimum, and team {name}'s quota has no room for its {needs}."),
            ),
            Err(Wait::Quota) => {
                let summary = format!(
                    "It says `preempt: never`, so it runs only within quota, and team {name}'s has no room for its \
                     {needs}."
                );
                Explanation::new(Reason::Quota, summary)
            }
            Err(Wait::Limit(limit)) => {
                Explanation::new(Reason::Limit, self.describe_limit(limit, &job.owner, name, &needs))
            }
            Err(Wait::Reserved(other)) => {
                let summary = format!(
                    "There is room, but it is reserved for job {other}, and this job could not be sure to leave in \
                     time."
                );
                Explanation::new(Reason::Reserved, summary)
            }
            Ok(()) | Err(Wait::Room | Wait::NotItsRound) => {
                let what = if spec.demand.charge().is_zero() { "CPU and memory".to_owned() } else { needs };
                let behind = if ahead.is_empty() {
                    String::new()
                } else {
                    format!(", behind {}", counted(ahead.len(), "other job"))
                };
                Explanation::new(
                    Reason::Room,
                    format!(
                        "It is waiting for {what} to come free{behind}, and may not preempt enough to make room yet."
                    ),
                )
            }
        };

        if let Some(obstacles) = self.obstacles(state, spec) {
            // Under a quota by model, a window can take away every node that the quota is good for.
            let wants_nodes = matches!(verdict, Err(Wait::Room | Wait::NeverFits | Wait::NotItsRound))
                || (covered && verdict == Err(Wait::Quota));
            if let Some(summary) = obstacles.summary(self.now).filter(|_| wants_nodes) {
                explanation = Explanation::new(Reason::Window, summary);
            }
            for (window, nodes) in obstacles.windows.iter().take(ITEMS_NAMED) {
                explanation.details.push(format!("It is kept off {} by {window}.", counted(nodes, "node")));
            }
            explanation.details.extend(obstacles.advice(spec, self.now));
        }

        let details = &mut explanation.details;
        if budgets::is_spare_only(state, job, None) {
            details.extend(budgets::note(state, spec).filter(|_| explanation.reason != Reason::Budget));
        } else if !state.config().teams.is_empty() {
            let listed = state.config().teams.get(name).and_then(|team| team.quota.as_ref()).filter(|_| !team.hidden);
            let quota = listed.map_or(team.quota.to_string(), ToString::to_string);
            let footing = if covered { "which would cover this job" } else { "so this job would have to borrow" };
            details.push(format!(
                "Team {name} holds {} against a quota of {quota}, {footing}.",
                counted(team.held, "GPU")
            ));
        }
        if explanation.reason != Reason::NoFit {
            details.push(format!(
                "{} of {} could take its workers once there is room.",
                survey.suitable(),
                counted(survey.nodes, "node")
            ));
        }
        details.extend(survey.lines().map(|line| format!("Ruled out, {line}.")));
        if !ahead.is_empty() {
            details.push(format!("Ahead of it: {}.", jobs(&ahead)));
        }
        if let Some(reservation) = reservation.filter(|_| before_it.is_empty()) {
            let mut nodes: Vec<&str> = reservation.room.keys().map(|node| state.node_name(*node)).collect();
            nodes.sort_unstable();
            details.push(format!("Room is reserved for it on {}.", some_of(nodes, ITEMS_NAMED)));
            if reservation.due != Time::NEVER {
                let assumes = "the jobs in its way run to their time limits or, if it may preempt them, to the end of \
                               their minimum run";
                explanation = explanation.expecting(reservation.due, assumes);
            }
        }
        let is_owed = covered || state.config().teams.is_empty();
        let lacks_hardware = match explanation.reason {
            Reason::NoFit => is_owed || spec.preempt != Preempt::Never && !self.passes_own_limit(job, waiting),
            // While another team borrows, what it is owed is there to be taken back.
            Reason::Room | Reason::Reserved => {
                is_owed && self.teams.borrowers.iter().all(|other| *other == self.teams[waiting.user].team)
            }
            _ => false,
        };
        Explanation { ahead, lacks_hardware, ..explanation }
    }

    fn passes_own_limit(&self, job: &Job, Waiting { user, .. }: Waiting) -> bool {
        let (team, charge) = (self.teams[user].team, job.spec.demand.charge());
        let taker =
            Taker { job: job.id, team, user, priority: job.priority, charge, covered: false, level: 0, bounced: false };
        self.teams.limit_passed(&taker, &[], self.fleet.capacity()).is_some_and(|(limit, _)| limit != Limit::Lend)
    }

    fn describe_limit(&self, limit: Limit, user: &Name, team: &Name, needs: &str) -> String {
        match limit {
            Limit::User(most) => format!(
                "Its {needs} would take {user} past the {} that one user may hold in team {team}.",
                counted(most, "GPU")
            ),
            Limit::Borrow(team, most) => {
                format!(
                    "Its {needs} would take team {} past its borrow_limit of {}.",
                    self.teams[team].name,
                    counted(most, "GPU")
                )
            }
            Limit::Lend => {
                format!("It must borrow {needs}, and the teams with idle quota have reached their lend_limit.")
            }
        }
    }
}
