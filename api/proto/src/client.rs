//! A client that finds the leader, and rides out a failover.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::Instant;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};

use crate::v1::muster_client::MusterClient;

pub const LEADER_KEY: &str = "muster-leader";
pub const USER_KEY: &str = "muster-user";
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// A replica that has stopped answering pings for this long is given up on, whatever the call.
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(20);

pub type Connection = InterceptedService<Channel, Caller>;
pub type Stub = MusterClient<Connection>;

#[derive(Clone)]
pub struct Caller(AsciiMetadataValue);

impl Interceptor for Caller {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(USER_KEY, self.0.clone());
        Ok(request)
    }
}

/// Copies share their connections.
#[derive(Clone)]
pub struct Client {
    replicas: Arc<[(String, Channel)]>,
    preferred: Arc<AtomicUsize>,
    caller: Caller,
    patience: Duration,
}

pub fn new_request_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// Whether a call may do better on a second try. tonic gives several codes to a broken connection.
pub fn is_transient(status: &Status) -> bool {
    matches!(
        status.code(),
        Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal | Code::DeadlineExceeded
    )
}

impl Client {
    /// `addresses` are `HOST:PORT`. Nothing is connected until the first call.
    pub fn new(addresses: &[String], user: &str) -> Result<Self, Status> {
        let connect = |address: &String| {
            let endpoint = Endpoint::from_shared(format!("http://{address}"))
                .ok()
                .filter(|endpoint| endpoint.uri().port().is_some());
            let endpoint = endpoint.ok_or_else(|| {
                Status::invalid_argument(format!("{address:?} is not a server; write it as HOST:PORT"))
            })?;
            let endpoint =
                endpoint.connect_timeout(Duration::from_secs(2)).http2_keep_alive_interval(Duration::from_secs(1));
            Ok((address.clone(), endpoint.keep_alive_timeout(PING_TIMEOUT).connect_lazy()))
        };
        let replicas: Arc<[_]> = addresses.iter().map(connect).collect::<Result<_, Status>>()?;
        if replicas.is_empty() {
            return Err(Status::invalid_argument("no server is given"));
        }
        let user = user.parse().map_err(|_| Status::invalid_argument(format!("{user:?} cannot be a user's name")))?;
        Ok(Self { replicas, preferred: Arc::default(), caller: Caller(user), patience: PATIENCE })
    }

    /// How long a call keeps trying.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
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

    pub async fn retry<T, F>(&self, mut attempt: impl FnMut(Connection) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (started, mut tries) = (Instant::now(), 0);
        loop {
            let position = self.preferred.load(Ordering::Relaxed);
            let status = match attempt(InterceptedService::new(self.replicas[position].1.clone(), self.caller.clone()))
                .await
            {
                Ok(response) => {
                    self.preferred.store(self.leader_in(response.metadata()).unwrap_or(position), Ordering::Relaxed);
                    return Ok(response.into_inner());
                }
                Err(status) if is_transient(&status) => status,
                Err(status) => return Err(status),
            };
            let hinted = self.leader_in(status.metadata()).filter(|leader| *leader != position);
            self.preferred.store(hinted.unwrap_or((position + 1) % self.replicas.len()), Ordering::Relaxed);
            tries += 1;
            if tries >= self.replicas.len() && started.elapsed() >= self.patience {
                let addresses: Vec<&str> = self.replicas.iter().map(|(address, _)| address.as_str()).collect();
                return Err(Status::unavailable(format!(
                    "no answer from {}: {}",
                    addresses.join(", "),
                    status.message()
                )));
            }
            if tries >= self.replicas.len() {
                // Quick while a failover may be under way, then slower; and scattered, so that clients do not return as
                // one.
                let pause = (started.elapsed() / 16).clamp(Duration::from_millis(10), Duration::from_millis(250));
                tokio::time::sleep(pause.mul_f32(0.5 + fastrand::f32())).await;
            }
        }
    }

    fn leader_in(&self, metadata: &MetadataMap) -> Option<usize> {
        let leader = metadata.get(LEADER_KEY)?;
        self.replicas.iter().position(|(address, _)| leader == address.as_str())
    }
}

/// Calls a method of the API through a [`Client`]: `call!(client, get_job, GetJobRequest { id })`.
#[macro_export]
macro_rules! call {
    ($client:expr, $method:ident, $request:expr) => {
        $client.call($request, |mut stub: $crate::Stub, request| async move { stub.$method(request).await })
    };
}
