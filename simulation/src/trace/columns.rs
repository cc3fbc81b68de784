//! Which column holds what.

use std::str::FromStr;

use super::{Table, TraceError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Id,
    User,
    Team,
    Gpus,
    /// Whole nodes, where there is no count of GPUs.
    Nodes,
    Cpus,
    Memory,
    Submit,
    Start,
    Wait,
    End,
    Duration,
    TimeLimit,
    Priority,
    Model,
    /// openb's thousandths of each GPU.
    Share,
}

const NAMES: [(&str, Field); 15] = [
    ("id", Field::Id),
    ("user", Field::User),
    ("team", Field::Team),
    ("gpus", Field::Gpus),
    ("nodes", Field::Nodes),
    ("cpus", Field::Cpus),
    ("memory", Field::Memory),
    ("submit", Field::Submit),
    ("start", Field::Start),
    ("wait", Field::Wait),
    ("end", Field::End),
    ("duration", Field::Duration),
    ("time_limit", Field::TimeLimit),
    ("priority", Field::Priority),
    ("model", Field::Model),
];

/// `field=column`. A field may also go by a name that the Helios layout gives it.
#[derive(Clone, Debug)]
pub struct Mapping {
    field: Field,
    column: String,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, column) = text.split_once('=').ok_or("write it as field=column, such as duration=run_time")?;
        let aliases = HELIOS.columns.iter().flat_map(|(field, names)| names.iter().map(move |name| (*name, *field)));
        let field =
            NAMES.into_iter().chain(aliases).find(|(known, _)| super::table::key(known) == super::table::key(name));
        let known = || NAMES.map(|(name, _)| name).join(", ");
        Ok(Self {
            field: field.ok_or_else(|| format!("{name:?} is not a field; use one of {}", known()))?.1,
            column: column.to_owned(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Plain,
    Sacct,
    Openb,
}

struct Layout {
    name: &'static str,
    dialect: Dialect,
    /// The column that tells this layout from the others.
    mark: &'static [&'static str],
    columns: &'static [(Field, &'static [&'static str])],
}

const SACCT: Layout = Layout {
    name: "Slurm sacct",
    dialect: Dialect::Sacct,
    mark: &["AllocTRES", "ReqTRES", "AllocGRES", "ExitCode", "JobIDRaw", "ElapsedRaw", "AllocCPUS"],
    columns: &[
        (Field::Id, &["JobID", "JobIDRaw"]),
        (Field::User, &["User", "UID"]),
        (Field::Team, &["Account"]),
        (Field::Gpus, &["AllocTRES", "ReqTRES", "AllocGRES"]),
        (Field::Submit, &["Submit"]),
        (Field::Start, &["Start"]),
        (Field::End, &["End"]),
        (Field::Duration, &["ElapsedRaw", "Elapsed"]),
        (Field::TimeLimit, &["Timelimit", "TimelimitRaw"]),
    ],
};

const OPENB: Layout = Layout {
    name: "Alibaba openb",
    dialect: Dialect::Openb,
    mark: &["gpu_milli"],
    columns: &[
        (Field::Id, &["name"]),
        (Field::Gpus, &["num_gpu"]),
        (Field::Share, &["gpu_milli"]),
        (Field::Cpus, &["cpu_milli"]),
        (Field::Memory, &["memory_mib"]),
        (Field::Model, &["gpu_spec"]),
        (Field::Submit, &["creation_time"]),
        (Field::Start, &["scheduled_time"]),
        (Field::End, &["deletion_time"]),
    ],
};

/// The CSV forms of the Philly trace differ from this only in the names that are listed second.
const HELIOS: Layout = Layout {
    name: "Helios or Philly CSV",
    dialect: Dialect::Plain,
    mark: &[],
    columns: &[
        (Field::Id, &["job_id", "id"]),
        (Field::User, &["user"]),
        (Field::Team, &["vc", "team"]),
        (Field::Gpus, &["gpu_num", "num_gpus", "num_gpu", "gpus"]),
        (Field::Cpus, &["cpu_num", "cpus"]),
        (Field::Submit, &["submit_time", "submitted_time", "submit", "timestamp"]),
        (Field::Start, &["start_time", "start"]),
        (Field::End, &["end_time", "end"]),
        (Field::Duration, &["duration"]),
        (Field::TimeLimit, &["time_limit"]),
    ],
};

pub struct Columns {
    pub format: &'static str,
    pub dialect: Dialect,
    positions: [Option<usize>; 16],
}

/// Whether a line near the top is the header of a known layout.
pub fn has_header(text: &str) -> bool {
    find(text, &[]).is_ok()
}

pub fn find<'a>(text: &'a str, map: &[Mapping]) -> Result<(Table<'a>, Columns), TraceError> {
    let mapped = |table: &Table| map.iter().filter(|mapping| table.column(&[&mapping.column]).is_some()).count();
    let score = |table: &Table| {
        1000 * (mapped(table) + Columns::of(table, &[]).positions.iter().flatten().count())
            + table.header.len().min(999)
    };
    let unknown = "it is neither a scenario nor a trace that Muster knows: sacct, Helios, Philly, openb, SWF, or a \
                   CSV with a header";
    let table = Table::find(text, score).ok_or_else(|| TraceError::new(unknown))?;
    let header = || {
        table
            .header
            .iter()
            .filter(|name| !name.is_empty())
            .take(40)
            .map(|name| name.chars().take(40).collect())
            .collect::<Vec<String>>()
            .join(", ")
    };
    if let Some(Mapping { column, .. }) = map.iter().find(|mapping| table.column(&[&mapping.column]).is_none()) {
        return Err(TraceError::at(
            table.header_row,
            format_args!("--map names the column {column:?}, but the header has: {}", header()),
        ));
    }
    let columns = Columns::of(&table, map);
    // sacct prints a field as often as it is asked for, and the same each time.
    let is_ambiguous = |column: &&usize| columns.dialect != Dialect::Sacct && table.is_repeated(**column);
    if let Some(column) = columns.positions.iter().flatten().find(is_ambiguous) {
        return Err(TraceError::at(
            table.header_row,
            format_args!("two columns are called {:?}; rename one", table.header[*column]),
        ));
    }
    let has = |field| columns.get(field).is_some();
    let needs = [
        ("submit", has(Field::Submit)),
        ("duration", has(Field::Duration) || (has(Field::End) && (has(Field::Start) || has(Field::Wait)))),
        ("gpus", has(Field::Gpus) || has(Field::Nodes)),
    ];
    let missing: Vec<&str> = needs.iter().filter(|(_, found)| !found).map(|(name, _)| *name).collect();
    let advice = match columns.dialect {
        _ if missing.is_empty() => return Ok((table, columns)),
        Dialect::Sacct => "Make the dump again with: sacct --allusers --allocations --duplicates --parsable2 \
                           --starttime now-30days --format \
                           JobID,User,Account,Submit,Start,End,ElapsedRaw,Timelimit,AllocTRES"
            .to_owned(),
        Dialect::Openb => "A list of pods without times can still be given to `muster sim pack`".to_owned(),
        Dialect::Plain => format!("Say which to use, as in --map {}=COLUMN. The header has: {}", missing[0], header()),
    };
    Err(TraceError::at(table.header_row, format_args!("no column gives {}. {advice}", missing.join(" or "))))
}

impl Columns {
    fn of(table: &Table, map: &[Mapping]) -> Self {
        let is_it =
            |layout: &&Layout| table.column(layout.mark).is_some() && table.column(layout.columns[0].1).is_some();
        let is_sacct = table.column(&["JobID"]).is_some()
            && table.column(&["Submit", "Start"]).is_some()
            && table.column(HELIOS.columns[3].1).is_none();
        let marked = [&OPENB]
            .into_iter()
            .find(is_it)
            .or([&SACCT].into_iter().find(is_it).filter(|_| table.column(HELIOS.columns[3].1).is_none()));
        let mapped_size = map.iter().any(|mapping| matches!(mapping.field, Field::Gpus | Field::Nodes));
        let layout = marked.unwrap_or(if is_sacct && !mapped_size { &SACCT } else { &HELIOS });
        let format =
            if map.is_empty() || layout.dialect != Dialect::Plain { layout.name } else { "CSV with mapped columns" };
        let mut columns = Self { format, dialect: layout.dialect, positions: [None; 16] };
        // Whoever names the column of nodes means it to give the size.
        let is_overruled = |field: Field| field == Field::Gpus && mapped_size;
        for (field, names) in layout.columns.iter().filter(|(field, _)| !is_overruled(*field)) {
            columns.positions[*field as usize] = table.column(names);
        }
        map.iter().for_each(|mapping| columns.positions[mapping.field as usize] = table.column(&[&mapping.column]));
        columns
    }

    pub fn get(&self, field: Field) -> Option<usize> {
        self.positions[field as usize]
    }
}
