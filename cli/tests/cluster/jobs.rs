//! How jobs end, wait for each other, and are refused.

use muster_jepsen::exited_with;

use crate::{UNTIL_GO, one_replica};

#[test]
fn one_failing_worker_stops_the_gang_and_retries_are_counted() {
    let cluster = one_replica("--nodes 2 --gpus 1");
    cluster.configure("policy: {retry_backoff: 100ms}");
    let job = cluster.submit(
        "--workers 2 --retries 2",
        "[ $MUSTER_WORKER = 0 ] && exec sleep 600; echo oops $MUSTER_ATTEMPT; exit 3",
    );
    assert!(exited_with(1, &mut cluster.muster(&format!("wait {job}"))).contains("worker 1 failed: exit code 3"));
    assert_eq!(cluster.attempts(job), ["failed"; 3]);
    assert_eq!(cluster.run(&format!("logs {job}")), "[1] oops 1\n[1] oops 2\n[1] oops 3\n");
    assert_eq!(cluster.run(&format!("logs {job} --attempt 2 --worker 1")), "oops 2\n");
}

#[test]
fn a_time_limit_or_a_missing_program_fails_the_job() {
    let cluster = one_replica("--nodes 1");
    let slow = cluster.submit("--time-limit 1s --retries 3", "trap 'exit 0' TERM; while :; do sleep 0.05; done");
    cluster.await_state(slow, "failed");
    assert_eq!(cluster.attempts(slow), ["timed_out"]);
    cluster.run("submit -- no-such-program");
    cluster.await_state(slow + 1, "failed");
    assert!(cluster.run(&format!("logs {}", slow + 1)).starts_with("muster: cannot run no-such-program"));
}

#[test]
fn an_array_keeps_to_its_limit_and_reruns_only_what_failed() {
    let cluster = one_replica("--nodes 1");
    let script =
        format!("echo $MUSTER_ARRAY_INDEX >>ran; {UNTIL_GO}; [ -e fixed ] || [ $((MUSTER_ARRAY_INDEX % 2)) = 0 ]");
    let array = cluster.submit("--array 0-4%2", &script);
    let (after_success, after_any) =
        (cluster.submit(&format!("--after {array}"), "true"), cluster.submit(&format!("--after-any {array}"), "true"));
    cluster.await_state(array + 2, "running");
    assert_eq!(
        [array + 3, after_any].map(|job| cluster.json(&format!("why {job}"))["kind"].clone()),
        ["array_limit", "dependency"]
    );
    cluster.write("go", "");
    assert_eq!(cluster.await_state(array, "failed")["array"]["failed"], 2);
    cluster.await_state(after_success, "cancelled");
    cluster.await_state(after_any, "succeeded");
    cluster.await_state(cluster.submit(&format!("--after {array}"), "true"), "cancelled");

    cluster.write("fixed", "");
    cluster.write("ran", "");
    cluster.run(&format!("wait {}", cluster.json(&format!("rerun {array}"))["id"]));
    assert!(["1\n3\n", "3\n1\n"].contains(&cluster.read("ran").as_str()));
}

#[test]
fn held_jobs_wait_and_a_change_of_priority_reorders_the_queue() {
    let cluster = one_replica("--nodes 1 --gpus 1");
    cluster.submit("--preempt never", UNTIL_GO);
    cluster.await_state(1, "running");
    let [held, first, second] = ["--hold", "", ""].map(|flags| cluster.submit(flags, "echo $MUSTER_JOB >>order"));
    cluster.run(&format!("priority {first} -1"));
    cluster.write("go", "");
    cluster.run(&format!("wait {first}"));
    assert_eq!(cluster.job(held)["state"], "held");
    cluster.run(&format!("release {held}"));
    cluster.run(&format!("wait {held}"));
    assert_eq!(cluster.read("order"), format!("{second}\n{first}\n{held}\n"));
}

#[test]
fn bad_input_is_named_with_its_line_and_its_fix() {
    let cluster = one_replica("--nodes 1");
    for (file, words, expected) in [
        (
            "name: x\ngpu: 2\ncommand: [a]",
            "submit -f f.yaml",
            "f.yaml: line 2: gpu: is not a key here; did you mean \"gpus\"?",
        ),
        (
            "command: [a]\n\ntime_limit: 90",
            "submit -f f.yaml",
            "line 3: time_limit: \"90\" is not a duration; write it like 90s",
        ),
        (
            "command: [a]\nroles:\n- name: a\n- name: b\n  gpus: 1.5",
            "submit -f f.yaml",
            "line 5: gpus: must be a whole number",
        ),
        ("command: [a]\nteam: nlp", "submit -f f.yaml", "line 2: team: there is no team \"nlp\""),
        ("command: [a", "submit -f f.yaml", "is not valid YAML"),
        ("command: [a]\ngpus:\u{a0}1", "submit -f f.yaml", "line 2: has a no-break space"),
        ("gpus: 1", "submit -f f.yaml", "command: is missing"),
        ("", "submit --gpus -1 -- true", "--gpus: \"-1\" is not a number of GPUs"),
        ("", "submit --workers 0 -- true", "--workers: must be from 1"),
        ("", "submit --after 99 -- true", "there is no job 99"),
        ("", "job 99", "there is no job 99"),
        ("teams:\n- {name: a, parent: b}", "apply -f f.yaml", "line 2: parent: there is no team \"b\""),
        ("policy:\n  minrun: 1m", "apply -f f.yaml", "line 2: minrun: is not a setting; did you mean \"min_run\"?"),
    ] {
        cluster.write("f.yaml", file);
        let complaint = exited_with(2, &mut cluster.muster(words));
        assert!(complaint.contains(expected), "{complaint}");
    }
    assert_eq!(cluster.json("jobs --all"), serde_json::json!([]));
}
