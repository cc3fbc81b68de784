//! `muster port-forward`.

use std::net::Ipv4Addr;
use std::num::NonZeroU16;

use clap::Args;
use muster_proto::Client;
use muster_proto::tunnel::{self, CHUNK_BYTES, Frame, Target};
use muster_proto::v1::TunnelOpen;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tonic::Status;

use super::opening::open_tunnel;
use super::session::Input;
use crate::failure::{Result, failed};
use crate::jobs::wait_until;
use crate::output;

#[derive(Args)]
pub struct PortForward {
    /// The job's id
    id: u64,
    /// The worker's port, after this machine's if that differs. A local 0 picks a free one
    #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
    ports: (u16, u16),
    /// Which worker, counting from 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    worker: u32,
}

fn ports(text: &str) -> std::result::Result<(u16, u16), String> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    let ports = local.parse::<u16>().ok().zip(remote.parse::<NonZeroU16>().ok().map(NonZeroU16::get));
    ports.ok_or_else(|| "write it like 8888, or 9000:8888".to_owned())
}

impl PortForward {
    /// Goes on until the job ends.
    pub async fn run(self, client: &Client, json: bool) -> Result {
        let (id, worker, (local, port)) = (self.id, self.worker, self.ports);
        let target = Some(Target::Port(port.into()));
        let open = TunnelOpen { job: id, worker, session: fastrand::u64(..), target, ..Default::default() };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(|error| {
            failed(format_args!("cannot listen on port {local}: {error}. Choose another, or any with 0:{port}"))
        })?;
        // So that a refusal comes now, and not with the first connection.
        drop(open_tunnel(client, &open).await?);
        let address = listener.local_addr()?.to_string();
        output::show(
            json,
            &serde_json::json!({ "address": address, "id": id, "worker": worker, "port": port }),
            |_| {
                say!("Forwarding {address} to port {port} of job {id}. Ctrl-C stops it.");
            },
        );
        let mut ended = std::pin::pin!(wait_until(client, id, |job| job.state().has_ended()));
        loop {
            let (connection, _) = tokio::select! {
                accepted = listener.accept() => accepted?,
                job = &mut ended => {
                    job?;
                    note!("Job {id} has ended.");
                    return Ok(());
                }
            };
            let (client, open) = (client.apart()?, open.clone());
            tokio::spawn(async move {
                if let Err(status) = carry(client, open, connection).await {
                    note!("muster: {}", status.message());
                }
            });
        }
    }
}

async fn carry(client: Client, open: TunnelOpen, connection: TcpStream) -> std::result::Result<(), Status> {
    _ = connection.set_nodelay(true);
    let (outbound, mut inbound) = open_tunnel(&client, &open).await?;
    outbound.send(Frame::Begin(true)).await;
    let ((mut reader, mut writer), (read, chunks)) = (connection.into_split(), mpsc::channel(1));
    let ((took, taken), (end, mut ended), mut input) = (watch::channel(0), watch::channel(false), Input::new(chunks));
    let reading = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = reader.read(&mut buffer).await {
            _ = read.send(buffer[..length].to_vec()).await;
        }
    };
    let both_ended = async {
        tokio::join!(reading, input.send(&outbound, taken));
        _ = ended.changed().await;
    };
    let receiving = async {
        loop {
            let written = match tunnel::next(&mut inbound).await? {
                Some(Frame::Data(data)) => writer.write_all(&data.bytes).await,
                Some(Frame::Taken(offset)) => {
                    took.send_replace(offset);
                    continue;
                }
                Some(Frame::End(_)) => {
                    end.send_replace(true);
                    writer.shutdown().await
                }
                Some(Frame::Refused(why)) => return Err(Status::failed_precondition(why)),
                Some(_) => continue,
                None => return Ok(()),
            };
            if written.is_err() {
                return Ok(());
            }
        }
    };
    tokio::select! { () = both_ended => Ok(()), result = receiving => result }
}
