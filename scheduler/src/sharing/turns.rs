//! Whose turn it is: a tournament from users up through the team tree, replayed along one path after each turn.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Bound;

use super::{Line, Rank, TeamId, Teams, Urgency, UserId};
use crate::placement::ShapeId;

/// After this many of a team's lines have been passed over in a round, the rest are left to the backlog, so that one
/// team's queue cannot use up a pass.
const PASSED_OVER_PER_TEAM: u32 = 256;

/// Lower goes first. The two numbers in the middle are the bits of non-negative floats, which sort alike.
type Key = (Reverse<i32>, Urgency, [u64; 2], u8, muster_ledger::JobId);

#[derive(Clone, Copy)]
enum Who {
    Team(TeamId),
    /// With the head that is next.
    User(UserId, ShapeId),
}

struct Contender {
    key: Key,
    rank: Rank,
    who: Who,
    /// A leaf's users are not entered until its first turn.
    members: BinaryHeap<Contender>,
    passed_over: u32,
}

pub struct Turns {
    root: Option<Contender>,
    /// Teams compete for spare GPUs by their shares. Within quota they do not compete, and go in order of submission.
    by_share: bool,
    /// Some lines were left out.
    pub cut_short: bool,
}

impl Turns {
    pub fn new(teams: &Teams, by_share: bool, takes_part: &impl Fn(TeamId) -> bool) -> Self {
        Self { root: Contender::team(Teams::ROOT, teams, by_share, takes_part), by_share, cut_short: false }
    }

    pub fn current(&mut self, teams: &Teams) -> Option<(Line, Rank)> {
        self.root.as_mut()?.current(teams)
    }

    /// Ends the current turn, in which the job either left the queue or was passed over.
    pub fn advance(&mut self, teams: &Teams, passed_over: bool) {
        let (by_share, cut_short) = (self.by_share, &mut self.cut_short);
        if self.root.as_mut().is_some_and(|root| !root.advance(teams, by_share, passed_over, cut_short)) {
            self.root = None;
        }
    }
}

fn key(rank: Rank, share: [f64; 2]) -> Key {
    (Reverse(rank.priority()), rank.urgency, share.map(f64::to_bits), rank.level, rank.job)
}

/// What a team borrows now comes before what it did in the past. Were the two added, the past could hand one team
/// more than its share, which the other would then take back by preemption.
fn team_share(id: TeamId, teams: &Teams, by_share: bool) -> [f64; 2] {
    let team = &teams[id];
    let past_excess = (team.past_use - team.quota.as_gpus()).max(0.0);
    let weighed = |gpus: f64| if by_share { gpus / team.weight.max(1e-9) } else { 0.0 };
    [weighed(team.excess().as_gpus() + 1.0), weighed(past_excess)]
}

impl Contender {
    fn team(id: TeamId, teams: &Teams, by_share: bool, takes_part: &impl Fn(TeamId) -> bool) -> Option<Self> {
        let team = &teams[id];
        if team.waiting == 0 || (team.children.is_empty() && !takes_part(id)) {
            return None;
        }
        let members: BinaryHeap<Self> =
            team.children.iter().filter_map(|child| Self::team(*child, teams, by_share, takes_part)).collect();
        let rank = members.peek().map(|best| best.rank).or(team.lead)?;
        Some(Self {
            key: key(rank, team_share(id, teams, by_share)),
            rank,
            who: Who::Team(id),
            members,
            passed_over: 0,
        })
    }

    fn user(id: UserId, teams: &Teams, (rank, shape): (Rank, ShapeId)) -> Self {
        let key = key(rank, [teams[id].held.as_gpus() + teams[id].past_use, 0.0]);
        Self { key, rank, who: Who::User(id, shape), members: BinaryHeap::new(), passed_over: 0 }
    }

    fn current(&mut self, teams: &Teams) -> Option<(Line, Rank)> {
        match self.who {
            Who::User(user, shape) => Some(((user, shape), self.rank)),
            Who::Team(id) => {
                if self.members.is_empty() {
                    self.members = teams[id]
                        .leads
                        .iter()
                        .map(|&(rank, user, shape)| Self::user(user, teams, (rank, shape)))
                        .collect();
                }
                self.members.peek_mut()?.current(teams)
            }
        }
    }

    /// Returns whether the contender has anything left.
    fn advance(&mut self, teams: &Teams, by_share: bool, passed_over: bool, cut_short: &mut bool) -> bool {
        let id = match self.who {
            Who::Team(id) => id,
            Who::User(user, shape) => {
                let (heads, last) = (&teams[user].heads, (self.rank, shape));
                // Unless a line has been passed over the next is the first, which is much cheaper to reach.
                let next = heads
                    .first()
                    .filter(|first| **first > last)
                    .or_else(|| heads.range((Bound::Excluded(last), Bound::Unbounded)).next());
                return next.map(|next| *self = Self::user(user, teams, *next)).is_some();
            }
        };
        if let Some(mut best) = self.members.peek_mut()
            && !best.advance(teams, by_share, passed_over, cut_short)
        {
            PeekMut::pop(best);
        }
        let Some(best) = self.members.peek() else { return false };
        (self.rank, self.key) = (best.rank, key(best.rank, team_share(id, teams, by_share)));
        self.passed_over += u32::from(passed_over && teams[id].children.is_empty());
        *cut_short |= self.passed_over >= PASSED_OVER_PER_TEAM;
        self.passed_over < PASSED_OVER_PER_TEAM
    }
}

impl Ord for Contender {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key)
    }
}

impl PartialOrd for Contender {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Contender {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Contender {}
