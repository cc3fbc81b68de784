//! `muster node show`: one node's verdicts and readings.

use std::collections::BTreeSet;

use muster_ledger::{Bytes, UNIDENTIFIED_GPU};
use muster_proto::{Client, Word, call, v1};

use super::{VERDICT_HEADINGS, name_gpus, verdict_rows};
use crate::failure::Result;
use crate::output::{self, optional, some_of, time};

/// A dash if it is not supported, and a question mark if it could not be read.
fn cell(readings: &Option<v1::Readings>, metric: &str) -> String {
    let Some(readings) = readings else { return String::new() };
    match readings.values.get(metric) {
        Some(value) if metric.ends_with("bytes") => Bytes(*value as u64).to_string(),
        Some(value) => format!("{value:.0}"),
        None if readings.unsupported.iter().any(|name| name == metric) => "-".to_owned(),
        None => "?".to_owned(),
    }
}

fn reading_table<'a>(
    first: [&str; 2],
    columns: &[(&str, &str)],
    rows: impl Iterator<Item = (String, &'a Option<v1::Readings>, String)>,
) {
    let row = |(name, readings, last): (String, _, String)| {
        Vec::from_iter([name].into_iter().chain(columns.iter().map(|(_, metric)| cell(readings, metric))).chain([last]))
    };
    let rows: Vec<_> = rows.map(row).collect();
    if !rows.is_empty() {
        say!("");
        output::table(
            &Vec::from_iter(
                [first[0]].into_iter().chain(columns.iter().map(|(heading, _)| *heading)).chain([first[1]]),
            ),
            rows,
        );
    }
}

fn show_sample(sample: &v1::Sample, spec: &v1::NodeSpec) {
    let process = |process: &v1::GpuProcess| {
        let whose = match (process.worker, &process.slurm_job) {
            (Some(worker), _) => format!("job {}", worker.job),
            (None, Some(job)) => format!("Slurm job {} ({})", job.id, job.user),
            (None, None) => format!("pid {} (not Muster's)", process.pid),
        };
        whose + &optional(process.memory_bytes.map(|bytes| format!(" {}", Bytes(bytes))))
    };
    let position = |gpu: &v1::GpuSample| optional(spec.gpus.iter().position(|known| known.uuid == gpu.uuid));
    let gpus =
        sample.gpus.iter().map(|gpu| (position(gpu), &gpu.readings, some_of(gpu.processes.iter().map(process), 4)));
    let columns = [
        (">BUSY %", "busy_percent"),
        (">MEMORY", "memory_used_bytes"),
        (">WATTS", "power_watts"),
        (">CELSIUS", "temperature_celsius"),
        (">MHZ", "clock_mhz"),
        (">ECC FIXED", "ecc_corrected"),
        (">PCIE LANES", "pcie_width"),
        (">NVLINKS", "nvlinks_active"),
    ];
    reading_table([">GPU", "USED BY"], &columns, gpus);
    let ports: Vec<_> = sample.ports.iter().map(|(name, port)| (name.clone(), Some(port.clone()))).collect();
    let columns = [(">ACTIVE", "active"), (">DOWNS", "link_downed"), (">SYMBOL ERRORS", "symbol_errors")];
    reading_table(["PORT", ""], &columns, ports.iter().map(|(name, port)| (name.clone(), port, String::new())));
    let name =
        |worker: &v1::WorkerSample| optional(worker.worker.map(|id| format!("job {} worker {}", id.job, id.rank)));
    let columns = [
        (">CPU SECONDS", "cpu_seconds"),
        (">HOST MEMORY", "host_memory_bytes"),
        (">OPEN FILES", "open_files"),
        (">I/O", "io_bytes"),
        (">I/O WAIT SECONDS", "io_wait_seconds"),
    ];
    reading_table(
        ["WORKER", ""],
        &columns,
        sample.workers.iter().map(|worker| (name(worker), &worker.readings, String::new())),
    );
}

/// Until the kubelet has been asked, only the number of a pod's GPUs is sure.
fn guest_row(guest: &v1::Guest, spec: &v1::NodeSpec) -> [String; 3] {
    let is_guess = spec.gpus.iter().any(|gpu| gpu.uuid.starts_with(UNIDENTIFIED_GPU));
    let which = if is_guess { "not known".to_owned() } else { name_gpus(&guest.gpus) };
    [guest.pod.clone(), guest.gpus.len().to_string(), which]
}

pub async fn show_node(name: String, client: &Client, json: bool) -> Result {
    output::show(json, &call!(client, get_node, v1::GetNodeRequest { name }).await?, |detail| {
        let node = detail.node.clone().unwrap_or_default();
        let spec = node.spec.clone().unwrap_or_default();
        let models: BTreeSet<&str> = spec.gpus.iter().map(|gpu| gpu.model.as_str()).collect();
        output::fields([
            ("Node", format!("{}, {}", node.name, node.state().word())),
            ("Waits for", detail.awaits.clone()),
            ("Relapses", optional(Some(detail.relapses).filter(|count| *count > 0))),
            (
                "GPUs",
                format!(
                    "{} {}{}, {} allocated",
                    node.gpus,
                    some_of(models, 2),
                    if node.emulated { " (emulated)" } else { "" },
                    node.gpus_allocated
                ),
            ),
            ("Driver", optional(spec.labels.get("driver").map(|driver| format!("{driver}, CUDA {}", spec.cuda)))),
            ("Sampled", optional(detail.sampled.map(time))),
        ]);
        if verdict_rows(&node).next().is_some() {
            say!("");
            output::table(&VERDICT_HEADINGS, verdict_rows(&node));
        }
        if !node.guests.is_empty() {
            say!("");
            output::table(
                &["OTHER SCHEDULERS' WORK", ">GPUS", "WHICH"],
                node.guests.iter().map(|guest| guest_row(guest, &spec)),
            );
        }
        if !detail.datasets.is_empty() {
            say!("");
            output::table(
                &["CACHED DATA SET", "TEAM", "LAST USED"],
                detail.datasets.iter().map(|set| [set.name.clone(), set.team.clone(), time(set.used)]),
            );
        }
        detail.sample.iter().for_each(|sample| show_sample(sample, &spec));
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_gpus_are_counted_and_are_named_only_if_they_are_known() {
        let guest = v1::Guest { pod: "ns/theirs".to_owned(), gpus: vec![0, 3] };
        let node_with = |uuid: &str| v1::NodeSpec {
            gpus: vec![v1::Gpu { uuid: uuid.to_owned(), ..Default::default() }],
            ..Default::default()
        };
        assert_eq!(guest_row(&guest, &node_with("GPU-5e1f")), ["ns/theirs", "2", "GPU 0, GPU 3"]);
        assert_eq!(guest_row(&guest, &node_with("unidentified-0")), ["ns/theirs", "2", "not known"]);
    }
}
