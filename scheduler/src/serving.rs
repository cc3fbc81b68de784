//! How a service stands, put into words.

use muster_ledger::{Job, Lineup, State, counted};

use crate::{Explanation, Reason};

const REPLICAS_NAMED: usize = 5;

fn tally(lineup: &Lineup) -> String {
    format!("{} ready, for a minimum of {}", counted(lineup.ready(), "replica"), lineup.minimum)
}

fn explanation(reason: Reason, summary: String, details: Vec<String>) -> Explanation {
    Explanation { reason, summary, details, ahead: Vec::new(), estimate: None, lacks_hardware: false }
}

/// For a service, or a replica that is placed. Others wait as any job does.
pub fn explain(state: &State, job: &Job) -> Option<Explanation> {
    let lineup = state.lineup(&job.service_id().filter(|_| job.end.is_none() && job.cancelled_by.is_none())?);
    if job.is_service() {
        return (!job.held).then(|| of_service(&lineup));
    }
    job.steady_attempt()?;
    let summary = match job.moving() {
        Some(why) if lineup.head.is_some() => {
            format!("It is to move, as {why}, and waits for another to be ready: its service has {}.", tally(&lineup))
        }
        Some(why) => format!(
            "It is to move, as {why}, and waits: its Deployment has {}. Scale that up, or run `kubectl rollout \
             restart` on it.",
            tally(&lineup)
        ),
        None if !job.is_ready() => match crate::explain::explain_unstarted_pod(job) {
            Some(unstarted) => return Some(unstarted),
            None => "It is placed, and its readiness check does not pass yet.".to_owned(),
        },
        None if job.is_protected() => {
            let summary = "It is not waiting: it is ready, and protected as one of its service's minimum.";
            return Some(explanation(Reason::NotWaiting, summary.to_owned(), Vec::new()));
        }
        None => return None,
    };
    Some(explanation(Reason::Service, summary, Vec::new()))
}

fn of_service(lineup: &Lineup) -> Explanation {
    let (tally, outgoing) = (tally(lineup), lineup.outgoing().count());
    let describe = |job: &Job| match (job.steady_attempt(), job.attempts.last()) {
        (Some(_), _) => match job.describe_delay() {
            Some(delay) => format!("Replica {} is placed, but {delay}.", job.id),
            None => format!("Replica {} is placed, and its readiness check does not pass yet.", job.id),
        },
        (None, Some(last)) => {
            let how = last.describe_stop().unwrap_or_else(|| "it ended".to_owned());
            format!("Replica {0} is to start again ({how}); see `muster why {0}` and `muster logs {0}`.", job.id)
        }
        (None, None) => format!("Replica {0} has not been placed; see `muster why {0}`.", job.id),
    };
    let mut details: Vec<String> = lineup.incoming().take(REPLICAS_NAMED).map(|job| describe(job)).collect();
    let protected = lineup.replicas.iter().filter(|job| job.is_protected()).count();
    details.extend(
        (protected < lineup.minimum).then(|| format!("Its team's quota has room to protect only {protected} of them.")),
    );
    if outgoing > 0 {
        let bound = if lineup.ready() > lineup.minimum { "" } else { " To stop one first would break the minimum." };
        let old = counted(outgoing, "old replica");
        let summary = format!("It waits for new replicas to be ready, to replace {old}: it has {tally}.{bound}");
        explanation(Reason::Service, summary, details)
    } else if lineup.ready() < lineup.wanted {
        explanation(Reason::Service, format!("It has {tally}, and wants {}.", lineup.wanted), details)
    } else {
        explanation(Reason::NotWaiting, format!("It is not waiting: it has {tally}."), details)
    }
}
