//! Which jobs a team's quota covers: `never` jobs first, then higher priority, then the most unsaved work. A job is
//! covered whole or not at all, and one that is too large leaves the quota to those after it.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_ledger::{JobId, MilliGpus, Name, Preempt, Span, Time};

use smallvec::SmallVec;

use super::teams::{ClaimKey, Parts};
use super::{TeamId, Teams};
use crate::claim::Claim;

/// Unsaved work grows, so the order drifts. Victims are judged by a fresh cover; the queue may use one this old.
const STALE_AFTER: Span = Span::minutes(1);

/// Whether a job says `never`, its priority, and its level of GPU time so far. Greater is covered first. Of running
/// jobs only `checkpoint` ones have levels above 0, and they have no unsaved work, so the level breaks only ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing(bool, i32, Reverse<u8>);

impl Standing {
    /// `never` jobs all stand alike, since one cannot take the quota from another.
    pub fn new(never: bool, priority: i32, level: u8) -> Self {
        if never { Self(true, 0, Reverse(0)) } else { Self(false, priority, Reverse(level)) }
    }
}

#[derive(Clone)]
pub struct Cover {
    as_of: Time,
    /// No job's unsaved work is growing.
    timeless: bool,
    /// The quota left after each standing, highest first.
    left_after: Vec<(Standing, Parts)>,
    /// Sorted.
    pub uncovered: Vec<JobId>,
}

/// Whether quota would cover a waiting job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    None,
    Anywhere,
    /// Only on one of these models.
    On(Vec<Name>),
}

/// What the cover needs to know of a claim. Teams keep these side by side, as covers are worked out often.
pub struct Stake {
    standing: Standing,
    charges: SmallVec<[(u8, MilliGpus); 1]>,
    /// `NEVER` for room that is only held.
    started: Time,
    /// `NEVER` if it has no work at risk.
    saved_at: Time,
}

impl Stake {
    pub fn of(claim: &Claim) -> Self {
        let run = claim.active();
        Self {
            standing: Standing::new(claim.preempt == Preempt::Never, claim.priority, run.map_or(0, |run| run.level)),
            charges: claim.charges.clone(),
            started: run.map_or(Time::NEVER, |run| run.started),
            saved_at: claim.at_risk_since().unwrap_or(Time::NEVER),
        }
    }

    fn unsaved_work(&self, now: Time) -> Span {
        (now - self.saved_at) * self.charges.iter().map(|(_, gpus)| gpus.0).sum()
    }

    fn fits(&self, left: &Parts) -> bool {
        self.charges.iter().all(|(part, gpus)| *gpus <= left[usize::from(*part)])
    }
}

impl Cover {
    /// A waiting job has no unsaved work, so it comes last among those of its standing.
    fn left_for(&self, standing: Standing) -> Option<&Parts> {
        self.left_after.iter().take_while(|(other, _)| *other >= standing).last().map(|(_, left)| left)
    }
}

impl Teams {
    pub fn cover(&self, team: TeamId, now: Time, tolerance: Span) -> Arc<Cover> {
        let team = &self[team];
        let mut cached = team.cover.borrow_mut();
        if let Some(cover) = cached.as_ref().filter(|cover| cover.timeless || now - cover.as_of <= tolerance) {
            return cover.clone();
        }
        let order = |(key, stake): (&ClaimKey, &Stake)| {
            (Reverse((stake.standing, stake.unsaved_work(now))), stake.started, key.job)
        };
        let mut ordered: Vec<_> = team.claims.iter().map(|claim| (order(claim), claim.1)).collect();
        ordered.sort_unstable_by_key(|(order, _)| *order);
        let timeless = ordered.iter().all(|(_, stake)| stake.saved_at == Time::NEVER);
        let mut cover = Cover { as_of: now, timeless, left_after: Vec::new(), uncovered: Vec::new() };
        let mut left = team.quota_parts.clone();
        for peers in ordered.chunk_by(|(_, a), (_, b)| a.standing == b.standing) {
            for ((.., job), stake) in peers {
                if stake.fits(&left) {
                    stake.charges.iter().for_each(|(part, gpus)| left[usize::from(*part)] -= *gpus);
                } else {
                    cover.uncovered.push(*job);
                }
            }
            cover.left_after.push((peers[0].1.standing, left.clone()));
        }
        cover.uncovered.sort_unstable();
        cached.insert(Arc::new(cover)).clone()
    }

    /// A job that has just begun to borrow changes nothing for the others, which saves sorting them again.
    pub(super) fn update_cover(&mut self, claim: &Claim) {
        let team = &mut self[claim.team];
        let cached = team.cover.get_mut();
        let stake = Stake::of(claim);
        let borrows = |cover: &Arc<Cover>| {
            stake.started >= cover.as_of && !stake.fits(cover.left_for(stake.standing).unwrap_or(&team.quota_parts))
        };
        *cached = cached.take().filter(borrows);
        if let Some(cover) = cached.as_mut().map(Arc::make_mut) {
            cover.timeless &= stake.saved_at == Time::NEVER;
            let position = cover.uncovered.partition_point(|job| *job < claim.job);
            cover.uncovered.insert(position, claim.job);
        }
    }

    pub fn is_covered(&self, claim: &Claim, now: Time) -> bool {
        self[claim.team].excess().is_zero()
            || self.cover(claim.team, now, Span::ZERO).uncovered.binary_search(&claim.job).is_err()
    }

    pub fn coverage(&self, team: TeamId, standing: Standing, charge: MilliGpus, now: Time) -> Coverage {
        let (id, team) = (team, &self[team]);
        if charge.is_zero() || (team.quota_models.is_empty() && team.held + charge <= team.quota) {
            return Coverage::Anywhere;
        }
        if charge > team.quota {
            return Coverage::None;
        }
        let cover = self.cover(id, now, STALE_AFTER);
        let left = cover.left_for(standing).unwrap_or(&team.quota_parts);
        if team.quota_models.is_empty() {
            return if charge <= left[0] { Coverage::Anywhere } else { Coverage::None };
        }
        let models = team.quota_models.iter().zip(left).filter(|(_, left)| charge <= **left);
        match models.map(|(model, _)| model.clone()).collect::<Vec<_>>() {
            models if models.is_empty() => Coverage::None,
            models => Coverage::On(models),
        }
    }

    /// False only if quota would cover none of the team's queued jobs.
    pub fn may_cover_any(&self, id: TeamId, now: Time) -> bool {
        let team = &self[id];
        let may_cover = team.may_cover.get().unwrap_or_else(|| {
            team.lead.zip(team.waiting_sizes.first_key_value()).is_some_and(|(first, (smallest, _))| {
                self.coverage(id, Standing::new(team.waiting_never > 0, first.priority(), 0), *smallest, now)
                    != Coverage::None
            })
        });
        team.may_cover.set(Some(may_cover));
        may_cover
    }
}
