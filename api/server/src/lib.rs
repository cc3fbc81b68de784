//! A replica of the control plane. It serves the API, and while it leads it performs control's effects.

mod api;
mod executors;
mod forward;
mod leading;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use muster_consensus::Replica;
use muster_proto::MAX_MESSAGE_BYTES;
use muster_proto::v1::executor_server::ExecutorServer;
use muster_proto::v1::muster_server::{self, MusterServer};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

pub use muster_consensus::Options;

use api::Api;
use leading::Leading;

/// Runs until `stop`, or until the replica can no longer be trusted.
pub async fn serve(options: Options, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let address =
        options.peers.get(&options.id).with_context(|| format!("--peers has no address for replica {}", options.id))?;
    let listener = listen(address).await?;
    let dir = options.dir.clone();
    let replica = Replica::open(options).await.with_context(|| format!("cannot open {}", dir.display()))?;
    let leading = Leading::start(replica.clone());

    let (health, health_service) = tonic_health::server::health_reporter();
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(muster_proto::DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let api = Api { replica: replica.clone(), leading: leading.clone() };
    let routes = Routes::new(MusterServer::new(api).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(ExecutorServer::new(executors::Service(leading)).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let server = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(Duration::from_secs(5)))
        .http2_keepalive_timeout(Some(Duration::from_secs(10)))
        .layer(forward::ForwardLayer::new(replica.clone())?)
        .add_routes(replica.add_peer_service(routes))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));

    let mut leadership = replica.leadership();
    tokio::spawn(async move {
        loop {
            let has_leader = leadership.borrow_and_update().leader.is_some();
            for service in ["", muster_server::SERVICE_NAME] {
                health
                    .set_service_status(
                        service,
                        if has_leader { ServingStatus::Serving } else { ServingStatus::NotServing },
                    )
                    .await;
            }
            if leadership.changed().await.is_err() {
                return;
            }
        }
    });
    let server = tokio::spawn(server);
    tokio::select! {
        result = server => result?.context("the server stopped"),
        failure = replica.failure() => bail!("replica {} has stopped: {failure}", replica.id()),
        () = stop => {
            replica.shut_down().await;
            Ok(())
        }
    }
}

async fn listen(address: &str) -> anyhow::Result<TcpListener> {
    let resolved: Vec<SocketAddr> =
        tokio::net::lookup_host(address).await.with_context(|| format!("{address:?} is not HOST:PORT"))?.collect();
    ensure!(
        resolved.iter().all(|address| address.ip().is_loopback()),
        "{address} is not a loopback address. Muster has no authentication yet, and whoever reaches it can run \
         commands on its nodes, so it listens on loopback only"
    );
    let listener = TcpListener::bind(&*resolved).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on {address}");
    Ok(listener)
}
