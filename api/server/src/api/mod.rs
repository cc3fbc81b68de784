//! The `muster.v1.Muster` service. Each call is answered in the module for its subject.

mod events;
mod fleet;
mod jobs;
mod logs;
mod submit;

use std::io;
use std::sync::Arc;

use muster_consensus::{Replica, Until, View};
use muster_ledger::{Job, JobId, Name, Principal, Rejection, Shared, State, Time};
use muster_proto::v1::{self, muster_server};
use muster_proto::{USER_KEY, convert};
use muster_scheduler::Scheduler;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::leading::{Leading, unavailable};

#[derive(Clone)]
pub struct Api {
    pub replica: Replica,
    pub leading: Leading,
}

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = ReceiverStream<Result<T, Status>>;

/// The state that a read is answered from, and the time that it stands for.
struct Reading {
    view: Arc<View>,
    now: Time,
    is_past: bool,
}

fn unreadable(error: io::Error) -> Status {
    match error.kind() {
        io::ErrorKind::InvalidInput => Status::out_of_range(error.to_string()),
        _ => Status::data_loss(format!("the replica cannot read its data: {error}")),
    }
}

fn still_fetching() -> Status {
    unavailable("this replica is still fetching its history")
}

/// Splits a write into who asks, and what.
fn from_user<T>(request: Request<T>) -> Result<(Principal, T), Status> {
    let user = request.metadata().get(USER_KEY).map(|user| Name::from(&*String::from_utf8_lossy(user.as_bytes())));
    let user = user.unwrap_or_else(|| "anonymous".into());
    user.check_text(USER_KEY).map_err(convert::invalid)?;
    Ok((Principal::User(user), request.into_inner()))
}

fn request_id(text: &str) -> Option<Name> {
    (!text.is_empty()).then(|| text.into())
}

/// For work that reads the disk or the whole state, and would hold up Raft's heartbeats.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, Status> + Send + 'static) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(unavailable)?
}

impl Api {
    async fn read(&self, at: Option<v1::Moment>) -> Result<Reading, Status> {
        let (term, view) = (self.leading.term().await?, self.replica.read().await.map_err(unavailable)?);
        let (until, time) = match at.and_then(|moment| moment.at) {
            None => return Ok(Reading { view, now: term.now(), is_past: false }),
            Some(v1::moment::At::Index(index)) => (Until::Index(index), None),
            Some(v1::moment::At::Time(seconds)) => {
                let time = Time((seconds * 1000.0).round() as u64);
                (Until::Time(time), Some(time.min(term.now())))
            }
        };
        if self.replica.lookup().missing_through().is_some() {
            return Err(still_fetching());
        }
        let replica = self.replica.clone();
        let past = off_thread(move || replica.state_at(until).map_err(unreadable)).await?;
        let now = time.unwrap_or(past.state.time());
        Ok(Reading { view: Arc::new(View { applied: past.applied, state: past.state }), now, is_past: true })
    }

    /// Asks the leader's scheduler, or for a past moment one that is built for it.
    async fn ask_scheduler<T: Send + 'static>(
        &self,
        reading: Reading,
        query: impl FnOnce(&mut Scheduler, &State, Time) -> T + Send + 'static,
    ) -> Result<T, Status> {
        if reading.is_past {
            let Reading { view, now, .. } = reading;
            return off_thread(move || Ok(query(&mut Scheduler::new(&view.state), &view.state, now))).await;
        }
        self.leading.term().await?.ask(|leader, state, now| query(&mut leader.planner, state, now)).await
    }

    /// A live job, or one that had ended by the time of `state`.
    fn find_job(&self, state: &State, id: JobId) -> Result<Shared<Job>, Status> {
        if let Some(job) = state.job(id) {
            return Ok(job.clone());
        }
        if !(JobId(1)..=state.last_job()).contains(&id) {
            return Err(convert::rejected(Rejection::NoSuchJob(id)));
        }
        self.replica.lookup().ended_job(id).map_err(unreadable)?.map(Shared::new).ok_or_else(still_fetching)
    }
}

#[tonic::async_trait]
impl muster_server::Muster for Api {
    type LogsStream = Stream<v1::LogChunk>;
    type ExportHistoryStream = Stream<v1::HistoryPart>;
    type WatchStream = Stream<v1::WatchResponse>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        let (user, v1::SubmitRequest { request_id, job, environment }) = from_user(request)?;
        let batch = v1::SubmitBatchRequest { request_id, jobs: vec![job.unwrap_or_default()], environment };
        Ok(Response::new(submit::submit(self, user, batch).await?.pop().unwrap_or_default()))
    }

    async fn submit_batch(&self, request: Request<v1::SubmitBatchRequest>) -> Reply<v1::SubmitBatchResponse> {
        let (user, batch) = from_user(request)?;
        Ok(Response::new(v1::SubmitBatchResponse { jobs: submit::submit(self, user, batch).await? }))
    }

    async fn rerun_job(&self, request: Request<v1::RerunJobRequest>) -> Reply<v1::SubmitResponse> {
        submit::rerun(self, from_user(request)?).await.map(Response::new)
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Reply<v1::Job> {
        jobs::describe(self, &self.read(None).await?.view.state, JobId(request.get_ref().id)).map(Response::new)
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Reply<v1::ListJobsResponse> {
        jobs::list(self, request.into_inner()).await.map(Response::new)
    }

    async fn cancel_job(&self, request: Request<v1::CancelJobRequest>) -> Reply<v1::Job> {
        jobs::cancel(self, from_user(request)?).await.map(Response::new)
    }

    async fn amend_job(&self, request: Request<v1::AmendJobRequest>) -> Reply<v1::Job> {
        jobs::amend(self, from_user(request)?).await.map(Response::new)
    }

    async fn explain_job(&self, request: Request<v1::ExplainJobRequest>) -> Reply<v1::Explanation> {
        jobs::explain(self, request.into_inner()).await.map(Response::new)
    }

    async fn logs(&self, request: Request<v1::LogsRequest>) -> Reply<Self::LogsStream> {
        logs::logs(self, request.into_inner()).await.map(Response::new)
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        Ok(Response::new(events::watch(self, request.into_inner())))
    }

    async fn list_events(&self, request: Request<v1::ListEventsRequest>) -> Reply<v1::ListEventsResponse> {
        events::list(self, request.into_inner()).await.map(Response::new)
    }

    async fn export_history(&self, _: Request<v1::ExportHistoryRequest>) -> Reply<Self::ExportHistoryStream> {
        events::export(self).await.map(Response::new)
    }

    async fn list_nodes(&self, request: Request<v1::ListNodesRequest>) -> Reply<v1::ListNodesResponse> {
        fleet::nodes(self, request.into_inner()).await.map(Response::new)
    }

    async fn declare_node_dead(&self, request: Request<v1::DeclareNodeDeadRequest>) -> Reply<v1::Node> {
        fleet::declare_dead(self, from_user(request)?).await.map(Response::new)
    }

    async fn list_teams(&self, request: Request<v1::ListTeamsRequest>) -> Reply<v1::ListTeamsResponse> {
        fleet::teams(self, request.into_inner()).await.map(Response::new)
    }

    async fn apply_config(&self, request: Request<v1::ApplyConfigRequest>) -> Reply<v1::ApplyConfigResponse> {
        fleet::apply_config(self, from_user(request)?).await.map(Response::new)
    }

    async fn get_status(&self, _: Request<v1::GetStatusRequest>) -> Reply<v1::Status> {
        Ok(Response::new(fleet::status(self).await))
    }
}
