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
