//! What a supervisor sleeps on: signals, files that appear in its directory, and a first caller. A node has one
//! supervisor for each worker, so polling would cost more than all of the agent's own work.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

const SOON: Duration = Duration::from_millis(100);
/// In case a change is missed, as on a network file system.
const LATER: Duration = Duration::from_secs(2);

type Doorbell = (UnixListener, Box<dyn FnOnce(UnixListener)>);

pub struct Wakeups {
    signals: UnixStream,
    /// The kernel allows each user only so many.
    files: Option<OwnedFd>,
    doorbell: Cell<Option<Doorbell>>,
}

impl Wakeups {
    pub fn new(dir: &Path, signals: &[i32]) -> io::Result<Self> {
        let (woken, alarm) = UnixStream::pair()?;
        woken.set_nonblocking(true)?;
        signals
            .iter()
            .try_for_each(|signal| signal_hook::low_level::pipe::register(*signal, alarm.try_clone()?).map(drop))?;
        let changes = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE | WatchFlags::MOVE_SELF;
        let files = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let files = files.filter(|files| inotify::add_watch(files, dir, changes).is_ok());
        Ok(Self { signals: woken, files, doorbell: Cell::default() })
    }

    /// Has a later wait hand `listener` to `answer`, once somebody has connected to it.
    pub fn on_first_caller(&self, listener: UnixListener, answer: impl FnOnce(UnixListener) + 'static) {
        self.doorbell.set(Some((listener, Box::new(answer))));
    }

    /// With `has_deadline`, it returns soon whatever happens.
    pub fn wait(&self, has_deadline: bool) {
        let longest = Timespec::try_from(if has_deadline || self.files.is_none() { SOON } else { LATER }).ok();
        let sources = || self.files.iter().map(AsFd::as_fd).chain([self.signals.as_fd()]);
        let doorbell = self.doorbell.take();
        let all = doorbell.iter().map(|(listener, _)| listener.as_fd()).chain(sources());
        let mut polled = Vec::from_iter(all.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        _ = poll(&mut polled, longest.as_ref());
        let has_rung = !polled[0].revents().is_empty();
        match doorbell {
            Some((listener, answer)) if has_rung => answer(listener),
            silent => self.doorbell.set(silent),
        }
        sources().for_each(|source| _ = rustix::io::read(source, &mut [0; 4096]));
    }
}
