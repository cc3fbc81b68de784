//! Keeps a worker's output in a few files of bounded size.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::sync::mpsc;

use crate::home::{WorkerDir, create_private};

const PIECE_BYTES: u64 = 16 << 20;
const PIECES_KEPT: usize = 4;

/// Copies on a thread of its own. The channel closes when all writers are gone and everything is written.
pub fn keep(dir: WorkerDir, pipe: io::PipeReader) -> io::Result<mpsc::Receiver<()>> {
    let mut pieces = Pieces { file: create_private(&dir.output(0))?, dir, start: 0, offset: 0 };
    let (running, drained) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        // This buffer takes no memory until there is output to fill it.
        let (_running, mut pipe) = (running, BufReader::with_capacity(64 << 10, pipe));
        loop {
            match pipe.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok([]) | Err(_) => return,
                Ok(bytes) => {
                    // If the disk is full, output is lost. Blocking the worker would lose more.
                    _ = pieces.write(bytes);
                    pipe.consume(pipe.buffer().len());
                }
            }
        }
    })?;
    Ok(drained)
}

struct Pieces {
    dir: WorkerDir,
    file: File,
    /// Where the present file begins and ends, in all that has been written.
    start: u64,
    offset: u64,
}

impl Pieces {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.offset - self.start >= PIECE_BYTES {
            (self.file, self.start) = (create_private(&self.dir.output(self.offset))?, self.offset);
            for start in self.dir.outputs()?.into_iter().rev().skip(PIECES_KEPT) {
                fs::remove_file(self.dir.output(start))?;
            }
        }
        while !bytes.is_empty() {
            let written = self.file.write(bytes)?;
            (self.offset, bytes) = (self.offset + written as u64, &bytes[written..]);
        }
        Ok(())
    }
}
