//! The packing test of Weng et al. (ATC 2023): pods are offered once each, nothing ever leaves, and the score is how
//! much of the GPUs ends up allocated.

use std::str::FromStr;

use muster_ledger::{
    Batch, Bytes, Command, Decision, Demand, Entry, Gpu, GpuSet, JobSpec, Load, MilliCpus, MilliGpus, Name, NodeSpec,
    Principal, Role, Shared, State, Time,
};
use muster_scheduler::{Planner, Scheduler};
use serde::Serialize;

use crate::engine::register;
use crate::trace::{Decimal, Spelling, Table, TraceError, text_of, unpack};

#[derive(Clone, Copy, Debug)]
pub enum Packer {
    /// The live scheduler, which learns the mix of pods as they come.
    Muster,
    /// Leaves the least CPU and GPU, each relative to the largest node.
    BestFit,
}

impl FromStr for Packer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "muster" => Ok(Self::Muster),
            "best-fit" => Ok(Self::BestFit),
            _ => Err("use muster or best-fit"),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Packed {
    pub allocated_percent: f64,
    pub gpus: f64,
    pub pods_offered: usize,
    pub pods_placed: usize,
}

/// Each row's numbers, in the order of `columns`, and its text from the column `named`.
fn read_table<const N: usize>(
    bytes: &[u8],
    decimal: Option<Decimal>,
    columns: [&str; N],
    named: &str,
) -> Result<Vec<(usize, [u64; N], String)>, TraceError> {
    let bytes = unpack(bytes)?;
    let text = text_of(&bytes)?;
    let lacking = || TraceError::new(format_args!("it needs a header with the columns {}", columns.join(", ")));
    let table = Table::find(&text, |table| columns.iter().filter_map(|name| table.column(&[name])).count())
        .ok_or_else(lacking)?;
    let positions: Vec<usize> =
        columns.iter().map(|name| table.column(&[name])).collect::<Option<_>>().ok_or_else(lacking)?;
    let named = table.column(&[named]);
    Spelling::settle(&table, decimal, None, |spelling| {
        let mut rows = Vec::new();
        table.each_row(|row, cells| {
            spelling.row.set(row);
            if ["total", "totals", "grand total", "sum"].iter().any(|word| cells[0].eq_ignore_ascii_case(word)) {
                return Err(TraceError::at(row, "is a row of totals; remove it"));
            }
            let mut numbers = [0; N];
            for ((number, position), name) in numbers.iter_mut().zip(&positions).zip(columns) {
                let amount = cells
                    .get(*position)
                    .and_then(|cell| spelling.number(cell))
                    .filter(|amount| (0.0..1e9).contains(amount));
                *number = amount
                    .ok_or_else(|| TraceError::at(row, format_args!("{name} must be a number from 0 to a billion")))?
                    as u64;
            }
            rows.push((
                row,
                numbers,
                named.and_then(|column| cells.get(column)).map_or(String::new(), |text| (*text).to_owned()),
            ));
            Ok(())
        })?;
        Ok(rows)
    })
}

