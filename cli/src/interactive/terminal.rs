//! This end of a session: the keyboard, and the screen.

use std::io::{self, IsTerminal, Read};
use std::sync::Arc;
use std::time::Duration;

use muster_proto::tunnel::CHUNK_BYTES;
use muster_proto::v1::WindowSize;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, mpsc};

const CTRL_D: u8 = 4;
const CTRL_D_EVERY: Duration = Duration::from_millis(500);

pub fn is_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// A serial line or a bare pseudo-terminal does not know its size.
pub fn size() -> WindowSize {
    let known = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    let (rows, columns) = known.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    WindowSize { rows: rows.into(), columns: columns.into() }
}

/// While it lives, every key goes to the worker as it is, Ctrl-C too.
pub struct Raw;

impl Raw {
    pub fn enter() -> io::Result<Self> {
        crossterm::terminal::enable_raw_mode().map(|()| Self)
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        _ = crossterm::terminal::disable_raw_mode();
    }
}

/// A line on standard error. A raw terminal does not go back to the margin by itself.
pub fn remark(text: &str) {
    let end = if crossterm::terminal::is_raw_mode_enabled().unwrap_or(false) { "\r\n" } else { "\n" };
    _ = io::Write::write_all(&mut io::stderr(), (crate::output::plain(text) + end).as_bytes());
}

/// Looks for `~.` at the start of a line, as ssh does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Escape {
    LineStart,
    Tilde,
    Elsewhere,
}

impl Escape {
    /// The keys to pass on, or nothing if the user is leaving.
    fn filter(&mut self, keys: &[u8]) -> Option<Vec<u8>> {
        let mut passed = Vec::new();
        for &key in keys {
            match (*self, key) {
                (Self::LineStart, b'~') => {
                    *self = Self::Tilde;
                    continue;
                }
                (Self::Tilde, b'.') => return None,
                (Self::Tilde, key) if key != b'~' => passed.extend([b'~', key]),
                _ => passed.push(key),
            }
            *self = if b"\r\n".contains(&key) { Self::LineStart } else { Self::Elsewhere };
        }
        Some(passed)
    }
}

/// Standard input, read on a thread that never holds up the program's end. With `leave`, `~.` rings that.
pub fn keys(leave: Option<Arc<Notify>>) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(64);
    std::thread::spawn(move || {
        let (mut buffer, mut escape) = (vec![0; CHUNK_BYTES], Escape::LineStart);
        loop {
            let read = match io::stdin().read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return,
                Ok(length) => &buffer[..length],
            };
            let passed = if leave.is_some() { escape.filter(read) } else { Some(read.to_vec()) };
            let Some(passed) = passed else { return leave.iter().for_each(|leave| leave.notify_one()) };
            if !passed.is_empty() && sender.blocking_send(passed).is_err() {
                return;
            }
        }
    });
    receiver
}

/// A terminal cannot be closed like a pipe, so Ctrl-D follows the input. It is repeated, since each ends only one read,
/// and one that is typed before a shell shows its prompt is lost.
pub fn then_ctrl_d(mut keys: mpsc::Receiver<Vec<u8>>) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(chunk) = keys.recv().await {
            if sender.send(chunk).await.is_err() {
                return;
            }
        }
        while sender.send(vec![CTRL_D]).await.is_ok() {
            tokio::time::sleep(CTRL_D_EVERY).await;
        }
    });
    receiver
}

/// Writes off the runtime's thread, so that a pager does not starve the connection.
pub struct Screen {
    /// For `--json`: standard output and error.
    kept: Option<[Vec<u8>; 2]>,
}

impl Screen {
    pub fn new(json: bool) -> Self {
        Self { kept: json.then(Default::default) }
    }

    pub async fn output(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some([output, _]) = &mut self.kept {
            output.extend_from_slice(bytes);
            return Ok(());
        }
        let mut out = tokio::io::stdout();
        out.write_all(bytes).await?;
        out.flush().await
    }

    pub async fn errors(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some([_, errors]) = &mut self.kept {
            errors.extend_from_slice(bytes);
            return Ok(());
        }
        let mut out = tokio::io::stderr();
        out.write_all(bytes).await?;
        out.flush().await
    }

    /// Ends the program with the worker's own status.
    pub fn exit(self, id: u64, exit_code: i32) -> ! {
        if let Some(kept) = self.kept {
            let [stdout, stderr] = kept.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let document = serde_json::json!({ "id": id, "exit_code": exit_code, "stdout": stdout, "stderr": stderr });
            crate::output::json(&document);
        }
        std::process::exit(exit_code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_a_dot_at_the_start_of_a_line_leave() {
        let mut escape = Escape::LineStart;
        assert_eq!(escape.filter(b"~/a ~.\r~~.\r~").unwrap(), b"~/a ~.\r~.\r");
        assert_eq!(escape.filter(b"."), None);
    }
}
