//! Which jobs a team's quota covers: `never` jobs first, then higher priority, then the most unsaved work. A job is
//! covered whole or not at all, and one that is too large leaves the quota to those after it.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_ledger::{JobId, MilliGpus, Name, Preempt, Span, Time};

use super::teams::Parts;
use super::{TeamId, Teams};
use crate::claim::{Claim, Claims};

/// Unsaved work grows, so the order drifts. Victims are judged by a fresh cover; the queue may use one this old.
const STALE_AFTER: Span = Span::minutes(1);

/// Whether a job says `never`, and its priority. Higher is covered first.
type Standing = (bool, i32);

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

fn standing_of(claim: &Claim) -> Standing {
    (claim.preempt == Preempt::Never, claim.priority)
}

fn fits(claim: &Claim, left: &Parts) -> bool {
    claim.charges.iter().all(|(part, gpus)| *gpus <= left[usize::from(*part)])
}

impl Cover {
    /// A waiting job has no unsaved work, so it comes last among those of its standing.
    fn left_for(&self, standing: Standing) -> Option<&Parts> {
        self.left_after.iter().take_while(|(other, _)| *other >= standing).last().map(|(_, left)| left)
    }
}

impl Teams {
    pub fn cover(&self, team: TeamId, claims: &Claims, now: Time, tolerance: Span) -> Arc<Cover> {
        let team = &self[team];
        let mut cached = team.cover.borrow_mut();
        if let Some(cover) = cached.as_ref().filter(|cover| cover.timeless || now - cover.as_of <= tolerance) {
            return cover.clone();
        }
        let order = |claim: &Claim| {
            let since = claim.active().map_or(Time::NEVER, |run| run.started);
            (Reverse((standing_of(claim), claim.unsaved_work(now).to_bits())), since, claim.job)
        };
        let mut ordered: Vec<_> =
            team.claims.iter().map(|key| &claims[key.job]).map(|claim| (order(claim), claim)).collect();
        ordered.sort_unstable_by_key(|(order, _)| *order);
        let timeless = ordered.iter().all(|(_, claim)| claim.preempt == Preempt::Checkpoint);
        let mut cover = Cover { as_of: now, timeless, left_after: Vec::new(), uncovered: Vec::new() };
        let mut left = team.quota_parts.clone();
        for peers in ordered.chunk_by(|(_, a), (_, b)| standing_of(a) == standing_of(b)) {
            for (_, claim) in peers {
                if fits(claim, &left) {
                    claim.charges.iter().for_each(|(part, gpus)| left[usize::from(*part)] -= *gpus);
                } else {
                    cover.uncovered.push(claim.job);
                }
            }
            cover.left_after.push((standing_of(peers[0].1), left.clone()));
        }
        cover.uncovered.sort_unstable();
        cached.insert(Arc::new(cover)).clone()
    }

    /// A job that has just begun to borrow changes nothing for the others, which saves sorting them again.
    pub(super) fn update_cover(&mut self, claim: &Claim) {
        let team = &mut self[claim.team];
        let cached = team.cover.get_mut();
        let borrows = |cover: &Arc<Cover>| {
            let newest = claim.active().is_none_or(|run| run.started >= cover.as_of);
            newest && !fits(claim, cover.left_for(standing_of(claim)).unwrap_or(&team.quota_parts))
        };
        *cached = cached.take().filter(borrows);
        if let Some(cover) = cached.as_mut().map(Arc::make_mut) {
            cover.timeless &= claim.preempt == Preempt::Checkpoint;
            let position = cover.uncovered.partition_point(|job| *job < claim.job);
            cover.uncovered.insert(position, claim.job);
        }
    }

    pub fn is_covered(&self, claim: &Claim, claims: &Claims, now: Time) -> bool {
        self[claim.team].excess().is_zero()
            || self.cover(claim.team, claims, now, Span::ZERO).uncovered.binary_search(&claim.job).is_err()
    }

    pub fn coverage(
        &self,
        team: TeamId,
        standing: Standing,
        charge: MilliGpus,
        claims: &Claims,
        now: Time,
    ) -> Coverage {
        let (id, team) = (team, &self[team]);
        if charge.is_zero() || (team.quota_models.is_empty() && team.held + charge <= team.quota) {
            return Coverage::Anywhere;
        }
        if charge > team.quota {
            return Coverage::None;
        }
        let cover = self.cover(id, claims, now, STALE_AFTER);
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
    pub fn may_cover_any(&self, id: TeamId, claims: &Claims, now: Time) -> bool {
        let team = &self[id];
        let (Some((first, _)), Some((smallest, _))) = (team.leads.first(), team.waiting_sizes.first_key_value()) else {
            return false;
        };
        self.coverage(id, (team.waiting_never > 0, first.priority()), *smallest, claims, now) != Coverage::None
    }
}
