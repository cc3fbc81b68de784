//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// A file being written. If it is dropped before it is published, it is removed.
pub struct Draft {
    path: PathBuf,
    file: BufWriter<File>,
}

impl Draft {
    pub fn new(dir: &Path) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let path = dir.join(format!("{}.draft", NEXT.fetch_add(1, Ordering::Relaxed)));
        Ok(Self { file: BufWriter::new(File::create(&path)?), path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the file its name, durably.
    pub fn publish(mut self, name: &str) -> io::Result<PathBuf> {
        self.file.flush()?;
        self.file.get_ref().sync_all()?;
        let published = self.path.with_file_name(name);
        fs::rename(&self.path, &published)?;
        published.parent().map_or(Ok(()), sync_dir)?;
        Ok(published)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

pub fn is_draft(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "draft")
}

pub fn remove_drafts(dir: &Path) -> io::Result<()> {
    fs::read_dir(dir)?
        .try_for_each(|entry| Some(entry?.path()).filter(|path| is_draft(path)).map_or(Ok(()), fs::remove_file))
}

/// The log holds users' commands and environments, so only the replica's own user may read it.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

/// What `parse` makes of the names in a directory, sorted.
pub fn list<T: Ord>(dir: &Path, parse: impl Fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
    let mut items = Vec::new();
    for entry in fs::read_dir(dir)? {
        items.extend(entry?.file_name().to_str().and_then(&parse));
    }
    items.sort();
    Ok(items)
}

/// Compresses, and adds a checksum that the reader verifies when it reaches the end.
pub fn compressor(draft: Draft) -> io::Result<zstd::Encoder<'static, Draft>> {
    let mut encoder = zstd::Encoder::new(draft, 1)?;
    encoder.include_checksum(true)?;
    Ok(encoder)
}

pub fn decompressor(path: &Path) -> io::Result<impl io::BufRead + use<>> {
    Ok(io::BufReader::with_capacity(1 << 16, zstd::Decoder::new(File::open(path)?)?))
}

pub fn write_frame(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    out.write_all(&(bytes.len() as u32).to_le_bytes())?;
    out.write_all(bytes)
}

/// Returns false at the end of the input.
pub fn read_frame(input: &mut impl io::BufRead, bytes: &mut Vec<u8>) -> io::Result<bool> {
    if input.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length).into();
    bytes.clear();
    let read = io::Read::read_to_end(&mut io::Read::take(input, length), bytes)?;
    if read as u64 == length { Ok(true) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub fn damaged(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{} cannot be read: {error}", path.display()))
}
