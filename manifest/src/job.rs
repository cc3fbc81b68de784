//! Job files, and the flags that override their keys.

use std::collections::BTreeMap;
use std::path::Path;

use muster_ledger::{
    Demand, Dependency, Environment, Invalid, JobId, JobSpec, Launch, MilliGpus, Name, Packed, Role, Selector,
    Submission,
};

use crate::Error;
use crate::fields::{Field, Fields};
use crate::yaml::{self, Node, Pair, Value};

const MAX_FILE_BYTES: usize = 1 << 20;
const SIZE_KEYS: &[&str] = &["workers", "gpus", "cpus", "memory"];
pub(crate) const JOB_KEYS: &[&str] = &[
    "name",
    "team",
    "command",
    "workers",
    "gpus",
    "cpus",
    "memory",
    "roles",
    "model",
    "gpu_memory",
    "mig",
    "pool",
    "cluster",
    "require",
    "prefer",
    "min_cuda",
    "within",
    "priority",
    "preempt",
    "time_limit",
    "retries",
    "on_lost",
    "grace",
    "stop_signal",
    "signal_to",
    "directory",
    "checkpoint_dir",
    "env",
    "array",
    "after",
    "after_any",
    "hold",
];

/// The value of a flag that stands for a key.
pub enum Flag {
    One(String),
    Many(Vec<String>),
    /// Added to the file's own.
    Pairs(Vec<(String, String)>),
}

pub struct JobFile {
    pairs: Vec<Pair>,
    line: usize,
}

impl JobFile {
    pub const KEYS: &[&str] = JOB_KEYS;

    pub fn empty() -> Self {
        Self { pairs: Vec::new(), line: 0 }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Error::new(0, "", "a job file may be at most 1MiB"));
        }
        match yaml::parse(bytes)? {
            Node { line, value: Value::Map(pairs) } => Ok(Self { pairs, line }),
            other => Err(Error::new(
                other.line,
                "",
                "a job file is a YAML mapping, such as `gpus: 8` and `command: [python, train.py]`",
            )),
        }
    }

    pub fn set(&mut self, key: &str, flag: Flag) {
        let before = self.pairs.iter().position(|pair| pair.key == key).map(|at| self.pairs.remove(at).node.value);
        let text = |text: String| Node { line: 0, value: Value::Text(text) };
        let value = match flag {
            Flag::One(one) => Value::Text(one),
            Flag::Many(many) => Value::List(many.into_iter().map(text).collect()),
            Flag::Pairs(added) => {
                let mut pairs = if let Some(Value::Map(pairs)) = before { pairs } else { Vec::new() };
                pairs.extend(added.into_iter().map(|(key, value)| Pair { key, line: 0, node: text(value) }));
                Value::Map(pairs)
            }
        };
        self.pairs.push(Pair { key: key.to_owned(), line: 0, node: Node { line: 0, value } });
    }

    fn node(&self) -> Node {
        Node { line: self.line, value: Value::Map(self.pairs.clone()) }
    }

    /// Relative paths count from `directory`, where the workers also start unless the job says otherwise.
    pub fn submission(&self, directory: &Path) -> Result<Submission, Error> {
        let node = self.node();
        let fields = Fields::of_document(&node, &[JOB_KEYS])?;
        let mut submission = read_submission(&fields)?;
        let mut launch = submission.spec.launch.unpack();
        let directory = launch.directory.as_ref().map_or(directory.to_owned(), |given| directory.join(given.as_str()));
        let name_of = |path: &Path| {
            let problem = || {
                Error::new(0, "directory", format_args!("{} is not valid UTF-8; submit from another", path.display()))
            };
            path.to_str().map(Name::from).ok_or_else(problem)
        };
        launch.checkpoint_dir =
            launch.checkpoint_dir.as_ref().map(|given| name_of(&directory.join(given.as_str()))).transpose()?;
        launch.directory = Some(name_of(&directory)?);
        submission.spec.launch = Packed::new(&launch);
        for (key, must_succeed) in [("after", true), ("after_any", false)] {
            submission
                .after
                .extend(fields.list(key)?.into_iter().map(|id| Dependency { job: JobId(id), must_succeed }));
        }
        submission.check().and_then(|()| submission.spec.check_runnable()).map_err(|fault| fields.locate(fault))?;
        Ok(submission)
    }

    /// Gives a line to a fault that the server found.
    pub fn locate(&self, fault: &Invalid) -> Error {
        Error::new(self.node().line_of(&fault.field), &fault.field, &fault.problem)
    }
}