impl Packer {
    pub fn read_pods(bytes: &[u8], decimal: Option<Decimal>) -> Result<Vec<Shared<Demand>>, TraceError> {
        let pod = |(row, [cpus, memory, count, share], models): (usize, [u64; 4], String)| {
            let role = Role {
                cpus: MilliCpus(cpus),
                memory: Bytes::mebibytes(memory),
                ..Role::new(1, MilliGpus(count * share))
            };
            let models =
                models.split('|').filter(|model| !model.is_empty() && *model != "nan").map(Name::from).collect();
            let demand = Demand { models, ..Demand::of([role]) };
            demand.check().map(|()| demand.into()).map_err(|fault| TraceError::at(row, fault))
        };
        let pods: Vec<Shared<Demand>> =
            read_table(bytes, decimal, ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"], "gpu_spec")?
                .into_iter()
                .map(pod)
                .collect::<Result<_, _>>()?;
        if pods.iter().all(|pod| pod.charge().is_zero()) {
            Err(TraceError::new("no pod in it asks for a GPU"))
        } else {
            Ok(pods)
        }
    }

    pub fn read_nodes(bytes: &[u8], decimal: Option<Decimal>) -> Result<Vec<NodeSpec>, TraceError> {
        let node = |(row, [cpus, memory, gpus], model): (usize, [u64; 3], String)| {
            let gpu = Gpu { model: if model.is_empty() { "GPU".into() } else { model.into() }, ..Gpu::default() };
            let node = NodeSpec::emulated(&format!("row-{row}"), (gpus as usize).min(GpuSet::CAPACITY + 1), &gpu);
            let node = NodeSpec { cpus: Some(MilliCpus(cpus)), memory: Some(Bytes::mebibytes(memory)), ..node };
            node.check().map(|()| node).map_err(|fault| TraceError::at(row, fault))
        };
        let nodes: Vec<NodeSpec> = read_table(bytes, decimal, ["cpu_milli", "memory_mib", "gpu"], "model")?
            .into_iter()
            .map(node)
            .collect::<Result<_, _>>()?;
        if nodes.iter().all(|node| node.gpus.is_empty()) {
            Err(TraceError::new("no node in it has a GPU"))
        } else {
            Ok(nodes)
        }
    }
}

/// Shuffles the pods, and adds random draws from them until they ask for `demand` times the GPUs that there are.
pub fn pack(pods: &[Shared<Demand>], nodes: &[NodeSpec], demand: f64, seed: u64, packer: Packer) -> Packed {
    let (mut random, mut shuffled) = (fastrand::Rng::with_seed(seed), pods.to_vec());
    random.shuffle(&mut shuffled);
    let (gpus, mut asked) = (nodes.iter().map(|node| node.gpus.len() as f64).sum::<f64>(), 0.0);
    let drawn = shuffled.into_iter().chain(std::iter::from_fn(|| random.choice(pods).cloned()));
    let offered: Vec<_> = drawn
        .take_while(|pod| Some(asked + pod.charge().as_gpus()).inspect(|total| asked = *total) <= Some(gpus * demand))
        .collect();
    let placed = match packer {
        Packer::Muster => pack_live(&offered, nodes),
        Packer::BestFit => pack_best_fit(&offered, nodes),
    };
    let allocated = placed.iter().map(|pod| pod.charge()).sum::<MilliGpus>().as_gpus();
    Packed {
        allocated_percent: (1e5 * allocated / gpus).round() / 1e3,
        gpus,
        pods_offered: offered.len(),
        pods_placed: placed.len(),
    }
}

fn pack_live<'a>(pods: &'a [Shared<Demand>], nodes: &[NodeSpec]) -> Vec<&'a Shared<Demand>> {
    let mut state = State::default();
    let mut scheduler = Scheduler::new(&state);
    let apply = |state: &mut State, scheduler: &mut Scheduler, command| {
        let applied = state.apply(&Entry::new(Time::ZERO, Principal::Leader, command));
        scheduler.observe(state, &applied.events);
    };
    nodes.iter().for_each(|node| apply(&mut state, &mut scheduler, register(node)));
    let is_placed = |pod: &&Shared<Demand>| {
        let spec = JobSpec { demand: (*pod).clone(), ..JobSpec::default() };
        apply(&mut state, &mut scheduler, Command::Submit(Batch::of([spec.into()])));
        let (job, plan): (_, Vec<Decision>) = (state.last_job(), scheduler.plan(&state, Time::ZERO));
        apply(&mut state, &mut scheduler, if plan.is_empty() { Command::Cancel(job) } else { Command::Plan(plan) });
        state.job(job).is_some_and(|job| job.live_attempt().is_some())
    };
    pods.iter().filter(is_placed).collect()
}

fn pack_best_fit<'a>(pods: &'a [Shared<Demand>], nodes: &[NodeSpec]) -> Vec<&'a Shared<Demand>> {
    let cpus_of = |node: &NodeSpec| node.cpus.unwrap_or_default();
    let most_cpus = nodes.iter().map(|node| cpus_of(node).0).max().unwrap_or(0).max(1) as f64;
    let most_gpus = nodes.iter().map(|node| node.gpus.len()).max().unwrap_or(1) as f64 * 1000.0;
    let mut loads = vec![Load::default(); nodes.len()];
    let is_placed = |pod: &&Shared<Demand>| {
        let role = &pod.roles[0];
        let option = |(position, (node, load)): (usize, (&NodeSpec, &Load))| {
            let mut usable: Vec<usize> = (0..node.gpus.len())
                .filter(|gpu| load.of_gpu(*gpu) + u32::from(role.gpus.per_device()) <= 1000)
                .collect();
            usable.sort_by_key(|gpu| std::cmp::Reverse(load.of_gpu(*gpu)));
            let gpus: GpuSet =
                usable.into_iter().take(role.gpus.devices()).filter(|gpu| pod.accepts_gpu(&node.gpus[*gpu])).collect();
            let free: u32 = (0..node.gpus.len()).map(|gpu| 1000 - load.of_gpu(gpu)).sum();
            let left = (cpus_of(node) - load.cpus).0 as f64 / most_cpus + f64::from(free) / most_gpus;
            (gpus.len() == role.gpus.devices() && load.has_room(node, role, gpus)).then_some((left, position, gpus))
        };
        let best = nodes.iter().zip(&loads).enumerate().filter_map(option).min_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, position, gpus)| loads[position].add(role, gpus)).is_some()
    };
    pods.iter().filter(is_placed).collect()
}
