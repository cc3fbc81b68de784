//! The policies that a simulation can run under.

use std::fmt;
use std::str::FromStr;

use muster_ledger::{JobId, Span};
use muster_scheduler::{Planner, Scheduler};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyName {
    /// The live scheduler. The others exist only in the simulator.
    Muster,
    Fifo,
    Sjf,
    Srtf,
    Las,
    Easy,
}

impl PolicyName {
    pub(crate) fn uses_time_limits(self) -> bool {
        matches!(self, Self::Muster | Self::Easy)
    }

    pub const ALL: [Self; 6] = [Self::Fifo, Self::Easy, Self::Sjf, Self::Srtf, Self::Las, Self::Muster];

    /// No real scheduler could. `easy` falls back on them only for jobs that have no time limit.
    pub fn knows_durations(self) -> bool {
        matches!(self, Self::Sjf | Self::Srtf | Self::Easy)
    }
}

impl fmt::Display for PolicyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for PolicyName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = Self::ALL.into_iter().find(|policy| policy.to_string().eq_ignore_ascii_case(text.trim()));
        named.ok_or_else(|| format!("{text:?} is not a policy; use muster, fifo, easy, sjf, srtf or las"))
    }
}

pub(crate) trait SimPlanner: Planner {
    /// Tells the planner how much work a job has left, as of its next start.
    fn foretell(&mut self, _job: JobId, _remaining: Span) {}
}

impl SimPlanner for Scheduler {}
