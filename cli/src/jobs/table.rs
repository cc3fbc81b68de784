//! `muster jobs`.

use clap::Args;
use muster_proto::v1::{self, JobState};
use muster_proto::{Client, Word};

use super::{array_tally, list, nodes_of};
use crate::failure::Result;
use crate::moment::At;
use crate::output::{self, duration, optional, some_of};

fn state(text: &str) -> std::result::Result<JobState, String> {
    let words = || JobState::all().map(|state| state.word()).collect::<Vec<_>>().join(", ");
    JobState::all()
        .find(|state| state.word().eq_ignore_ascii_case(text))
        .ok_or_else(|| format!("use one of {}", words()))
}

#[derive(Args)]
pub struct List {
    /// Include jobs that have ended
    #[arg(short, long)]
    all: bool,
    /// Only jobs in these states
    #[arg(long, value_delimiter = ',', value_parser = state)]
    state: Vec<JobState>,
    /// Only this team's jobs
    #[arg(long)]
    team: Option<String>,
    /// Only this user's jobs
    #[arg(long)]
    user: Option<String>,
    /// Only jobs with this name
    #[arg(long)]
    name: Option<String>,
    /// Only this project's jobs
    #[arg(long)]
    project: Option<String>,
    /// Only jobs with each of these words in their id, name, user, team, project or labels
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// Only this array and its members
    #[arg(long, value_name = "ID")]
    array: Option<u64>,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    at: At,
}

impl List {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        let limit = self.limit.unwrap_or(usize::MAX);
        let request = v1::ListJobsRequest {
            include_ended: self.all,
            states: self.state.into_iter().map(Into::into).collect(),
            team: self.team.unwrap_or_default(),
            user: self.user.unwrap_or_default(),
            name: self.name.unwrap_or_default(),
            project: self.project.unwrap_or_default(),
            search: self.search.unwrap_or_default(),
            array: self.array,
            page_size: limit.min(2000) as u32,
            page_token: String::new(),
            at: self.at.at,
        };
        let (jobs, now) = list(client, request, limit).await?;
        output::show(json, &jobs, |jobs| match jobs.as_slice() {
            [] => {
                say!("No jobs.{}", if self.all { "" } else { " `muster jobs --all` includes those that have ended." })
            }
            jobs => {
                let headings =
                    [">ID", "NAME", "TEAM", "USER", "STATE", ">GPUS", ">PRIORITY", ">AGE", ">RAN", "NODES", "NOTE"];
                output::table(&headings, jobs.iter().map(|job| row(job, now)));
            }
        });
        Ok(())
    }
}

fn row(job: &v1::Job, now: f64) -> [String; 11] {
    let ran: f64 = job.attempts.iter().map(|attempt| attempt.ended.unwrap_or(now) - attempt.started).sum();
    let last = job.attempts.last();
    let remark = match (&job.array, last) {
        (Some(array), _) => array_tally(array),
        _ if job.ended.is_some() => job.message.clone(),
        _ if !job.in_doubt && !job.delay.is_empty() => job.delay.clone(),
        _ if !job.in_doubt && (job.service.is_some() || job.replica.is_some()) => {
            optional(crate::service::summary(job))
        }
        _ if job.in_doubt => "restored; may have run since the backup".to_owned(),
        _ if !job.awaiting.is_empty() => format!("after {}", some_of(&job.awaiting, 3)),
        (_, Some(attempt)) if attempt.borrowed && attempt.message.is_empty() => "started on borrowed GPUs".to_owned(),
        (_, attempt) => optional(attempt.map(|attempt| &attempt.message)),
    };
    [
        job.id.to_string(),
        job.name.clone() + &optional(job.array_index.map(|index| format!("[{index}]"))),
        job.team.clone(),
        job.user.clone(),
        job.state().word(),
        job.gpus.to_string(),
        job.priority.to_string(),
        duration(now - job.submitted),
        optional(last.map(|_| duration(ran))),
        optional(last.filter(|attempt| attempt.ended.is_none() || job.ended.is_some()).map(nodes_of)),
        remark,
    ]
}
