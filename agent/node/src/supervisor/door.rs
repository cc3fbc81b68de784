//! Serves the tunnels that the agent passes on: the worker's console, commands beside it, and its ports.

use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use muster_proto::tunnel::{self, Exec, FRAMES_QUEUED, Frame, Inlet, Link, Outbound, Target, as_errors};
use muster_proto::v1::TunnelOpen;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::cgroups::Cgroups;
use super::children::Child;
use super::console::{self, Console, Keyboard};
use super::container::Handle;
use super::wakeups::Wakeups;
use super::{CANNOT_RUN, Orders, start};
use crate::socket;

/// How long an ended worker's supervisor stays for commands' last output and status.
const LINGER: Duration = Duration::from_secs(1);

pub struct Door {
    orders: Arc<Orders>,
    cgroups: Cgroups,
    console: Option<Inlet>,
    /// A container's network namespace.
    network: OnceLock<File>,
    /// Each command that is being served holds a copy.
    commands: Arc<()>,
}

struct Started {
    child: Child,
    keyboard: Keyboard,
    output: OwnedFd,
    errors: Option<OwnedFd>,
}

fn reader(end: OwnedFd) -> io::Result<pipe::Receiver> {
    rustix::io::ioctl_fionbio(&end, true)?;
    pipe::Receiver::from_owned_fd_unchecked(end)
}

fn writer(end: File) -> io::Result<pipe::Sender> {
    rustix::io::ioctl_fionbio(&end, true)?;
    pipe::Sender::from_file_unchecked(end)
}

impl Door {
    /// Until somebody knocks, it costs no thread.
    pub fn open(
        listener: UnixListener,
        wakeups: &Wakeups,
        orders: Arc<Orders>,
        cgroups: Cgroups,
        input: Option<Keyboard>,
    ) -> Arc<Self> {
        let console = input.map(|Keyboard { file, resize }| Inlet::new(tokio::fs::File::from_std(file), resize));
        let door = Arc::new(Self { orders, cgroups, console, network: OnceLock::new(), commands: Arc::default() });
        let own = door.clone();
        wakeups.on_first_caller(listener, move |listener| {
            _ = std::thread::Builder::new().spawn(move || -> io::Result<()> {
                tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(own.accept(listener))
            });
        });
        door
    }

