//! The simulator against published results, audited by a checker that shares no code with Muster.

use std::path::Path;
use std::process::Command;

use muster_jepsen::{json_of, python_bin, shared_dir};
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
