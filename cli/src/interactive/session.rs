//! A client's side of a tunnel.

use std::future::pending;

use muster_ledger::Bytes;
use muster_proto::tunnel::{self, Attach, Data, Frame, Outbound, Target};
use muster_proto::v1::TunnelOpen;
use muster_proto::{Client, is_transient};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tonic::Status;

use super::opening::open_tunnel;
use super::terminal::{self, Screen};

const WINDOW_BYTES: usize = 128 << 10;

/// Input, kept until the worker's end has taken it, so that it can be sent again.
pub struct Input {
    chunks: mpsc::Receiver<Vec<u8>>,
    kept: Vec<u8>,
    /// Of the first byte that is kept.
    offset: u64,
    has_ended: bool,
}

impl Input {
    pub fn new(chunks: mpsc::Receiver<Vec<u8>>) -> Self {
        Self { chunks, kept: Vec::new(), offset: 0, has_ended: false }
    }

    pub fn was_used(&self) -> bool {
        self.offset > 0 || !self.kept.is_empty()
    }

    /// What was typed for one attempt is not for the next.
    pub fn forget(&mut self) {
        self.kept.clear();
        while self.chunks.try_recv().is_ok() {}
    }

    /// Returns once all has been taken. It may be dropped at any point, and called again for another tunnel.
    pub async fn send(&mut self, outbound: &Outbound, mut taken: watch::Receiver<u64>) {
        if !self.kept.is_empty() {
            outbound.send(Frame::Data(Data { offset: self.offset, bytes: self.kept.clone() })).await;
        }
        loop {
            let done = taken.borrow_and_update().saturating_sub(self.offset).min(self.kept.len() as u64);
            self.kept.drain(..done as usize);
            self.offset += done;
            if self.has_ended && self.kept.is_empty() {
                return outbound.send(Frame::End(true)).await;
            }
            tokio::select! {
                Ok(()) = taken.changed() => {}
                chunk = self.chunks.recv(), if !self.has_ended && self.kept.len() < WINDOW_BYTES => match chunk {
                    Some(bytes) => {
                        let offset = self.offset + self.kept.len() as u64;
                        self.kept.extend_from_slice(&bytes);
                        outbound.send(Frame::Data(Data { offset, bytes })).await;
                    }
                    None => self.has_ended = true,
                },
                else => return,
            }
        }
    }
}

pub enum Ending {
    /// All of a console's output has been shown.
    Closed,
    Exit(i32),
    /// The output has no reader any more.
    Unread,
    Broken,
}

async fn follow_size(outbound: &Outbound) {
    let Ok(mut changes) = signal(SignalKind::window_change()) else { return };
    loop {
        outbound.send(Frame::Resize(terminal::size())).await;
        changes.recv().await;
    }
}

/// One tunnel, from its opening to its end. For a console, `open` is left ready for the next.
pub async fn converse(
    client: &Client,
    open: &mut TunnelOpen,
    input: &mut Input,
    screen: &mut Screen,
) -> Result<Ending, Status> {
    open.terminal = open.terminal.map(|_| terminal::size());
    let (outbound, mut inbound) = open_tunnel(client, open).await?;
    outbound.send(Frame::Begin(true)).await;
    let ((took, taken), has_terminal) = (watch::channel(0), open.terminal.is_some());
    let sending = async {
        let resizing = async {
            if has_terminal {
                follow_size(&outbound).await;
            }
        };
        tokio::join!(input.send(&outbound, taken), resizing);
        pending::<Result<Ending, Status>>().await
    };
    let receiving = async {
        loop {
            let written = match tunnel::next(&mut inbound).await {
                Ok(Some(Frame::Data(Data { offset, bytes }))) => {
                    if let Some(Target::Attach(Attach { offset: expected })) = &mut open.target {
                        let before = expected.replace(offset + bytes.len() as u64).unwrap_or(offset);
                        if offset > before {
                            note!("muster: {} of output is no longer kept", Bytes(offset - before));
                        }
                    }
                    screen.output(&bytes).await
                }
                Ok(Some(Frame::Errors(bytes))) => screen.errors(&bytes).await,
                Ok(Some(Frame::Taken(offset))) => {
                    took.send_replace(offset);
                    continue;
                }
                Ok(Some(Frame::End(_))) => return Ok(Ending::Closed),
                Ok(Some(Frame::Exit(status))) => return Ok(Ending::Exit(status)),
                Ok(Some(Frame::Refused(why))) => return Err(Status::failed_precondition(why)),
                Ok(Some(_)) => continue,
                Err(status) if !is_transient(&status) => return Err(status),
                Ok(None) | Err(_) => return Ok(Ending::Broken),
            };
            if written.is_err() {
                return Ok(Ending::Unread);
            }
        }
    };
    tokio::select! { never = sending => never, ending = receiving => ending }
}