    pub fn linger(&self) {
        let began = Instant::now();
        while Arc::strong_count(&self.commands) > 1 && began.elapsed() < LINGER {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    async fn accept(self: Arc<Self>, listener: UnixListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            // The socket's permissions were set a moment after it was made.
            if stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
                tokio::spawn(self.clone().converse(stream));
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: UnixStream) {
        let (mut reader, mut writer) = stream.into_split();
        let Some(Frame::Open(open)) = socket::read(&mut reader).await else { return };
        let _busy = matches!(open.target, Some(Target::Exec(_))).then(|| self.commands.clone());
        let ((arrived, inbound), (outbound, mut frames)) = (mpsc::channel(FRAMES_QUEUED), Outbound::channel());
        let serving = async move {
            if let Err(why) = self.serve(&open, Link { inbound, outbound: outbound.clone() }).await {
                outbound.send(Frame::Refused(why)).await;
            }
        };
        let writing = async move {
            while let Some(frame) = frames.recv().await {
                socket::write(&mut writer, frame).await;
            }
        };
        let reading = async move {
            while let Some(frame) = socket::read(&mut reader).await {
                _ = arrived.send(frame).await;
            }
        };
        tokio::select! { _ = async move { tokio::join!(serving, writing) } => {}, () = reading => {} }
    }

    async fn serve(self: Arc<Self>, open: &TunnelOpen, link: Link) -> Result<(), String> {
        match open.target.clone().ok_or("the worker was started by an agent that cannot do this")? {
            Target::Attach(_) => {
                let console = self.console.as_ref().ok_or("the worker has no console")?;
                console.feed(open, link.inbound, &link.outbound).await;
            }
            Target::Exec(exec) => {
                let console = Console::new(open.terminal);
                let started = tokio::task::spawn_blocking(move || self.start(&exec, console)).await;
                match started.map_err(|error| error.to_string())? {
                    Ok(started) => run(open, link, started).await.map_err(|error| error.to_string())?,
                    Err(problem) => {
                        link.outbound.send(Frame::Errors(format!("muster: {problem}\n").into_bytes())).await;
                        link.outbound.send(Frame::Exit(CANNOT_RUN)).await;
                    }
                }
            }
            Target::Port(port) => {
                let connected = tokio::task::spawn_blocking(move || self.connect(port)).await;
                let connection = connected
                    .unwrap_or_else(|error| Err(io::Error::other(error)))
                    .and_then(tokio::net::TcpStream::from_std)
                    .map_err(|error| format!("cannot reach port {port} on the worker's loopback: {error}"))?;
                tunnel::forward(open, link, connection).await;
            }
        }
        Ok(())
    }

    fn start(&self, exec: &Exec, console: Console) -> Result<Started, String> {
        let mut command = start::beside(&self.orders, &self.cgroups, exec, console)?;
        let spawn = move || -> io::Result<Started> {
            let keyboard = console::open(&mut command, console, &self.orders)?;
            let (output, errors): (OwnedFd, Option<OwnedFd>) = if console == Console::Pipe {
                let ((output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?);
                command.stdout(console::hand_over(to_output, &self.orders)?);
                command.stderr(console::hand_over(to_errors, &self.orders)?);
                (output.into(), Some(errors.into()))
            } else {
                (keyboard.file.try_clone()?.into(), None)
            };
            Ok(Started { child: Child::spawn(command)?, keyboard, output, errors })
        };
        spawn().map_err(|error| format!("cannot run {}: {error}", exec.command.first().map_or("", String::as_str)))
    }

    /// As the worker's user and in its network, so that it reaches nothing that the worker could not.
    fn connect(&self, port: u32) -> io::Result<TcpStream> {
        let port = u16::try_from(port).map_err(io::Error::other)?;
        let container = self.orders.container.as_ref().filter(|container| !container.host_network);
        let network = container.map(|container| self.network_of(&container.handle)).transpose()?;
        let dial = move || -> io::Result<TcpStream> {
            if let Some(network) = network {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).map_err(|error| {
                    io::Error::other(format!("only an agent that is root can enter a container's network ({error})"))
                })?;
            }
            self.orders.run_as.on_behalf(|| {
                TcpStream::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).or_else(|first| {
                    TcpStream::connect(SocketAddr::from((Ipv6Addr::LOCALHOST, port))).map_err(|_| first)
                })
            })?
        };
        // Linux keeps the namespace by thread, and this one is not used again.
        let dialled = std::thread::scope(|scope| scope.spawn(dial).join());
        let connection = dialled.map_err(|_| io::Error::other("a thread panicked"))??;
        connection.set_nodelay(true)?;
        connection.set_nonblocking(true)?;
        Ok(connection)
    }

    fn network_of(&self, Handle { engine, name }: &Handle) -> io::Result<&File> {
        if let Some(network) = self.network.get() {
            return Ok(network);
        }
        let ((mut answer, to_answer), mut command, mut text) = (io::pipe()?, Command::new(engine), String::new());
        command.args(["container", "inspect", "--format={{.State.Pid}}"]).arg(name);
        command.stdin(Stdio::null()).stdout(to_answer).stderr(Stdio::null()).process_group(0);
        let _child = Child::spawn(command)?;
        answer.read_to_string(&mut text)?;
        let pid = text.trim().parse::<u32>().ok().filter(|pid| *pid > 0);
        let pid = pid.ok_or_else(|| io::Error::other("its container is not running"))?;
        let network = File::open(format!("/proc/{pid}/ns/net"))?;
        Ok(self.network.get_or_init(|| network))
    }
}

/// As with ssh, a command is over once it has ended and all that it started have closed its output.
async fn run(open: &TunnelOpen, Link { inbound, outbound }: Link, started: Started) -> io::Result<()> {
    let Started { mut child, keyboard, output, errors } = started;
    let inlet = Inlet::new(writer(keyboard.file)?, keyboard.resize);
    let (output, errors) = (reader(output)?, errors.map(reader).transpose()?);
    let telling = async {
        let complaining = async {
            if let Some(errors) = errors {
                outbound.send_all(errors, as_errors).await;
            }
        };
        let (status, (), ()) = tokio::join!(child.status(), outbound.send_all(output, Frame::Data), complaining);
        outbound.send(Frame::Exit(status)).await;
    };
    tokio::select! { () = telling => {}, () = inlet.feed(open, inbound, &outbound) => {} }
    Ok(())
}
