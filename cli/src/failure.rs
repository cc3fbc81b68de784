//! How a command ends badly.

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use tonic::{Code, Status};

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// The thing that was asked for failed.
    Failed(String),
    BadInput(String),
}

pub fn bad_input(message: impl ToString) -> Failure {
    Failure::BadInput(message.to_string())
}

pub fn failed(message: impl ToString) -> Failure {
    Failure::Failed(message.to_string())
}

/// Blames a file for an error.
pub fn in_file<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Failure {
    move |error| bad_input(format_args!("{}: {error}", path.display()))
}

/// `-` is standard input.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map(|_| bytes).map_err(in_file(path))
}

impl Failure {
    pub fn message(&self) -> &str {
        let (Self::Failed(message) | Self::BadInput(message)) = self;
        message
    }

    pub fn report(self) -> ExitCode {
        self.message().lines().for_each(|line| note!("muster: {line}"));
        ExitCode::from(if matches!(self, Self::BadInput(_)) { 2 } else { 1 })
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::InvalidArgument | Code::NotFound | Code::AlreadyExists | Code::OutOfRange => {
                bad_input(status.message())
            }
            _ => failed(status.message()),
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        failed(error)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        failed(format_args!("{error:#}"))
    }
}
