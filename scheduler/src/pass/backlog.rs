//! Lines that a pass did not reach. They get their turns in later passes, in no fair order but all of them, so a job
//! that fits starts however long the queue is.

use std::collections::VecDeque;

use muster_ledger::{JobId, Span, Time};

use super::{Pass, Round};
use crate::sharing::Line;

const NEW_LINES_KEPT: usize = 64;
const SWEEP_EVERY: u8 = 8;
/// On a large fleet something changes every moment, and seldom enough to change such a search's answer.
const REST: Span = Span::seconds(60);

#[derive(Default)]
pub struct Backlog {
    /// Lines with a new head, which are tried ahead of the sweep.
    new_lines: Vec<Line>,
    /// The last line that the sweep tried.
    cursor: Option<Line>,
    /// How many more times the sweep must reach the end of the queue. Two make sure of one whole lap.
    laps_owed: u8,
    passes: u8,
    /// Jobs whose search for victims was long and found nothing, and when each may search again.
    resting: VecDeque<(Time, JobId)>,
    /// Something has happened that may let a job start, and no whole pass has seen it.
    changed: bool,
}

impl Backlog {
    pub fn is_pending(&self) -> bool {
        self.laps_owed > 0
    }

    /// A search that fails with nothing changed starts no rest, or the end of each rest would bring another for ever.
    pub fn has_news(&self) -> bool {
        self.changed
    }

    pub fn rest(&mut self, job: JobId, now: Time) {
        self.resting.push_back((now + REST, job));
    }

    pub fn is_resting(&self, job: JobId) -> bool {
        self.resting.iter().any(|(_, other)| *other == job)
    }

    pub fn next_rested(&self) -> Option<Time> {
        self.resting.front().map(|(until, _)| *until)
    }

    pub fn end_rests(&mut self, now: Time) {
        self.resting.drain(..self.resting.partition_point(|(until, _)| *until <= now));
    }

    /// One pass in 256.
    pub fn is_thorough_pass(&self) -> bool {
        self.passes == 0
    }

    pub fn note_change(&mut self) {
        self.changed = true;
    }

    pub fn note_line(&mut self, line: Line) {
        if self.new_lines.len() < NEW_LINES_KEPT {
            self.new_lines.push(line);
        } else {
            self.changed = true;
        }
    }
}

impl Pass<'_> {
    pub(super) fn work_off_backlog(&mut self, rounds_complete: bool) {
        let backlog = &mut self.scheduler.backlog;
        let (new_lines, changed) = (std::mem::take(&mut backlog.new_lines), std::mem::take(&mut backlog.changed));
        backlog.passes = backlog.passes.wrapping_add(1);
        if rounds_complete {
            backlog.laps_owed = 0;
            return;
        }
        if changed {
            backlog.laps_owed = if backlog.cursor.is_some() { 2 } else { 1 };
        }
        self.steps_wasted = 0;
        for line in new_lines {
            if !self.serve(line) {
                self.scheduler.backlog.laps_owed = 2;
            }
        }
        // A plan that has been made should not wait for the sweep, but neither may a busy fleet starve it.
        let sweeps = self.decisions.is_empty() || self.scheduler.backlog.passes.is_multiple_of(SWEEP_EVERY);
        while sweeps && self.scheduler.backlog.is_pending() {
            let next = self.scheduler.queue.line_after(self.scheduler.backlog.cursor);
            match next {
                Some(line) if !self.serve(line) => return,
                Some(_) => {}
                None => self.scheduler.backlog.laps_owed -= 1,
            }
            self.scheduler.backlog.cursor = next;
        }
    }

    /// Starts jobs from a line until one must wait. Returns false if the pass was spent first.
    fn serve(&mut self, line: Line) -> bool {
        loop {
            let Some(head) = self.scheduler.queue.members(line).next() else { return true };
            if self.is_spent() {
                return false;
            }
            if self.take_turn(line, head, Round::Either).is_err() {
                return true;
            }
        }
    }
}
