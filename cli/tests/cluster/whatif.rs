//! A real cluster's history, planned afresh.

use muster_jepsen::Cluster;

use crate::MUSTER;

/// Counts to `$n` in tenths of a second, and carries on from where it was stopped.
const WORK: &str = r#"step=$(cat step-$MUSTER_JOB 2>/dev/null || echo 0); trap exit TERM
    while [ $step -lt $n ]; do sleep 0.1; step=$((step + 1)); echo $step >step-$MUSTER_JOB; done"#;

/// Each attempt as `job.attempt outcome`, in order of its start, with that time.
fn schedule(cluster: &Cluster, file: &str) -> (Vec<String>, Vec<f64>) {
    let attempt = |row: &str| {
        let cells: Vec<&str> = row.split(',').collect();
        (format!("{}.{} {}", cells[0], cells[1], cells[6]), cells[4].parse::<f64>().unwrap())
    };
    cluster.read(file).lines().skip(1).map(attempt).unzip()
}

#[test]
fn with_nothing_changed_it_reproduces_the_history_and_with_a_quota_changed_it_does_not() {
    let cluster = Cluster::start(MUSTER, "--nodes 2");
    cluster.configure("teams: [{name: a, quota: 8}, {name: b, quota: 8}]");
    let submit = |flags: &str, tenths: u32| {
        cluster.submit(&format!("--preempt checkpoint --gpus 8 --env n={tenths} {flags}"), WORK)
    };
    let await_work = |job: u64, tenths: u32| {
        muster_jepsen::until("the job is under way", || {
            cluster.read(&format!("step-{job}")).trim().parse().is_ok_and(|step: u32| step >= tenths)
        })
    };
    // In each round a borrows, b takes its quota back, an urgent job preempts its own team's, and a last one queues.
    for _ in 0..4 {
        let owner = submit("--team a", 250);
        await_work(owner, 10);
        let borrower = submit("--team a", 150);
        await_work(borrower, 20);
        let reclaimer = submit("--team b", 60);
        await_work(reclaimer, 20);
        let urgent = submit("--team b --priority 1", 30);
        await_work(urgent, 10);
        let last = submit("--team b --priority -1", 20);
        cluster.run(&format!("wait {owner} {borrower} {reclaimer} {urgent} {last}"));
    }

    let same = cluster.json("whatif --schedule whatif.csv --actual-schedule actual.csv");
    let ((actual, actual_starts), (whatif, starts)) =
        (schedule(&cluster, "actual.csv"), schedule(&cluster, "whatif.csv"));
    assert!(same["actual"]["preemptions"].as_u64() >= Some(8), "{actual:?}");
    assert_eq!(whatif, actual);
    let errors = || actual_starts.iter().zip(&starts).map(|(actual, start)| (actual - start).abs());
    println!(
        "error of start times: mean {:.3} s, max {:.3} s",
        errors().sum::<f64>() / starts.len() as f64,
        errors().fold(0.0, f64::max)
    );

    cluster.write("changed.yaml", "teams: [{name: a, quota: 16}, {name: b, quota: 0}]");
    let changed = cluster.json("whatif dev/replica-1 -f changed.yaml");
    let delay = |run: &str, team: usize| changed[run]["by_team"][team]["delay"]["mean"].as_f64().unwrap();
    assert!(
        delay("whatif", 0) == 0.0 && delay("actual", 0) > 0.0 && delay("whatif", 1) > delay("actual", 1),
        "{changed}"
    );
}
