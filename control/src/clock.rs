//! The log's clock, which never goes back and never leaps.

use muster_ledger::{Span, Time};

/// The clock closes on wall time by at most one part in this many.
const SLEW: u64 = 100;

/// Follows the leader's monotonic clock, and slews toward its wall clock.
#[derive(Clone, Debug)]
pub struct LogClock {
    now: Time,
    /// The monotonic reading that `now` belongs to, and the one up to which slewing has been applied.
    elapsed: Span,
    slewed_until: Span,
}

impl LogClock {
    /// The gap since the `last` entry counts only as far as a quorum of the `voters` agree that it has passed.
    /// `wall_clocks` are the readings of those that answered.
    pub fn start(last: Time, mut wall_clocks: Vec<Time>, voters: usize) -> Self {
        wall_clocks.sort_unstable_by(|a, b| b.cmp(a));
        let agreed = wall_clocks.get(voters / 2).copied().unwrap_or(last);
        Self { now: last.max(agreed), elapsed: Span::ZERO, slewed_until: Span::ZERO }
    }

    /// `elapsed` is the monotonic time since the start.
    pub fn read(&mut self, elapsed: Span, wall: Time) -> Time {
        let passed = elapsed - self.elapsed;
        self.elapsed += passed;
        let allowed = Span((self.elapsed - self.slewed_until).0 / SLEW);
        self.slewed_until += allowed * SLEW;
        let steady = self.now + passed;
        self.now =
            if wall >= steady { wall.min(steady + allowed) } else { self.now + (passed - allowed.min(steady - wall)) };
        self.now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_clock_cannot_make_a_gap() {
        let start = |clocks: &[u64]| LogClock::start(Time(1000), clocks.iter().map(|at| Time(*at)).collect(), 3).now;
        assert_eq!(start(&[9_000_000, 2000, 2001]), Time(2001));
        assert_eq!(start(&[9_000_000, 2000]), Time(2000));
        assert_eq!(start(&[9_000_000]), Time(1000));
        assert_eq!(start(&[5, 6, 7]), Time(1000));
    }

    #[test]
    fn a_jump_of_the_wall_clock_is_followed_slowly() {
        for (wall, expected) in [(Time(9_000_000), Time(111_000)), (Time::ZERO, Time(109_000))] {
            let mut clock = LogClock::start(Time(10_000), Vec::new(), 3);
            let readings: Vec<Time> = (1..=100_000).map(|elapsed| clock.read(Span(elapsed), wall)).collect();
            assert!(readings.is_sorted());
            assert_eq!(readings.last(), Some(&expected));
        }
    }
}
