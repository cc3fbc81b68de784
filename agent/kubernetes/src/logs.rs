//! Sends a pod's output to the leader.

use futures_util::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};
use muster_proto::v1;
use tokio::sync::mpsc;
use tonic::Status;

const PART_BYTES: usize = 64 << 10;

pub async fn read(
    client: kube::Client,
    pod: v1::Pod,
    request: v1::LogRequest,
    parts: mpsc::Sender<v1::LogPart>,
) -> Result<(), Status> {
    let (namespace, name) = pod.name.split_once('/').unwrap_or_default();
    let api = Api::<Pod>::namespaced(client, namespace);
    let gone = || Status::out_of_range(format!("its pod {} has been deleted, and its output went with it", pod.name));
    let explain = |error| match error {
        kube::Error::Api(status) if status.code == 403 => Status::not_found(format!(
            "the bridge may not read that namespace's logs; use `kubectl logs -n {namespace} {name}`"
        )),
        kube::Error::Api(status) if status.code == 404 => gone(),
        error => Status::not_found(format!("cannot read the log of pod {}: {error}", pod.name)),
    };
    let found = api.get(name).await.map_err(explain)?;
    let spec = found.spec.as_ref().filter(|_| found.uid().as_ref() == Some(&pod.uid)).ok_or_else(gone)?;
    let container = spec.containers.first().map(|container| container.name.clone());
    let mut log = Box::pin(
        api.log_stream(name, &LogParams { container, follow: request.follow, ..LogParams::default() })
            .await
            .map_err(explain)?,
    );
    let (mut buffer, mut read) = (vec![0; PART_BYTES], 0);
    loop {
        let length = tokio::select! { length = log.read(&mut buffer) => length, () = parts.closed() => Ok(0) };
        let length =
            length.map_err(|error| Status::not_found(format!("the log of pod {} broke off: {error}", pod.name)))?;
        if length == 0 {
            return Ok(());
        }
        // The kubelet can start only from the beginning.
        let skipped = request.offset.saturating_sub(read).min(length as u64);
        let part = v1::LogPart {
            offset: read + skipped,
            data: buffer[skipped as usize..length].to_vec(),
            ..Default::default()
        };
        read += length as u64;
        if !part.data.is_empty() {
            _ = parts.send(part).await;
        }
    }
}
