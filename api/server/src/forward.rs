//! Passes calls to the leader, so that any replica can take any call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response};
use muster_consensus::{Replica, ReplicaId};
use muster_proto::LEADER_KEY;
use tonic::Status;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower::{Layer, Service, ServiceExt};

/// Marks a call that has been passed on once, so that replicas that disagree about the leader cannot loop.
const FORWARDED_KEY: &str = "muster-forwarded";
/// Long enough for an election, so that a call made during one is simply slow.
const ELECTION_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ForwardLayer {
    replica: Replica,
    peers: Arc<BTreeMap<ReplicaId, (HeaderValue, Channel)>>,
}

impl ForwardLayer {
    pub fn new(replica: Replica) -> anyhow::Result<Self> {
        let peer = |(id, address): (&ReplicaId, &String)| {
            let endpoint = Endpoint::from_shared(format!("http://{address}"))?.connect_timeout(Duration::from_secs(1));
            let channel =
                endpoint.http2_keep_alive_interval(Duration::from_secs(1)).keep_alive_timeout(Duration::from_secs(3));
            anyhow::Ok((*id, (address.parse()?, channel.connect_lazy())))
        };
        Ok(Self { peers: Arc::new(replica.addresses().iter().map(peer).collect::<anyhow::Result<_>>()?), replica })
    }
}

impl<S> Layer<S> for ForwardLayer {
    type Service = Forward<S>;

    fn layer(&self, inner: S) -> Forward<S> {
        Forward { layer: self.clone(), inner }
    }
}

#[derive(Clone)]
pub struct Forward<S> {
    layer: ForwardLayer,
    inner: S,
}

impl<S> Service<Request<Body>> for Forward<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (inner, path) = (self.inner.clone(), request.uri().path());
        if !path.starts_with("/muster.v1.") || path == "/muster.v1.Muster/Watch" {
            return Box::pin(inner.oneshot(request));
        }
        let (is_status, from_executor) =
            (path == "/muster.v1.Muster/GetStatus", path.starts_with("/muster.v1.Executor/"));
        let ForwardLayer { replica, peers } = self.layer.clone();
        Box::pin(async move {
            let mut leadership = replica.leadership();
            let known = async { leadership.wait_for(|now| now.leader.is_some()).await.ok()?.leader };
            let leader = tokio::time::timeout(ELECTION_WAIT, known).await.ok().flatten();
            let peer = leader.and_then(|leader| peers.get(&leader));
            let passed_on = request.headers_mut().insert(FORWARDED_KEY, HeaderValue::from_static("1")).is_some();
            let mut response = match peer {
                _ if leader == Some(replica.id()) || is_status => inner.oneshot(request).await?,
                // An executor's session is long, and should not depend on two replicas.
                Some((_, channel)) if !passed_on && !from_executor => match channel.clone().oneshot(request).await {
                    Ok(response) => response,
                    Err(_) => return Ok(Status::unavailable("the leader does not answer").into_http()),
                },
                Some(_) => Status::unavailable("this replica is not the leader").into_http(),
                None => Status::unavailable("there is no leader; most of the replicas must be running").into_http(),
            };
            response
                .headers_mut()
                .extend(peer.map(|(address, _)| (http::HeaderName::from_static(LEADER_KEY), address.clone())));
            Ok(response)
        })
    }
}
