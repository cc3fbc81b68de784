//! Serves tunnels into pods, through the API server's attach, exec and portforward.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess, LogParams, TerminalSize};
use kube::{Api, ResourceExt};
use muster_proto::tunnel::{self, CHUNK_BYTES, Data, Frame, Inlet, Link, Outbound, RECALLED_BYTES, Resize, Target};
use muster_proto::v1::{self, TunnelOpen, WindowSize};
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, mpsc, watch};

use crate::logs;

/// Of a terminal's output, for a client that connects again.
const KEPT_BYTES: usize = 1 << 20;
const ENDED_KEPT_FOR: Duration = Duration::from_secs(60);

/// The consoles that the bridge is attached to, by their pods' UIDs. They outlast tunnels, so a failover loses nothing.
#[derive(Clone, Default)]
pub struct Consoles(Arc<Mutex<HashMap<String, Arc<Console>>>>);

struct Console {
    inlet: Inlet,
    shown: watch::Receiver<Shown>,
}

struct Shown {
    /// The offset of the first byte that is kept.
    start: u64,
    bytes: Vec<u8>,
    has_ended: bool,
}

/// A pod's first container.
struct Worker {
    client: kube::Client,
    api: Api<Pod>,
    pod: v1::Pod,
    name: String,
    container: String,
    has_terminal: bool,
    has_ended: bool,
}

pub async fn serve(
    client: kube::Client,
    consoles: Consoles,
    request: v1::TunnelRequest,
    link: Link,
) -> Result<(), String> {
    let (worker, open) =
        (Worker::find(client, request.pod.unwrap_or_default()).await?, request.open.unwrap_or_default());
    match open.target.clone().ok_or("the bridge is too old for this; upgrade it")? {
        Target::Attach(attach) => worker.attach(&consoles, &open, attach.offset, link).await,
        Target::Exec(exec) => worker.exec(&open, exec.command, link).await,
        Target::Port(port) => worker.forward(&open, u16::try_from(port).map_err(|_| "no such port")?, link).await,
    }
}

fn inlet_of(process: &mut AttachedProcess) -> Result<Inlet, String> {
    let resize = process.terminal_size().map(|sizes| -> Resize {
        Box::new(move |size: WindowSize| {
            let (height, width) = size.rows_and_columns();
            _ = sizes.clone().try_send(TerminalSize { width, height });
        })
    });
    Ok(Inlet::new(process.stdin().ok_or("Kubernetes gave no input")?, resize))
}

fn exit_of(status: Status) -> Result<i32, String> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
    let code = causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"));
    code.and_then(|cause| cause.message?.parse().ok()).ok_or_else(|| status.message.unwrap_or_default())
}

/// Returns without an end if the bridge has lost the console, so that the client connects again.
async fn show(mut shown: watch::Receiver<Shown>, mut from: Option<u64>, outbound: &Outbound) {
    loop {
        let (data, has_ended) = {
            let kept = shown.borrow_and_update();
            let end = kept.start + kept.bytes.len() as u64;
            let offset = from.unwrap_or(end.saturating_sub(RECALLED_BYTES)).clamp(kept.start, end);
            let rest = &kept.bytes[(offset - kept.start) as usize..];
            (Data { offset, bytes: rest[..rest.len().min(CHUNK_BYTES)].to_vec() }, kept.has_ended)
        };
        from = Some(data.offset + data.bytes.len() as u64);
        if !data.bytes.is_empty() {
            outbound.send(Frame::Data(data)).await;
        } else if has_ended {
            return outbound.send(Frame::End(true)).await;
        } else if shown.changed().await.is_err() {
            return;
        }
    }
}

async fn keep(mut process: AttachedProcess, shown: watch::Sender<Shown>, consoles: Consoles, uid: String) {
    let (Some(mut output), Some(status)) = (process.stdout(), process.take_status()) else { return };
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = output.read(&mut buffer).await {
        shown.send_modify(|kept| {
            kept.bytes.extend_from_slice(&buffer[..length]);
            if kept.bytes.len() > 2 * KEPT_BYTES {
                kept.bytes.drain(..KEPT_BYTES);
                kept.start += KEPT_BYTES as u64;
            }
        });
    }
    if status.await.is_some() {
        shown.send_modify(|kept| kept.has_ended = true);
        tokio::time::sleep(ENDED_KEPT_FOR).await;
    }
    consoles.0.lock().await.remove(&uid);
}

