//! The control plane's own troubles.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use muster_jepsen::{Cluster, Signal, exited_with, free_address, is_running, until};
use serde_json::Value;

use crate::terminal::Terminal;
use crate::{MUSTER, UNTIL_GO};

const REPLICAS: [&str; 3] = ["replica-1", "replica-2", "replica-3"];

fn assert_replay_matches(cluster: &Cluster, status: &Value) {
    for (name, replica) in REPLICAS.iter().zip(status["replicas"].as_array().unwrap()) {
        assert_eq!(replica["digest"], status["replicas"][0]["digest"]);
        let replayed = cluster.json(&format!("replay dev/{name} --until {}", replica["applied"]));
        assert_eq!((&replayed["digest"], &replayed["from_snapshot"]), (&replica["digest"], &Value::Null), "{name}");
    }
}

/// Each worker takes a lock on its GPU and writes its own record, so nothing here rests on Muster's account of itself.
#[test]
fn every_acknowledged_job_runs_exactly_once_while_leaders_die() {
    const SCRIPT: &str = r#"gpu=$MUSTER_NODE.$CUDA_VISIBLE_DEVICES
        mkdir "$gpu" || echo "$gpu" >>clashes
        echo "$MUSTER_JOB $MUSTER_JOB_NAME" >>runs; sleep 0.1; rmdir "$gpu""#;
    let cluster = Cluster::start(MUSTER, "--nodes 2 --gpus 4 --snapshot-after 32KiB --entries-kept 20");
    let (seed, enough) = (fastrand::u64(..), AtomicBool::new(false));
    println!("seed {seed}");
    let acknowledged: BTreeSet<String> = std::thread::scope(|scope| {
        let (cluster, enough) = (&cluster, &enough);
        let submit = move |client: u32| {
            let numbers = (0..).take_while(|number| *number < 150 || !enough.load(Ordering::Relaxed));
            let submit_one = |number| {
                std::thread::sleep(Duration::from_millis(40));
                format!("{} n{client}-{number}", cluster.submit(&format!("--name n{client}-{number}"), SCRIPT))
            };
            numbers.map(submit_one).collect::<Vec<_>>()
        };
        let clients = [0, 1].map(|client| scope.spawn(move || submit(client)));
        let nemesis = scope.spawn(move || {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..4 {
                std::thread::sleep(Duration::from_millis(random.u64(100..3000)));
                cluster.signal(&cluster.leader(), Signal::KILL);
            }
            until("all three are up", || {
                REPLICAS
                    .iter()
                    .all(|name| cluster.read(&format!("dev/{name}.pid")).trim().parse().is_ok_and(is_running))
            });
            cluster.leader();
            std::thread::sleep(Duration::from_millis(random.u64(100..1000)));
            REPLICAS.iter().for_each(|name| cluster.signal(name, Signal::KILL));
            cluster.leader();
        });
        let survived = nemesis.join();
        enough.store(true, Ordering::Relaxed);
        survived.unwrap();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    until("every job has ended", || cluster.json("jobs").as_array().unwrap().is_empty());
    let mut runs: Vec<String> = cluster.read("runs").lines().map(str::to_owned).collect();
    runs.sort();
    assert_eq!(runs, Vec::from_iter(acknowledged));
    assert_eq!(cluster.read("clashes"), "");
    assert_eq!(cluster.json("jobs --state succeeded").as_array().unwrap().len(), runs.len());
    until("every GPU is free", || {
        cluster.json("nodes").as_array().unwrap().iter().all(|node| node["gpus_free"] == 4.0)
    });
    assert_replay_matches(&cluster, &cluster.await_agreement());
}

#[test]
fn a_replica_that_was_down_past_a_compaction_catches_up_with_its_whole_history() {
    let mut cluster = Cluster::start(MUSTER, "--nodes 1 --snapshot-after 4KiB --entries-kept 0");
    let behind = cluster.await_agreement()["replicas"][0]["applied"].as_u64().unwrap();
    let leader = cluster.leader();
    let (position, straggler) = REPLICAS.iter().enumerate().find(|(_, name)| **name != leader).unwrap();
    // Paused, it is not restarted. Killed afterwards, it never reads the entries that wait in its socket.
    cluster.signal(straggler, Signal::STOP);
    let mut servers = cluster.servers();
    servers.remove(position);
    let live = format!("--server {}", servers.join(","));
    until("the others have purged what it lacks", || {
        cluster.run(&format!("wait {live} {}", cluster.submit(&format!("{live} --array 1-20 --gpus 1"), "true")));
        let status = cluster.json(&format!("status {live}"));
        let others = status["replicas"].as_array().unwrap().iter().enumerate().filter(|(other, _)| *other != position);
        others.map(|(_, replica)| replica["compacted"].as_u64()).min().unwrap() > Some(behind + 10)
    });
    cluster.signal(straggler, Signal::KILL);

    let status = cluster.await_agreement();
    assert!(cluster.read(&format!("dev/{straggler}.log")).contains("fetched the history"));
    cluster.close();
    assert_replay_matches(&cluster, &status);
}

#[test]
fn without_a_quorum_nothing_is_acknowledged_and_workers_carry_on() {
    let cluster = Cluster::start(MUSTER, "--nodes 1");
    let job = cluster.submit("", &format!("echo $$ >pid; {UNTIL_GO}; echo $$ >last"));
    let (pid, leader) = (cluster.await_file("pid"), cluster.leader());
    let (followers, address) = (
        REPLICAS.iter().filter(|name| **name != leader),
        &cluster.servers()[REPLICAS.iter().position(|name| *name == leader).unwrap()],
    );
    followers.clone().for_each(|name| cluster.signal(name, Signal::STOP));
    let complaint =
        exited_with(1, &mut cluster.muster(&format!("submit --server {address} --request-id once -- true")));
    assert!(complaint.contains("--request-id once"), "{complaint}");
    cluster.write("go", "");
    assert_eq!(cluster.await_file("last"), pid);

    followers.for_each(|name| cluster.signal(name, Signal::CONT));
    cluster.run(&format!("wait {job}"));
    assert_eq!(cluster.attempts(job), ["succeeded"]);
    assert_eq!(cluster.json("submit --request-id once -- true")["id"], job + 1);
    assert_eq!(cluster.json("jobs --all").as_array().unwrap().len(), 2);
}

#[test]
fn the_same_directory_opens_the_same_cluster_and_stopping_it_stops_its_workers() {
    let mut cluster = Cluster::start(MUSTER, "--nodes 4");
    let job = cluster.submit("", &format!("trap '' TERM; echo $$ >pid-$MUSTER_ATTEMPT; {UNTIL_GO}"));
    let worker = cluster.await_file("pid-1").trim().parse().unwrap();
    cluster.close();
    assert!(!is_running(worker));

    cluster.write("go", "");
    cluster.open("--nodes 1");
    cluster.run(&format!("wait {job}"));
    assert_eq!(cluster.attempts(job), ["lost", "succeeded"]);
}

#[test]
fn a_person_is_told_once_that_the_cluster_does_not_answer_and_the_command_goes_on() {
    let address = free_address();
    let cluster = Cluster::init(MUSTER, std::slice::from_ref(&address));
    let mut terminal = Terminal::open(cluster.muster("whoami"));
    terminal.await_text(&format!("no answer yet from {address}: Connection refused"));
    cluster.start_replica(1, "");
    terminal.await_text("nobody");
    assert_eq!(terminal.muster.status(), Some(0));
    assert_eq!(terminal.text().matches("no answer yet").count(), 1);
}
