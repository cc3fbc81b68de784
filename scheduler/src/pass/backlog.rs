//! Lines that a pass did not reach. They get their turns in later passes, in no fair order but all of them, so a job
//! that fits starts however long the queue is.

use super::{Pass, Round};
use crate::sharing::Line;

const NEW_LINES_KEPT: usize = 64;
const SWEEP_EVERY: u8 = 8;

#[derive(Default)]
pub struct Backlog {
    /// Lines with a new head, which are tried ahead of the sweep.
    new_lines: Vec<Line>,
    /// The last line that the sweep tried.
    cursor: Option<Line>,
    /// How many more times the sweep must reach the end of the queue. Two make sure of one whole lap.
    laps_owed: u8,
    passes: u8,
    /// Something has happened that may let a job start, and no whole pass has seen it.
    changed: bool,
}

impl Backlog {
    pub fn is_pending(&self) -> bool {
        self.laps_owed > 0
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
