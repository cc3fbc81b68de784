use std::collections::BTreeMap;

use muster_ledger::{
    ArraySpec, Batch, Command, ContentId, Ending, Environment, JobId, JobSpec, JobState, Principal, Rejection, State,
    Submission,
};
use muster_proto::convert::{invalid, rejected};
use muster_proto::v1;
use muster_scheduler::submission_notes;
use tonic::Status;

use super::{Api, off_thread, request_id};

/// In a batch, only this many different kinds of job are looked at for notes.
const KINDS_NOTED: usize = 16;

pub async fn submit(
    api: &Api,
    user: Principal,
    request: v1::SubmitBatchRequest,
) -> Result<Vec<v1::SubmitResponse>, Status> {
    let several = request.jobs.len() > 1;
    let read = |(position, job)| {
        Submission::try_from(job).map_err(|fault: muster_ledger::Invalid| {
            invalid(if several { fault.within(format_args!("jobs.{position}")) } else { fault })
        })
    };
    let jobs = request.jobs.into_iter().enumerate().map(read).collect::<Result<_, _>>()?;
    propose(api, user, &request.request_id, jobs, Environment(request.environment)).await
}

pub async fn rerun(api: &Api, (user, request): (Principal, v1::RerunJobRequest)) -> Result<v1::SubmitResponse, Status> {
    let (view, id, reader) = (api.read(None).await?.view, JobId(request.id), api.clone());
    let again = off_thread(move || {
        let job = reader.find_job(&view.state, id)?;
        if job.end.is_none() {
            return Err(Status::failed_precondition(format!(
                "job {id} has not ended; wait for it, or cancel it first"
            )));
        }
        let mut indices: Vec<u32> = job.member.map(|member| member.index).into_iter().collect();
        for member in job.members().into_iter().flat_map(|members| members.start().0..=members.end().0) {
            let member = reader.find_job(&view.state, JobId(member))?;
            indices.extend(
                member
                    .member
                    .filter(|_| member.state() != JobState::Ended(Ending::Succeeded))
                    .map(|member| member.index),
            );
        }
        if job.array.is_some() && indices.is_empty() {
            return Err(Status::failed_precondition(format!(
                "every member of array {id} succeeded, so there is nothing to run again"
            )));
        }
        let array = (!indices.is_empty())
            .then(|| ArraySpec { indices, limit: job.array.as_ref().and_then(|array| array.limit) });
        Ok(Submission { array, ..JobSpec::clone(&job.spec).into() })
    });
    let submitted =
        propose(api, user, &request.request_id, vec![again.await?], Environment(request.environment)).await?;
    Ok(submitted.into_iter().next().unwrap_or_default())
}

async fn propose(
    api: &Api,
    user: Principal,
    id: &str,
    mut jobs: Vec<Submission>,
    environment: Environment,
) -> Result<Vec<v1::SubmitResponse>, Status> {
    // What is too large must be refused before it is in the log for good.
    environment.check().map_err(invalid)?;
    let inherited = (!environment.0.is_empty()).then(|| ContentId::of(&environment));
    jobs.iter_mut().for_each(|job| job.spec.inherited = inherited);
    let term = api.leading.term().await?;
    let notes = notes_for(&api.replica.view().state, &jobs);
    loop {
        let state = &api.replica.view().state;
        let mut succeeded = BTreeMap::new();
        for other in jobs.iter().flat_map(|job| &job.after).filter(|other| state.job(other.job).is_none()) {
            succeeded.insert(other.job, api.find_job(state, other.job)?.state() == JobState::Ended(Ending::Succeeded));
        }
        let environment = inherited.filter(|id| state.environment(*id).is_none()).map(|_| environment.clone());
        let batch = Batch { jobs: jobs.clone(), environment, succeeded };
        match term.propose(user.clone(), request_id(id), Command::Submit(batch)).await?.result {
            Ok(outcome) => {
                return Ok(outcome
                    .jobs
                    .into_iter()
                    .zip(notes)
                    .map(|(id, notes)| v1::SubmitResponse { id: id.0, notes })
                    .collect());
            }
            // The state moved on between the look and the entry.
            Err(Rejection::EnvironmentMissing | Rejection::OutcomeMissing(_)) => {}
            Err(rejection) => return Err(rejected(rejection)),
        }
    }
}

fn notes_for(state: &State, jobs: &[Submission]) -> Vec<Vec<String>> {
    let mut known = Vec::<(&JobSpec, Vec<String>)>::new();
    let mut notes = Vec::with_capacity(jobs.len());
    for Submission { spec, .. } in jobs {
        let alike = |(other, _): &(&JobSpec, _)| {
            (&other.team, &other.demand, other.preempt, other.time_limit)
                == (&spec.team, &spec.demand, spec.preempt, spec.time_limit)
        };
        if known.len() < KINDS_NOTED && !known.iter().any(alike) {
            known.push((spec, submission_notes(state, spec)));
        }
        notes.push(known.iter().find(|kind| alike(kind)).map(|(_, notes)| notes.clone()).unwrap_or_default());
    }
    notes
}
