//! Turns a table's rows into jobs.

use muster_ledger::{Bytes, DEFAULT, MilliCpus, MilliGpus, Name, Span, Time};
use rustc_hash::FxHashSet;

use super::columns::{self, Columns, Dialect, Field};
use super::values::Stamp;
use super::{ReadOptions, Size, Spelling, Table, Trace, TraceError, TraceJob};

/// Ways of saying that there is no value.
const NOTHING: [&str; 11] =
    ["", "none", "unknown", "nan", "nat", "null", "na", "n/a", "unlimited", "partition_limit", "invalid"];
/// No amount in a trace is larger, and sums of such amounts cannot overflow.
const LARGEST: f64 = 1e11;

pub fn read(text: &str, options: &ReadOptions) -> Result<Trace, TraceError> {
    let (table, columns) = columns::find(text, &options.map)?;
    Spelling::settle(&table, options.decimal, options.date_order, |spelling| {
        let (mut trace, mut names) = (Trace { format: columns.format, ..Trace::default() }, FxHashSet::default());
        let mut has_dates = None;
        let needed = table.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        table.each_row(|line, cells| {
            spelling.row.set(line);
            let row = Row { line, cells, table: &table, columns: &columns, spelling };
            if cells.iter().skip(table.header.len()).any(|cell| !cell.is_empty()) {
                let problem = format_args!(
                    "has {} cells, and the header {}; quote any value that holds the delimiter",
                    cells.len(),
                    table.header.len()
                );
                return Err(TraceError::at(line, problem));
            }
            match if cells.len() < needed && row.lacks_a_column() { Err("too few cells") } else { row.job(&mut names)? }
            {
                Ok((_, is_date)) if *has_dates.get_or_insert(is_date) != is_date => {
                    return Err(TraceError::at(
                        line,
                        "submit times are dates in some rows and numbers in others; use one kind",
                    ));
                }
                Ok((job, _)) => trace.jobs.push(job),
                Err(reason) => trace.leave_out(line, reason),
            }
            Ok(())
        })?;
        let first =
            trace.jobs.iter().map(|job| job.submit).min().filter(|_| has_dates == Some(true)).unwrap_or_default();
        trace.jobs.iter_mut().for_each(|job| job.submit = Time::ZERO + (job.submit - first));
        Ok(trace)
    })
}

pub fn span(seconds: f64) -> Span {
    Span((seconds * 1000.0).round() as u64)
}

/// One copy of each user's and team's name.
fn shared(names: &mut FxHashSet<Name>, text: &str) -> Name {
    names.get(text).cloned().unwrap_or_else(|| {
        let name = Name::from(text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(60).collect::<String>());
        names.insert(name.clone());
        name
    })
}

struct Row<'a> {
    line: usize,
    cells: &'a [&'a str],
    table: &'a Table<'a>,
    columns: &'a Columns,
    spelling: &'a Spelling,
}

/// A job and whether its times are dates, or why the row is left out.
type Verdict = Result<(TraceJob, bool), &'static str>;

