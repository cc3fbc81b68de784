//! Every file in `scenarios/` is a test: it describes a cluster and its jobs, and says what should happen.

use std::fs;

use muster_manifest::Scenario;
use muster_simulation::{PolicyName, Simulation, Workload, World, unmet_expectations};

fn faults(text: &[u8], policy: PolicyName) -> Vec<String> {
    let workload = Workload::from(Scenario::parse(text).unwrap());
    assert!(!workload.expectations.is_empty(), "a scenario must expect something");
    let history = Simulation { workload: &workload, world: &World::default(), policy }.run().unwrap();
    unmet_expectations(&history, &workload.expectations)
}

#[test]
fn every_scenario_goes_as_it_expects() {
    let paths: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(paths.len() >= 19);
    let mut failures = Vec::new();
    for path in paths {
        println!("{}", path.display());
        let faults = faults(&fs::read(&path).unwrap(), PolicyName::Muster);
        failures.extend(faults.iter().map(|fault| format!("{}: {fault}", path.display())));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn an_expectation_that_does_not_hold_is_reported() {
    let faults = faults(include_bytes!("scenarios/minimum-run.yaml"), PolicyName::Fifo);
    assert_eq!(faults, ["line 7: at 11m, urgent should be running"]);
}

/// Each job of the crowd differs in its CPUs, so each has a line of its own, and a pass can look at only some of them.
#[test]
fn a_job_that_fits_starts_however_long_the_queue() {
    let job =
        |number| format!("  - {{name: j{number}, gpus: 7, model: H100, cpus: {number}m, duration: 1s, submit: 1s}}\n");
    let text = format!(
        "nodes: [{{name: x, gpus: 8, model: H100}}, {{name: y, gpus: 8, model: A100}}]
jobs:
  - {{name: holder, gpus: 8, model: H100, duration: 1h}}
  - {{name: brief, gpus: 8, model: A100, duration: 1m}}
{}  - {{name: last, gpus: 8, model: A100, priority: -1, submit: 1s, duration: 1m}}
events: [{{at: 30m, node_down: x}}]
expect: [{{at: 59s, waiting: [last]}}, {{at: 60s, running: [last]}}]",
        (1..5000).map(job).collect::<String>()
    );
    assert_eq!(faults(text.as_bytes(), PolicyName::Muster), [""; 0]);
}
