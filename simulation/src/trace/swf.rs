//! The Standard Workload Format of the Parallel Workloads Archive. A processor is read as a GPU, and a group as a team.

use muster_ledger::{DEFAULT, MilliGpus, Name, Time};

use super::rows::span;
use super::{Size, Trace, TraceError, TraceJob};

const FIELDS: usize = 18;

fn data_lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with([';', '#']))
}

fn numbers(line: &str) -> Option<[f64; FIELDS]> {
    let number = |field: &str| field.replace(',', ".").parse().ok().filter(|number: &f64| number.abs() < 1e11);
    line.split_whitespace().map(number).collect::<Option<Vec<f64>>>()?.try_into().ok()
}

pub fn is_swf(text: &str) -> bool {
    data_lines(text).take(5).any(|(line, _)| numbers(line).is_some())
}

pub fn read(text: &str) -> Result<Trace, TraceError> {
    let mut trace = Trace { format: "Standard Workload Format", ..Trace::default() };
    // Whatever comes before the first job is a title.
    for (line, row) in data_lines(text).skip_while(|(line, _)| numbers(line).is_none()) {
        let fields = numbers(line).ok_or_else(|| {
            TraceError::at(row, format_args!("is not {FIELDS} numbers; correct it, or remove the row"))
        })?;
        let [id, submit, wait, run, processors, _, _, requested, limit, _, _, user, group, ..] = fields;
        let processors = if processors > 0.0 { processors } else { requested };
        let named = |kind: &str, number: f64, unknown: &str| {
            Name::from(if number < 0.0 { unknown.to_owned() } else { format!("{kind}-{number}") })
        };
        match () {
            () if submit < 0.0 => trace.leave_out(row, "no submit time"),
            () if run < 0.0 => trace.leave_out(row, "no duration"),
            () if processors < 1.0 => trace.leave_out(row, "no processor"),
            () => trace.jobs.push(TraceJob {
                row,
                id: id.to_string().into(),
                user: named("user", user, "user"),
                team: named("group", group, DEFAULT),
                size: Size { gpus: MilliGpus::whole(processors as u64), ..Size::default() },
                submit: Time::ZERO + span(submit),
                duration: span(run),
                waited: (wait >= 0.0).then(|| span(wait)),
                time_limit: (limit > 0.0).then(|| span(limit)),
                ..TraceJob::default()
            }),
        }
    }
    Ok(trace)
}