/// Everything but dependencies, which files name in different ways.
pub(crate) fn read_submission(fields: &Fields) -> Result<Submission, Error> {
    let (roles, role_commands) = read_roles(fields)?;
    let demand = Demand {
        roles,
        models: fields.list("model")?,
        gpu_memory: fields.get("gpu_memory")?,
        mig: fields.get("mig")?,
        pool: fields.get("pool")?,
        cluster: fields.get("cluster")?,
        require: read_selectors(fields, "require")?,
        prefer: read_selectors(fields, "prefer")?,
        min_cuda: fields.get("min_cuda")?,
        within: fields.get("within")?,
    };
    let launch = Launch {
        command: read_command(fields)?,
        directory: fields.get("directory")?,
        env: Environment(fields.map("env")?),
        stop_signal: fields.get("stop_signal")?.unwrap_or_default(),
        signal_to: fields.get("signal_to")?.unwrap_or_default(),
        checkpoint_dir: fields.get("checkpoint_dir")?,
        role_commands,
    };
    let usual = JobSpec::default();
    let program = launch.command.first().and_then(|program| program.rsplit('/').next()).map(Name::from);
    let spec = JobSpec {
        name: fields.get("name")?.or(program.filter(|name| name.check_text("").is_ok())).unwrap_or(usual.name),
        team: fields.get("team")?.unwrap_or(usual.team),
        demand: demand.into(),
        priority: fields.get("priority")?.unwrap_or(usual.priority),
        preempt: fields.get("preempt")?.unwrap_or(usual.preempt),
        time_limit: fields.get("time_limit")?,
        retries: fields.get("retries")?.unwrap_or(usual.retries),
        on_lost: fields.get("on_lost")?.unwrap_or(usual.on_lost),
        grace: fields.get("grace")?.unwrap_or(usual.grace),
        inherited: None,
        launch: Packed::new(&launch),
    };
    Ok(Submission { spec, array: fields.get("array")?, after: Vec::new(), held: fields.get("hold")?.unwrap_or(false) })
}

/// A list is run as it is, and a single string by the shell.
fn read_command(fields: &Fields) -> Result<Vec<String>, Error> {
    match fields.field("command").map(|command| &command.node.value) {
        Some(Value::Text(script)) => Ok(vec!["sh".to_owned(), "-c".to_owned(), script.clone()]),
        _ => fields.list("command"),
    }
}

type Commands = BTreeMap<Name, Vec<String>>;

fn read_roles(fields: &Fields) -> Result<(Vec<Role>, Commands), Error> {
    let read_size = |fields: &Fields| {
        Ok::<_, Error>(Role {
            name: None,
            workers: fields.get("workers")?.unwrap_or(1),
            gpus: fields.get("gpus")?.unwrap_or(MilliGpus::ONE),
            cpus: fields.get("cpus")?.unwrap_or_default(),
            memory: fields.get("memory")?.unwrap_or_default(),
        })
    };
    let mut commands = Commands::new();
    if fields.field("roles").is_none() {
        return Ok((vec![read_size(fields)?], commands));
    }
    if let Some(stray) = SIZE_KEYS.iter().find_map(|key| fields.field(key)) {
        return Err(stray.error("belongs inside each role when the job has `roles`"));
    }
    let roles = fields.each("roles", |role| {
        let fields = role.fields(&[&["name", "command"], SIZE_KEYS])?;
        let (name, command): (Name, _) = (fields.require("name")?, read_command(&fields)?);
        commands.extend((!command.is_empty()).then(|| (name.clone(), command)));
        Ok(Role { name: Some(name), ..read_size(&fields)? })
    })?;
    Ok((roles, commands))
}

/// Either a mapping from labels to allowed values, or a list of tests such as `spot!=true`.
fn read_selectors(fields: &Fields, key: &str) -> Result<Vec<Selector>, Error> {
    let Some(map) = fields.field(key).filter(Field::is_map) else { return fields.list(key) };
    let selector = |entry: Field| {
        Ok(Selector {
            key: entry.key.into(),
            values: entry.items().map(Field::scalar).collect::<Result<_, _>>()?,
            negated: false,
        })
    };
    map.entries()?.map(selector).collect()
}
