//! A client that finds the leader, and rides out a failover.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use muster_security::{Dialer, Secret};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::pace::Pace;
use crate::v1::LogPart;
use crate::v1::executor_client::ExecutorClient;
use crate::v1::muster_client::MusterClient;

pub const LEADER_KEY: &str = "muster-leader";
/// On a refusal that will pass, in milliseconds.
pub const RETRY_AFTER_KEY: &str = "muster-retry-after";
/// On a watch that was cut off.
pub const RESUME_KEY: &str = "muster-resume-from";
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

const PATIENCE: Duration = Duration::from_secs(20);
/// Longer than a failover takes.
const QUIET_FOR: Duration = Duration::from_secs(2);
/// Of the replicas that were not given, but named as the leader.
const MAX_LEARNED: usize = 32;

pub type Connection = InterceptedService<Channel, Bearer>;
pub type Stub = MusterClient<Connection>;

/// Shows a token with each call.
#[derive(Clone)]
pub struct Bearer(pub AsciiMetadataValue);

impl Bearer {
    pub fn new(secret: &Secret) -> Result<Self, Status> {
        let value = format!("Bearer {}", secret.expose()).parse::<AsciiMetadataValue>();
        let mut value = value
            .map_err(|_| Status::invalid_argument("the token holds characters that no token has; copy it again"))?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// Where a cluster is, and how to be let in.
#[derive(Clone)]
pub struct Access {
    /// Each is `HOST:PORT`.
    pub servers: Vec<String>,
    pub dialer: Dialer,
    pub token: Secret,
}

struct Replicas {
    known: Vec<(String, Channel)>,
    given: usize,
    preferred: usize,
    /// None has answered yet, and nobody has been told so.
    are_untried: bool,
}

/// Copies share their connections.
#[derive(Clone)]
pub struct Client {
    replicas: Arc<Mutex<Replicas>>,
    dialer: Dialer,
    bearer: Bearer,
    patience: Duration,
    tell_of_wait: Option<fn(&str)>,
}

pub fn new_request_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Whether a call may do better on a second try. tonic gives several codes to a broken connection.
pub fn is_transient(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    matches!(status.code(), Unavailable | Unknown | Cancelled | Internal | DeadlineExceeded)
}

fn retry_after(status: &Status) -> Option<Duration> {
    status
        .metadata()
        .get(RETRY_AFTER_KEY)?
        .to_str()
        .ok()?
        .parse::<u16>()
        .ok()
        .map(|millis| Duration::from_millis(millis.into()))
}

/// tonic's own message for a failed connection says little, so the cause at the bottom is taken.
fn cause(status: &Status) -> String {
    let root = std::iter::successors(std::error::Error::source(status), |error| error.source()).last();
    root.map_or(status.message().to_owned(), ToString::to_string)
}

/// What to do, if the failure is one of TLS that no wait will cure.
fn tls_advice(cause: &str) -> Option<&'static str> {
    if cause.contains("invalid peer certificate") {
        Some("Check that `ca` is this cluster's, that the address is one in its certificate, and this machine's clock")
    } else if cause.contains("received corrupt message") {
        Some("It does not speak TLS; leave `ca` out")
    } else {
        cause.contains("has no `ca`").then_some("Add it, or `plaintext: true` if the replicas run with --plaintext")
    }
}

impl Client {
    /// Nothing is connected until the first call.
    pub fn new(access: &Access) -> Result<Self, Status> {
        let connect = |address: &String| Ok((address.clone(), access.dialer.channel(address)?));
        let known: std::io::Result<Vec<_>> = access.servers.iter().map(connect).collect();
        let known = known.map_err(|error| Status::invalid_argument(format!("servers: {error}")))?;
        if known.is_empty() {
            return Err(Status::invalid_argument("no server is given"));
        }
        let replicas = Arc::new(Mutex::new(Replicas { given: known.len(), known, preferred: 0, are_untried: true }));
        Ok(Self {
            replicas,
            dialer: access.dialer.clone(),
            bearer: Bearer::new(&access.token)?,
            patience: PATIENCE,
            tell_of_wait: None,
        })
    }

    /// On the same connections.
    pub fn with_token(&self, token: &Secret) -> Result<Self, Status> {
        Ok(Self { bearer: Bearer::new(token)?, ..self.clone() })
    }

    /// On connections of its own, for a stream whose reader may stall and must hold up no other.
    pub fn apart(&self) -> Result<Self, Status> {
        let Replicas { known, given, preferred, .. } = &*self.replicas();
        let connect = |(address, _): &(String, Channel)| Ok((address.clone(), self.dialer.channel(address)?));
        let known: std::io::Result<Vec<_>> = known.iter().map(connect).collect();
        let replicas = Replicas { known: known?, given: *given, preferred: *preferred, are_untried: false };
        Ok(Self { replicas: Arc::new(Mutex::new(replicas)), ..self.clone() })
    }

    /// How long a call keeps trying. It is then for the caller to tell of a wait.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, tell_of_wait: None, ..self }
    }

    /// If the very first answer is slow to come, `tell` is given the cause, once.
    pub fn telling_of_wait(self, tell: fn(&str)) -> Self {
        Self { tell_of_wait: Some(tell), ..self }
    }

