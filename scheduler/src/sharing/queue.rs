//! Waiting jobs, in lines: one user's jobs of one shape. If the head of a line cannot start, the rest cannot, so a
//! pass looks only at heads.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

use muster_ledger::{JobId, Time};
use rustc_hash::FxHashMap;

use super::{Teams, UserId};
use crate::placement::{ShapeId, Shapes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It lost its node or GPU.
    Displaced,
    Overdue,
    Usual,
}

/// A job's place among its user's. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub urgency: Urgency,
    pub level: u8,
    pub job: JobId,
}

impl Rank {
    const FIRST: Self = Self::new(i32::MAX, Urgency::Displaced, 0, JobId(0));
    const LAST: Self = Self::new(i32::MIN, Urgency::Usual, u8::MAX, JobId(u64::MAX));

    pub const fn new(priority: i32, urgency: Urgency, level: u8, job: JobId) -> Self {
        Self { priority: Reverse(priority), urgency, level, job }
    }

    pub fn priority(&self) -> i32 {
        self.priority.0
    }
}

pub type Line = (UserId, ShapeId);

#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    pub user: UserId,
    pub shape: ShapeId,
    pub rank: Rank,
    /// `NEVER` until it has led its line.
    pub passed_over_since: Time,
}

impl Waiting {
    pub fn line(&self) -> Line {
        (self.user, self.shape)
    }
}

#[derive(Default)]
pub struct Queue {
    by_job: FxHashMap<JobId, Waiting>,
    /// By user.
    lines: Vec<BTreeSet<(ShapeId, Rank)>>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.by_job.len()
    }

    pub fn get(&self, job: JobId) -> Option<&Waiting> {
        self.by_job.get(&job)
    }

    pub fn get_mut(&mut self, job: JobId) -> Option<&mut Waiting> {
        self.by_job.get_mut(&job)
    }

    pub fn members(&self, (user, shape): Line) -> impl Iterator<Item = Rank> {
        let lines =
            self.lines.get(user.0 as usize).into_iter().flat_map(move |lines| lines.range((shape, Rank::FIRST)..));
        lines.take_while(move |(other, _)| *other == shape).map(|(_, rank)| *rank)
    }

    /// The line after `line` in an order that means nothing but stays put, or with none the first.
    pub fn line_after(&self, line: Option<Line>) -> Option<Line> {
        let first_user = line.map_or(0, |(user, _)| user.0);
        self.lines.iter().zip(0..).skip(first_user as usize).find_map(|(lines, user)| {
            let after = line
                .filter(|_| user == first_user)
                .map_or(Bound::Unbounded, |(_, shape)| Bound::Excluded((shape, Rank::LAST)));
            lines.range((after, Bound::Unbounded)).next().map(|(shape, _)| (UserId(user), *shape))
        })
    }

    fn lines_of(&mut self, user: UserId) -> &mut BTreeSet<(ShapeId, Rank)> {
        let position = user.0 as usize;
        self.lines.resize_with(self.lines.len().max(position + 1), BTreeSet::new);
        &mut self.lines[position]
    }

    /// Returns whether the job leads its line.
    pub fn insert(&mut self, waiting: Waiting, teams: &mut Teams, shapes: &Shapes) -> bool {
        let (line, rank) = (waiting.line(), waiting.rank);
        let head = self.members(line).next();
        self.by_job.insert(rank.job, waiting);
        self.lines_of(waiting.user).insert((waiting.shape, rank));
        count(line, true, teams, shapes);
        let leads = head.is_none_or(|head| rank < head);
        if leads {
            change_head(line, head, Some(rank), teams);
        }
        leads
    }

    /// Also returns the job that now leads the line, if this one did.
    pub fn remove(&mut self, job: JobId, teams: &mut Teams, shapes: &Shapes) -> Option<(Waiting, Option<JobId>)> {
        let waiting = self.by_job.remove(&job)?;
        let (line, rank) = (waiting.line(), waiting.rank);
        self.lines_of(waiting.user).remove(&(waiting.shape, rank));
        count(line, false, teams, shapes);
        let head = self.members(line).next();
        let led = head.is_none_or(|head| rank < head);
        if led {
            change_head(line, Some(rank), head, teams);
        }
        Some((waiting, head.filter(|_| led).map(|head| head.job)))
    }
}

fn change_head((user, shape): Line, before: Option<Rank>, after: Option<Rank>, teams: &mut Teams) {
    let (team, heads) = (teams[user].team, &mut teams[user].heads);
    let lead_before = heads.first().map(|(rank, shape)| (*rank, user, *shape));
    before.map(|rank| heads.remove(&(rank, shape)));
    heads.extend(after.map(|rank| (rank, shape)));
    let lead_after = heads.first().map(|(rank, shape)| (*rank, user, *shape));
    if lead_before != lead_after {
        let leads = &mut teams[team].leads;
        lead_before.map(|lead| leads.remove(&lead));
        leads.extend(lead_after);
        teams[team].lead = leads.first().map(|(rank, ..)| *rank);
    }
}

fn count((user, shape): Line, joins: bool, teams: &mut Teams, shapes: &Shapes) {
    let step = |count: usize| if joins { count + 1 } else { count - 1 };
    let leaf = teams[user].team;
    let team = &mut teams[leaf];
    team.may_cover.set(None);
    if shapes.get(shape).never {
        team.waiting_never = step(team.waiting_never);
    }
    let size = team.waiting_sizes.entry(shapes.charge(shape)).or_default();
    *size = step(*size as usize) as u32;
    if *size == 0 {
        team.waiting_sizes.remove(&shapes.charge(shape));
    }
    let mut next = Some(leaf);
    while let Some(id) = next {
        teams[id].waiting = step(teams[id].waiting);
        next = teams[id].parent;
    }
}
