//! The tools that read jobs.

use muster_ledger::{counted, some_of};
use muster_proto::{Client, Word, call, v1};
use tonic::Status;

use crate::report::{About, time};
use crate::{Arguments, Report};

const ATTEMPTS_SHOWN: usize = 5;
const WORKERS_SHOWN: usize = 8;

pub fn headline(job: &v1::Job) -> String {
    let v1::Job { id, name, user, team, .. } = job;
    format!("Job {id} {name:?} of {user} in team {team}, with {}: {}", counted(job.gpus, "GPU"), job.state().word())
}

fn state_named(word: &str) -> Result<i32, Status> {
    let state = v1::JobState::all().find(|state| state.word().eq_ignore_ascii_case(word));
    let known = || some_of(v1::JobState::all().map(|state| state.word()), usize::MAX);
    state.map(i32::from).ok_or_else(|| Status::invalid_argument(format!("state: must be one of {}", known())))
}

pub async fn list(client: &Client, arguments: &Arguments) -> Result<Report, Status> {
    let states = arguments.list("state").iter().map(|word| state_named(word)).collect::<Result<Vec<_>, _>>()?;
    let request = v1::ListJobsRequest {
        include_ended: states.is_empty(),
        states,
        user: arguments.text("user"),
        team: arguments.text("team"),
        search: arguments.text("search"),
        page_size: arguments.count("limit", 20, 50)?,
        ..Default::default()
    };
    let page = call!(client, list_jobs, request).await?;
    let mut report = Report::default();
    let more = if page.next_page_token.is_empty() { "" } else { " There may be older ones." };
    report.say(format!("Found {}.{more}", counted(page.jobs.len(), "job")));
    for job in &page.jobs {
        report.cite(About::Job(job.id), &format!("{}; submitted {}", headline(job), time(job.submitted)));
    }
    Ok(report)
}

fn placement(worker: &v1::Worker) -> String {
    let end = match (worker.exit_code, worker.signal) {
        (_, Some(signal)) => format!(" (signal {signal})"),
        (Some(code), None) => format!(" (exit {code})"),
        (None, None) => String::new(),
    };
    format!("{} on {}{end}", worker.rank, worker.node)
}

/// Commands and paths are left out: they often hold secrets, in forms that no mask knows.
pub async fn one(client: &Client, arguments: &Arguments) -> Result<Report, Status> {
    let id = arguments.job()?;
    let job = call!(client, get_job, v1::GetJobRequest { id }).await?;
    let mut report = Report::default();
    report.cite(About::Job(id), &headline(&job));
    report.say(format!("Submitted {}; priority {}", time(job.submitted), job.priority));
    report.field("Outcome", &job.message);
    report.field("Delay", &job.delay);
    report.field("Step", &job.progress.and_then(|now| now.step).map(|step| step.to_string()).unwrap_or_default());
    report.field("Last checkpoint", &job.checkpoints.last().map(|saved| time(saved.time)).unwrap_or_default());
    for attempt in job.attempts.iter().rev().take(ATTEMPTS_SHOWN) {
        let (started, until) = (time(attempt.started), attempt.ended.map_or("now".to_owned(), time));
        report.say(format!("Attempt {}: {}, from {started} until {until}", attempt.number, attempt.state().word()));
        report.field("  Why it stopped", &attempt.message);
        report.field("  Workers", &some_of(attempt.workers.iter().map(placement), WORKERS_SHOWN));
        for finding in &attempt.findings {
            report.say(format!("  Finding: {} since {}. {}", finding.kind, time(finding.since), finding.evidence));
        }
    }
    Ok(report)
}

pub async fn why(client: &Client, arguments: &Arguments) -> Result<Report, Status> {
    let id = arguments.job()?;
    let why = call!(client, explain_job, v1::ExplainJobRequest { id, at: None }).await?;
    let mut report = Report::default();
    report.cite(About::Job(id), &format!("Job {id}: {}", why.reason));
    why.details.iter().for_each(|detail| report.say(detail));
    report.field("Jobs ahead of it", &some_of(&why.ahead, 10));
    report.field("Estimated start", &why.estimated_start.map(time).unwrap_or_default());
    report.field("That assumes", &why.assumes);
    Ok(report)
}

pub async fn diagnose(client: &Client, arguments: &Arguments) -> Result<Report, Status> {
    let (id, attempt) = (arguments.job()?, arguments.number::<u32>("attempt")?.filter(|number| *number > 0));
    let found = call!(client, diagnose_job, v1::DiagnoseJobRequest { id, attempt }).await?;
    let mut report = Report::default();
    let attempt = if found.attempt > 0 { format!(", attempt {}", found.attempt) } else { String::new() };
    report.cite(About::Job(id), &format!("Job {id}{attempt}: {}", found.summary));
    if found.kind != "none" {
        report.field("Cause", &found.cause);
        report.field("Whose fault", &found.blame);
        report.field("How sure", &found.confidence);
    }
    report.field("It could also be", &found.candidates.join(", "));
    report.field("What to do", &found.advice);
    report.field("What Muster did", &found.action);
    found.patterns.iter().for_each(|pattern| report.field("Pattern", pattern));
    if !found.evidence.is_empty() {
        report.say("Evidence, quoted:");
    }
    for evidence in &found.evidence {
        let about = match evidence.source.as_str() {
            "log" => About::Log(id),
            "event" => About::Event(Some(id), ""),
            "kernel" if !found.node.is_empty() => About::Node(&found.node),
            _ => About::Job(id),
        };
        report.say(format!("| {}, {}: {}", evidence.source, evidence.origin, evidence.text));
        report.source(about, &format!("Job {id}, {}: {}", evidence.origin, evidence.text));
    }
    Ok(report)
}
