//! The simulator against published results, audited by a checker that shares no code with Muster.

use std::path::Path;
use std::process::Command;

use muster_jepsen::{json_of, python_bin, shared_dir, succeeded};
use serde_json::Value;

use crate::MUSTER;

/// The audit's figures for a run of Venus September.
fn audited(shared: &Path, cluster: &str, policy: &str, restart_cost: u32) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let (trace, cluster) =
        (shared.join("traces/venus-sept.csv"), shared.join(format!("traces/venus-sept.{cluster}.yaml")));
    let schedule = dir.path().join("schedule.csv");
    let mut run = Command::new(MUSTER);
    run.args(["sim", "run", "--json", "--policy", policy, "--restart-cost", &format!("{restart_cost}s")]).arg(&trace);
    let own = json_of(run.arg("--cluster").arg(&cluster).arg("--schedule").arg(&schedule));
    let min_run = if policy == "muster" { "600" } else { "0" };
    let mut audit = Command::new(python_bin("tools").join("python"));
    audit.arg(shared.join("tools/check-schedule")).args([&schedule, &trace]).arg("--cluster").arg(&cluster);
    let audit = json_of(audit.args(["--restart-cost", &restart_cost.to_string(), "--min-run", min_run]));
    assert_eq!(audit["finished"], 23_859);
    assert!((number(&own, "mean_jct") - number(&audit, "mean_jct")).abs() < 0.1, "{own} {audit}");
    audit
}

fn number(figures: &Value, key: &str) -> f64 {
    figures[key].as_f64().unwrap()
}

#[test]
fn fifo_and_sjf_reproduce_lucids_simulator() {
    let Some(shared) = shared_dir("fifo_and_sjf_reproduce_lucids_simulator") else { return };
    for (policy, published) in [("fifo", 65_720.5), ("sjf", 21_095.0)] {
        let measured = number(&audited(&shared, "partitioned", policy, 0), "mean_jct");
        assert!((measured / published - 1.0).abs() < 0.01, "{policy}: {measured}");
    }
}

#[test]
fn muster_meets_its_delay_targets_on_venus() {
    let Some(shared) = shared_dir("muster_meets_its_delay_targets_on_venus") else { return };
    let (pooled, fifo) = (audited(&shared, "pooled", "muster", 60), audited(&shared, "partitioned", "fifo", 60));
    assert!(number(&pooled, "mean_delay") <= 100.0 && number(&pooled, "mean_delay_32_gpus_up") <= 600.0, "{pooled}");
    for (team, delay) in pooled["mean_delay_by_team"].as_object().unwrap() {
        assert!(delay.as_f64().unwrap() <= number(&fifo["mean_delay_by_team"], team), "{team}: {pooled} {fifo}");
    }
    assert!(number(&audited(&shared, "pooled-80", "muster", 60), "mean_delay") <= 2900.0);
}

#[test]
fn packing_matches_fgd() {
    let Some(shared) = shared_dir("packing_matches_fgd") else { return };
    let pack = |seed: u64| {
        let words =
            format!("sim pack --json openb_pod_list_default.csv --nodes openb_node_list_gpu_node.csv --seed {seed}");
        number(
            &json_of(Command::new(MUSTER).current_dir(shared.join("traces")).args(words.split(' '))),
            "allocated_percent",
        )
    };
    let mean = (42..=51).map(pack).sum::<f64>() / 10.0;
    assert!(mean >= 95.39, "{mean}");
}

#[test]
fn the_same_input_and_seed_give_the_same_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let muster = |words: &str| succeeded(Command::new(MUSTER).current_dir(dir.path()).args(words.split(' ')));
    let run = |seed: u32| {
        muster(&format!("sim generate trace.csv --jobs 600 --gpus 64 --seed {seed}"));
        let json = muster(&format!(
            "sim compare trace.csv --json --report report.html --fault-rate 0.2 --no-checkpoint 0.3 --seed {seed}"
        ));
        (json, std::fs::read(dir.path().join("report.html")).unwrap())
    };
    let first = run(1);
    assert!(first == run(1) && first != run(2));
}
