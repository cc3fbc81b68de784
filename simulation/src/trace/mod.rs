//! Reads the job logs that people have, as they have saved them.
//!
//! A row that is not a job to replay is left out and counted. A value that cannot be read, or could be read in two
//! ways, is an error that names its row.

mod columns;
mod fit;
mod rows;
mod swf;
mod table;
mod values;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use muster_ledger::{Bytes, MilliCpus, MilliGpus, Name, Span, Time};

pub use columns::{Field, Mapping};
pub(crate) use table::{Table, text_of};
pub(crate) use values::Spelling;
pub use values::{DateOrder, Decimal};

/// A compressed file may unpack to this much.
const MAX_UNPACKED_BYTES: u64 = 4 << 30;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{problem}", row.map(|row| format!("row {row}: ")).unwrap_or_default())]
pub struct TraceError {
    /// The line of the file, from 1.
    pub row: Option<usize>,
    pub problem: String,
}

impl TraceError {
    pub(crate) fn new(problem: impl ToString) -> Self {
        Self { row: None, problem: problem.to_string() }
    }

    pub(crate) fn at(row: usize, problem: impl ToString) -> Self {
        Self { row: Some(row), problem: problem.to_string() }
    }
}

/// What the user has said about a file. The rest is worked out from its content.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub map: Vec<Mapping>,
    pub date_order: Option<DateOrder>,
    pub decimal: Option<Decimal>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    pub format: &'static str,
    pub jobs: Vec<TraceJob>,
    /// For each reason, how many rows and the first of them.
    pub left_out: BTreeMap<&'static str, (usize, usize)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceJob {
    pub row: usize,
    pub id: Name,
    pub user: Name,
    pub team: Name,
    pub size: Size,
    pub submit: Time,
    pub duration: Span,
    /// How long it really waited, if the trace says.
    pub waited: Option<Span>,
    pub time_limit: Option<Span>,
    pub priority: i32,
    /// Alternatives, with `|` between them.
    pub models: Option<Name>,
}

/// For the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Size {
    /// Zero if the job takes whole nodes.
    pub gpus: MilliGpus,
    pub nodes: u32,
    pub cpus: MilliCpus,
    pub memory: Bytes,
}

/// Undoes gzip, if that is what the bytes are.
pub fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, TraceError> {
    if !bytes.starts_with(&[0x1F, 0x8B]) {
        return Ok(bytes.into());
    }
    let mut unpacked = Vec::new();
    match flate2::read::MultiGzDecoder::new(bytes).take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked) {
        Ok(length) if (length as u64) < MAX_UNPACKED_BYTES => Ok(unpacked.into()),
        Ok(_) => Err(TraceError::new("it unpacks to over 4GiB; split it")),
        Err(error) => Err(TraceError::new(format_args!("it is gzip, but damaged or cut short: {error}"))),
    }
}

/// A scenario is YAML with one of its own keys at the start of a line. No table or job log has that.
pub fn is_scenario(bytes: &[u8]) -> bool {
    let text = muster_manifest::decode_text(&bytes[..bytes.len().min(1 << 16)]);
    let has_key = |line: &str| {
        let key = line
            .trim_start_matches(['{', ' ', '\t'])
            .split_once(':')
            .map(|(key, _)| key.trim().trim_matches(['"', '\'']));
        key.is_some_and(|key| ["nodes", "jobs", "teams", "expect"].contains(&key))
    };
    text.lines().any(has_key) && !columns::has_header(&text)
}

impl Trace {
    /// `bytes` must have been through [`unpack`].
    pub fn read(bytes: &[u8], options: &ReadOptions) -> Result<Self, TraceError> {
        let text = table::text_of(bytes)?;
        let trace =
            if options.map.is_empty() && swf::is_swf(&text) { swf::read(&text)? } else { rows::read(&text, options)? };
        if trace.jobs.is_empty() {
            let reasons: Vec<String> = trace.left_out_lines().collect();
            return Err(TraceError::new(format_args!("it holds no job to replay. {}", reasons.join(" "))));
        }
        Ok(trace)
    }

    fn leave_out(&mut self, row: usize, reason: &'static str) {
        self.left_out.entry(reason).or_insert((0, row)).0 += 1;
    }

    pub fn left_out_lines(&self) -> impl Iterator<Item = String> {
        let line = |(reason, (count, first)): (&&str, &(usize, usize))| {
            format!("Left out {}: {reason} (first at row {first}).", muster_ledger::counted(count, "row"))
        };
        self.left_out.iter().map(line)
    }
}