impl Row<'_> {
    fn lacks_a_column(&self) -> bool {
        [Field::Submit, Field::Duration, Field::Gpus, Field::Nodes]
            .into_iter()
            .any(|field| self.columns.get(field) >= Some(self.cells.len()))
    }

    fn text(&self, field: Field) -> Option<&str> {
        let text = *self.cells.get(self.columns.get(field)?)?;
        let is_name = matches!(field, Field::Id | Field::User | Field::Team);
        Some(text).filter(|text| {
            if is_name { !text.is_empty() } else { !NOTHING.iter().any(|nothing| text.eq_ignore_ascii_case(nothing)) }
        })
    }

    fn heading(&self, field: Field) -> &str {
        self.columns.get(field).map_or("", |column| &self.table.header[column])
    }

    fn read<T>(&self, field: Field, kind: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>, TraceError> {
        let fault = |text: &str| {
            let shown: String = text.chars().take(60).collect();
            TraceError::at(
                self.line,
                format_args!(
                    "{} is {shown:?}, which is not {kind}; correct it, or remove the row",
                    self.heading(field)
                ),
            )
        };
        self.text(field).map(|text| read(text).ok_or_else(|| fault(text))).transpose()
    }

    fn number(&self, field: Field) -> Result<Option<f64>, TraceError> {
        self.read(field, "a number", |text| self.spelling.number(text).filter(|number| number.abs() < LARGEST))
    }

    fn duration(&self, field: Field) -> Result<Option<f64>, TraceError> {
        let seconds = self
            .read(field, "a duration", |text| self.spelling.duration(text).filter(|seconds| seconds.abs() < LARGEST))?;
        Ok(seconds.map(
            |seconds| if self.heading(field).eq_ignore_ascii_case("TimelimitRaw") { seconds * 60.0 } else { seconds },
        ))
    }

    fn stamp(&self, field: Field) -> Result<Option<Stamp>, TraceError> {
        self.read(field, "a date or a number of seconds", |text| {
            self.spelling.stamp(text).filter(|stamp| stamp.seconds < LARGEST)
        })
    }

    fn job(&self, names: &mut FxHashSet<Name>) -> Result<Verdict, TraceError> {
        let (dialect, id) = (self.columns.dialect, self.text(Field::Id));
        if dialect == Dialect::Sacct && id.is_some_and(|id| id.contains('.')) {
            return Ok(Err("a step of a job, not a job"));
        }
        let (submit, start, end) = (self.stamp(Field::Submit)?, self.stamp(Field::Start)?, self.stamp(Field::End)?);
        let Some(submit) = submit.filter(|submit| submit.seconds >= 0.0) else { return Ok(Err("no submit time")) };
        let waited = start
            .filter(|start| start.is_date == submit.is_date)
            .map(|start| start.seconds - submit.seconds)
            .or(self.duration(Field::Wait)?);
        if dialect != Dialect::Plain && start.is_none() && self.columns.get(Field::Start).is_some() {
            return Ok(Err("it never started"));
        }
        let until_end = end
            .filter(|end| end.is_date == submit.is_date)
            .zip(waited)
            .map(|(end, waited)| end.seconds - submit.seconds - waited);
        let (duration, size) = (self.duration(Field::Duration)?.or(until_end), self.size()?);
        let duration = match (duration, size) {
            (_, Size { gpus: MilliGpus::ZERO, nodes: 0, .. }) => return Ok(Err("no GPU")),
            (None, _) => return Ok(Err("no duration")),
            (Some(..0.0), _) => return Ok(Err("a negative duration")),
            (Some(duration), _) => span(duration),
        };
        let job = TraceJob {
            row: self.line,
            id: id.map_or_else(|| format!("row-{}", self.line).into(), Name::from),
            user: shared(names, self.text(Field::User).unwrap_or("user")),
            team: shared(names, self.text(Field::Team).unwrap_or(DEFAULT)),
            size,
            submit: Time::ZERO + span(submit.seconds),
            duration,
            waited: waited.map(span),
            time_limit: self.duration(Field::TimeLimit)?.map(span).filter(|limit| !limit.is_zero()),
            priority: self.number(Field::Priority)?.unwrap_or(0.0) as i32,
            models: self.text(Field::Model).map(|models| shared(names, models)),
        };
        Ok(Ok((job, submit.is_date)))
    }

    fn size(&self) -> Result<Size, TraceError> {
        if self.columns.dialect == Dialect::Sacct {
            return Ok(self.read(Field::Gpus, "a list of resources", slurm_size)?.unwrap_or_default());
        }
        let is_openb = self.columns.dialect == Dialect::Openb;
        let gpus = self.number(Field::Gpus)?.unwrap_or(0.0) * self.number(Field::Share)?.unwrap_or(1000.0);
        // As in openb, a bare number is MiB.
        let memory = |text: &str| {
            self.spelling.number(text).map(|mebibytes| Bytes::mebibytes(mebibytes as u64)).or(text.parse().ok())
        };
        Ok(Size {
            gpus: MilliGpus(gpus.round() as u64),
            nodes: self.number(Field::Nodes)?.unwrap_or(0.0).ceil() as u32,
            cpus: MilliCpus((self.number(Field::Cpus)?.unwrap_or(0.0) * if is_openb { 1.0 } else { 1000.0 }) as u64),
            memory: self.read(Field::Memory, "a size", memory)?.unwrap_or_default(),
        })
    }
}

/// Reads the likes of `cpu=8,gres/gpu:h100=4,gres/gpu=4,mem=64G,node=1`, and the older `gpu:h100:4`. Where the total of
/// GPUs is given beside the counts by model, they are the same GPUs.
fn slurm_size(resources: &str) -> Option<Size> {
    let (mut size, mut total, mut by_model) = (Size::default(), None, 0_u64);
    let count = |text: &str| match text.strip_suffix('K') {
        Some(kibi) => kibi.parse::<f64>().ok().map(|kibi| (kibi * 1024.0).round() as u64),
        None => text.parse().ok(),
    };
    for (name, amount) in
        resources.split(',').filter_map(|resource| resource.split_once('=').or(resource.rsplit_once(':')))
    {
        match name.trim().trim_start_matches("gres/") {
            "gpu" => total = Some(count(amount)?),
            typed if typed.starts_with("gpu:") => by_model = by_model.saturating_add(count(amount)?),
            "node" => size.nodes = count(amount)?.try_into().ok()?,
            "cpu" => size.cpus = MilliCpus(1000) * count(amount)?,
            "mem" => size.memory = amount.parse().unwrap_or_default(),
            _ => {}
        }
    }
    size.gpus = MilliGpus::whole(total.unwrap_or(by_model));
    Some(if size.gpus.is_zero() { Size::default() } else { size })
}
