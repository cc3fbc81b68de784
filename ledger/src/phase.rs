//! The course of an attempt: its timeline, and what keeps it from running.

use std::fmt;
use std::str::FromStr;

use minicbor::{Decode, Encode};

use crate::spec::keywords;
use crate::{Attempt, Job, JobState, ParseError, Pods, Stage, Time, Worker};

/// Of a long attempt's phases, the first few and the latest are kept.
const FIRST_KEPT: usize = 4;
const PHASES_KEPT: usize = 40;

keywords! {
    Phase, "a phase", {
        #[default]
        0 Starting = "starting",
        1 Pulling = "pulling",
        2 Running = "running",
        3 Checkpointing = "checkpointing",
        4 Stopping = "stopping",
        90 StagingIn = "staging-in",
        91 StagingOut = "staging-out",
    }
}

impl Attempt {
    fn phase(&self) -> Phase {
        let live = || self.workers.iter().filter(|worker| worker.exit.is_none());
        // Nothing runs after the last stage-out.
        let stages_out =
            |worker: &Worker| worker.stage == Some(Stage::Out) && (worker.exit.is_none() || live().next().is_none());
        match () {
            () if live().any(|worker| worker.saving) => Phase::Checkpointing,
            () if self.stop.is_some() => Phase::Stopping,
            () if self.workers.iter().any(|worker| worker.stage == Some(Stage::In)) => Phase::StagingIn,
            () if self.workers.iter().any(stages_out) => Phase::StagingOut,
            () if live().any(|worker| worker.pulling) => Phase::Pulling,
            () if live().all(|worker| worker.running) && self.workers.iter().any(|worker| worker.running) => {
                Phase::Running
            }
            () => Phase::Starting,
        }
    }

    /// Notes the phase that it is in, if that is a new one.
    pub(crate) fn mark_phase(&mut self, now: Time) {
        let phase = self.phase();
        if self.phases.last().map_or(Phase::Starting, |(last, _)| *last) != phase {
            self.phases.push((phase, now));
        }
        if self.phases.len() > PHASES_KEPT {
            // A checkpoint, and the run after it.
            self.phases.drain(FIRST_KEPT..FIRST_KEPT + 2);
        }
    }

    /// Each phase, from its placement on, with its start and its end.
    pub fn timeline(&self) -> impl Iterator<Item = (Phase, Time, Option<Time>)> {
        let ends = self.phases.iter().map(|(_, at)| Some(*at)).chain([self.ended]);
        let starts = std::iter::once((Phase::Starting, self.started)).chain(self.phases.iter().copied());
        starts.zip(ends).map(|((phase, from), to)| (phase, from, to))
    }
}

impl Job {
    /// Of a running job, a worker that has not begun its command, and its rank. One with a hitch comes first.
    pub fn laggard(&self) -> Option<(usize, &Worker)> {
        let attempt = self.live_attempt().filter(|_| self.state() == JobState::Running)?;
        let lags = |worker: &Worker| !worker.running || worker.pulling || worker.stage == Some(Stage::In);
        let laggards = attempt.workers.iter().enumerate().filter(|(_, worker)| worker.exit.is_none() && lags(worker));
        laggards.min_by_key(|(_, worker)| worker.hitch.is_none())
    }

    /// What it waits for, where its state does not tell. Anyone may read this.
    pub fn describe_delay(&self) -> Option<String> {
        if self.state() == JobState::Queued && self.pods == Pods::Awaited {
            let aside = if self.spec.is_of_bare_pods() { "; no controller replaces one that is gone" } else { "" };
            return Some(format!("waits for its pods{aside}"));
        }
        let (rank, worker) = self.laggard()?;
        Some(match &worker.hitch {
            Some(hitch) => format!("worker {rank} has not started ({})", hitch.reason),
            None if worker.stage == Some(Stage::In) => format!("worker {rank} is staging in"),
            None if worker.pulling => format!("worker {rank} is pulling its image"),
            None => format!("worker {rank} has not started"),
        })
    }
}