    /// Sends `request` with `send` until a replica answers. A write must carry a request id, as it may arrive twice.
    pub async fn call<R: Clone, T, F>(&self, request: R, send: impl Fn(Stub, R) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retry(|connection| {
            send(MusterClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES), request.clone())
        })
        .await
    }

    pub async fn retry<T, F>(&self, attempt: impl FnMut(Connection) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retry_at(Pace::Brisk, attempt).await
    }

    /// For a call that every node makes at once, as after a failover.
    pub async fn retry_gently<T, F>(&self, attempt: impl FnMut(Connection) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retry_at(Pace::Gentle, attempt).await
    }

    async fn retry_at<T, F>(&self, pace: Pace, mut attempt: impl FnMut(Connection) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (started, mut tries, mut hopeless) = (Instant::now(), 0, 0);
        loop {
            let (position, channel, count) = {
                let replicas = self.replicas();
                (replicas.preferred, replicas.known[replicas.preferred].1.clone(), replicas.known.len())
            };
            let status = match attempt(InterceptedService::new(channel, self.bearer.clone())).await {
                Ok(response) => {
                    self.prefer(self.leader_in(response.metadata()).unwrap_or(position));
                    self.replicas().are_untried = false;
                    return Ok(response.into_inner());
                }
                Err(status) => status,
            };
            if let Some(pause) = retry_after(&status).filter(|_| started.elapsed() < self.patience) {
                tokio::time::sleep(pause.mul_f32(1.0 + fastrand::f32())).await;
                continue;
            }
            if !is_transient(&status) {
                return Err(status);
            }
            // A hint can be stale and name a leader that is dead, so every replica also gets its turn.
            let hinted = self.leader_in(status.metadata()).filter(|leader| *leader != position && tries % 2 == 0);
            self.prefer(hinted.unwrap_or((position + 1 + tries / count / 2 % 2) % count));
            let (cause, tries_made) = (cause(&status), tries + 1);
            (tries, hopeless) = (tries_made, hopeless + usize::from(tls_advice(&cause).is_some()));
            if let Some(advice) = tls_advice(&cause).filter(|_| hopeless == tries && tries >= count) {
                return Err(Status::failed_precondition(format!(
                    "cannot trust {}: {cause}. {advice}",
                    self.addresses()
                )));
            }
            if tries >= count && started.elapsed() >= self.patience {
                return Err(Status::unavailable(format!("no answer from {}: {cause}", self.addresses())));
            }
            if let Some(tell) = self.tell_of_wait.filter(|_| started.elapsed() >= QUIET_FOR)
                && std::mem::take(&mut self.replicas().are_untried)
            {
                tell(&format!("no answer yet from {}: {cause}", self.addresses()));
            }
            if let Some(pause) = pace.pause(tries, count, started.elapsed()) {
                // Scattered, so that clients do not return as one.
                tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32())).await;
            }
        }
    }

    /// Answers a request for a log with the parts that `read` sends, or with why it cannot: `OutOfRange` if the log is
    /// gone for good. If this fails the reader asks again, from where it had got to.
    pub async fn send_log<F>(self, token: u64, read: impl Fn(mpsc::Sender<LogPart>) -> F)
    where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let call = |connection| {
            let (parts, stream) = mpsc::channel(4);
            let reading = read(parts.clone());
            tokio::spawn(async move {
                _ = parts.send(LogPart { token, ..Default::default() }).await;
                let fault = reading.await.err().unwrap_or_else(|| Status::ok(""));
                let (error, gone) = (fault.message().to_owned(), fault.code() == Code::OutOfRange);
                _ = parts.send(LogPart { end: true, error, gone, ..Default::default() }).await;
            });
            async move { ExecutorClient::new(connection).send_log(ReceiverStream::new(stream)).await }
        };
        _ = self.with_patience(Duration::from_secs(2)).retry(call).await;
    }

    fn replicas(&self) -> MutexGuard<'_, Replicas> {
        self.replicas.lock().expect("no holder of this lock panics")
    }

    fn prefer(&self, position: usize) {
        self.replicas().preferred = position;
    }

    fn addresses(&self) -> String {
        self.replicas().known.iter().map(|(address, _)| address.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// A leader that was added after this client's list was written joins the list.
    fn leader_in(&self, metadata: &MetadataMap) -> Option<usize> {
        let (leader, mut replicas) = (metadata.get(LEADER_KEY)?.to_str().ok()?, self.replicas());
        replicas.known.iter().position(|(address, _)| address == leader).or_else(|| {
            let has_room = replicas.known.len() < replicas.given + MAX_LEARNED;
            replicas.known.push((leader.to_owned(), self.dialer.channel(leader).ok().filter(|_| has_room)?));
            Some(replicas.known.len() - 1)
        })
    }
}

/// Calls a method of the API through a [`Client`]: `call!(client, get_job, GetJobRequest { id })`.
#[macro_export]
macro_rules! call {
    ($client:expr, $method:ident, $request:expr) => {
        $client.call($request, |mut stub: $crate::Stub, request| async move { stub.$method(request).await })
    };
}