impl Worker {
    async fn find(client: kube::Client, pod: v1::Pod) -> Result<Self, String> {
        let (namespace, name) = pod.name.split_once('/').unwrap_or_default();
        let (api, name) = (Api::<Pod>::namespaced(client.clone(), namespace), name.to_owned());
        let found = api.get_opt(&name).await.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 403 => {
                format!("the bridge may not enter pods in namespace {namespace}; use kubectl on {name}")
            }
            error => format!("cannot find pod {}: {error}", pod.name),
        })?;
        let found = found.filter(|found| found.uid().as_ref() == Some(&pod.uid));
        let found = found.ok_or_else(|| format!("its pod {} has been deleted", pod.name))?;
        let container = found.spec.and_then(|spec| spec.containers.into_iter().next()).unwrap_or_default();
        let phase = found.status.and_then(|status| status.phase);
        let (has_terminal, has_ended) =
            (container.tty == Some(true), matches!(phase.as_deref(), Some("Succeeded" | "Failed")));
        Ok(Self { client, api, pod, name, container: container.name, has_terminal, has_ended })
    }

    fn refusal(&self, subresource: &str, error: &kube::Error) -> String {
        format!("cannot enter pod {}: {error}. The bridge needs get and create on pods/{subresource}", self.pod.name)
    }

    fn streams(&self, tty: bool, stderr: bool) -> AttachParams {
        let streams = AttachParams::default().container(self.container.clone()).stdin(true).tty(tty).stderr(stderr);
        streams.max_stdin_buf_size(CHUNK_BYTES).max_stdout_buf_size(CHUNK_BYTES)
    }

    async fn exec(&self, open: &TunnelOpen, command: Vec<String>, link: Link) -> Result<(), String> {
        let (Link { inbound, outbound }, tty) = (link, open.terminal.is_some());
        let streams = self.streams(tty, !tty);
        let mut process =
            self.api.exec(&self.name, command, &streams).await.map_err(|error| self.refusal("exec", &error))?;
        let (inlet, errors) = (inlet_of(&mut process)?, process.stderr());
        let (output, status) = process.stdout().zip(process.take_status()).ok_or("Kubernetes gave no output")?;
        let telling = async {
            let complaining = async {
                if let Some(errors) = errors {
                    outbound.send_all(errors, tunnel::as_errors).await;
                }
            };
            tokio::join!(status, outbound.send_all(output, Frame::Data), complaining).0
        };
        let status = tokio::select! { status = telling => status, () = inlet.feed(open, inbound, &outbound) => None };
        let code = exit_of(status.ok_or("Kubernetes hung up before the command ended")?)?;
        outbound.send(Frame::Exit(code)).await;
        Ok(())
    }

    async fn forward(&self, open: &TunnelOpen, port: u16, link: Link) -> Result<(), String> {
        let forwarder = self.api.portforward(&self.name, &[port]).await;
        let mut forwarder = forwarder.map_err(|error| self.refusal("portforward", &error))?;
        let (connection, error) =
            forwarder.take_stream(port).zip(forwarder.take_error(port)).ok_or("Kubernetes gave no connection")?;
        tokio::select! {
            biased;
            Some(error) = error => Err(format!("cannot reach port {port} on the worker's loopback: {error}")),
            () = tunnel::forward(open, link, connection) => Ok(()),
        }
    }

    async fn attach(
        &self,
        consoles: &Consoles,
        open: &TunnelOpen,
        from: Option<u64>,
        link: Link,
    ) -> Result<(), String> {
        let (Link { inbound, outbound }, console) = (link, self.console(consoles, from.unwrap_or(0)).await?);
        let showing = async {
            // The log is exact, but has only whole lines, which will not do for a terminal.
            if !self.has_terminal {
                return self.show_log(from.unwrap_or(0), &outbound).await;
            }
            show(console.shown.clone(), from, &outbound).await;
            Ok(())
        };
        tokio::select! { shown = showing => shown, () = console.inlet.feed(open, inbound, &outbound) => Ok(()) }
    }

    async fn show_log(&self, offset: u64, outbound: &Outbound) -> Result<(), String> {
        let (parts, mut read) = mpsc::channel::<v1::LogPart>(4);
        let request = v1::LogRequest { follow: true, offset, ..Default::default() };
        let sending = async move {
            while let Some(part) = read.recv().await {
                outbound.send(Frame::Data(Data { offset: part.offset, bytes: part.data })).await;
            }
        };
        let (result, ()) = tokio::join!(logs::read(self.client.clone(), self.pod.clone(), request, parts), sending);
        result.map_err(|status| status.message().to_owned())?;
        outbound.send(Frame::End(true)).await;
        Ok(())
    }

    /// A new one counts its output from `start`. From 0, it begins with what the log has so far.
    async fn console(&self, consoles: &Consoles, start: u64) -> Result<Arc<Console>, String> {
        let mut held = consoles.0.lock().await;
        if let Some(console) = held.get(&self.pod.uid) {
            return Ok(console.clone());
        }
        let process = if self.has_ended { None } else { self.attach_unless_ended().await? };
        let mut bytes = Vec::new();
        if start == 0 && self.has_terminal {
            let wanted = LogParams { container: Some(self.container.clone()), ..LogParams::default() };
            let wanted = LogParams { tail_lines: Some(10_000), ..wanted };
            let log = self.api.logs(&self.name, &wanted).await.unwrap_or_default();
            bytes = log.replace("\r\n", "\n").replace('\n', "\r\n").into_bytes();
        }
        let (showing, shown) =
            watch::channel(Shown { start: start.min(u64::MAX / 2), bytes, has_ended: process.is_none() });
        let Some(mut process) = process else {
            return Ok(Arc::new(Console { inlet: Inlet::new(tokio::io::sink(), None), shown }));
        };
        let console = Arc::new(Console { inlet: inlet_of(&mut process)?, shown });
        held.insert(self.pod.uid.clone(), console.clone());
        tokio::spawn(keep(process, showing, consoles.clone(), self.pod.uid.clone()));
        Ok(console)
    }

    async fn attach_unless_ended(&self) -> Result<Option<AttachedProcess>, String> {
        let refusal = match self.api.attach(&self.name, &self.streams(self.has_terminal, false)).await {
            Ok(process) => return Ok(Some(process)),
            Err(error) => self.refusal("attach", &error),
        };
        // A pod's status follows its container's end by a moment.
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if Self::find(self.client.clone(), self.pod.clone()).await?.has_ended {
                return Ok(None);
            }
        }
        Err(refusal)
    }
}
