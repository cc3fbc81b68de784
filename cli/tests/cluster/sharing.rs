//! Teams on a live cluster. The rules themselves are tested by scenarios and properties, in the simulator.

use serde_json::{Value, json};

use crate::one_replica;

const TEAMS: &str = "teams: [{name: lab}, {name: a, parent: lab, quota: 4}, {name: b, parent: lab, quota: 4}]";

fn figures(teams: &Value) -> Vec<Value> {
    teams
        .as_array()
        .unwrap()
        .iter()
        .map(|team| json!([team["name"], team["quota"], team["used"], team["borrowed"], team["lent"]]))
        .collect()
}

#[test]
fn idle_quota_is_lent_and_taken_back_and_every_wait_has_a_reason() {
    let cluster = one_replica("--nodes 1");
    cluster.write("teams.yaml", TEAMS);
    assert_eq!(cluster.json("apply -f teams.yaml --dry-run")["changes"].as_array().unwrap().len(), 3);
    assert_eq!(figures(&cluster.json("teams")), [json!(["default", 8.0, 0.0, 0.0, 0.0])]);
    cluster.configure(TEAMS);

    cluster.await_state(cluster.submit("--team a --gpus 4", "sleep 600"), "running");
    let borrower = cluster.json("submit --team a --gpus 4 -- sleep 600");
    assert!(borrower["notes"][0].as_str().unwrap().contains("borrowed GPUs"));
    assert_eq!(cluster.await_state(2, "running")["attempts"][0]["borrowed"], true);
    let while_lent = cluster.json("status")["replicas"][0]["applied"].clone();
    let lent = [json!(["lab", 8.0, 8.0, 0.0, 0.0]), json!(["a", 4.0, 8.0, 4.0, 0.0]), json!(["b", 4.0, 0.0, 0.0, 4.0])];
    assert_eq!(figures(&cluster.json("teams")), lent);

    let owner = cluster.submit("--team b --gpus 4 --priority -5 --time-limit 1h", "sleep 600");
    cluster.await_state(owner, "running");
    let why = cluster.json("why 2");
    assert_eq!(why["kind"], "room");
    assert!(
        why["details"].to_string().contains("preempted by job 3, whose team took back GPUs that it had lent"),
        "{why}"
    );
    let wait = why["estimated_start"].as_f64().unwrap() - why["time"].as_f64().unwrap();
    assert!((60.0..3800.0).contains(&wait), "{why}");

    // The past is as it was.
    assert_eq!(figures(&cluster.json(&format!("teams --at {while_lent}"))), lent);
    assert_eq!(
        cluster
            .json(&format!("jobs --at {while_lent}"))
            .as_array()
            .unwrap()
            .iter()
            .map(|job| &job["state"])
            .collect::<Vec<_>>(),
        ["running"; 2]
    );
    assert_eq!(cluster.json(&format!("why 2 --at {while_lent}"))["kind"], "not_waiting");
    assert_eq!(cluster.json(&format!("nodes --at {while_lent}"))[0]["jobs"], json!([1, 2]));

    // With no rival left, lowering a quota only makes the work borrowed.
    cluster.run("cancel 2");
    cluster.configure(&TEAMS.replace("quota: 4}]", "quota: 0}]"));
    assert_eq!(figures(&cluster.json("teams"))[2], json!(["b", 0.0, 4.0, 4.0, 0.0]));
    assert_eq!(cluster.attempts(owner), ["running"]);
}

#[test]
fn a_job_that_can_never_fit_is_told_so_and_blocks_nobody() {
    let cluster = one_replica("--nodes 2");
    for (flags, expected) in [
        ("--gpus 9", "2 of 2 nodes: fewer than 9 GPUs"),
        ("--model H100", "2 of 2 nodes: no H100 GPUs"),
        ("--require driver=570", "labels do not match driver=570"),
        ("--gpus 8 --workers 3", "cannot hold its 3 workers (24 GPUs)"),
    ] {
        let submitted = cluster.json(&format!("submit --priority 9 {flags} -- true"));
        let why = cluster.json(&format!("why {}", submitted["id"]));
        assert!(
            [&submitted["notes"][0], &why["reason"]].iter().all(|text| text.as_str().unwrap().contains(expected)),
            "{submitted} {why}"
        );
        assert_eq!(why["estimated_start"], Value::Null);
    }
    cluster.run(&format!("wait {}", cluster.submit("--gpus 8 --workers 2 --preempt never", "true")));
}
