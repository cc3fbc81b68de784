//! What the command line tells of pods that cannot start, or have gone.

use muster_jepsen::{exited_with, until};
use serde_json::json;

use crate::site::{Site, batch_job, container_status, job_of, pod};

#[test]
fn a_job_whose_image_cannot_be_pulled_says_so_until_its_pod_starts() {
    let site = Site::start(1, "");
    site.create([pod("typo", 1, json!({}))]);
    let bound = site.await_bound("typo", 1).remove(0);
    let job = job_of(&bound);
    assert_eq!(site.muster.job(job)["delay"], "worker 0 has not started");

    let state = json!({ "waiting": { "reason": "ErrImagePull", "message": "none: not found" } });
    site.set_status(&bound, json!({ "containerStatuses": [container_status(&bound, state)] }));
    let delay = "worker 0 has not started (ErrImagePull)";
    until("the hitch is known", || site.muster.job(job)["delay"] == delay);
    for words in ["jobs".to_owned(), format!("job {job}"), format!("why {job}")] {
        assert!(site.muster.run(&words).contains(delay), "{words}");
    }
    assert!(site.muster.run(&format!("job {job}")).contains("none: not found"));
    let phase = || site.muster.job(job)["attempts"][0]["phases"].as_array().unwrap().last().unwrap()["name"].clone();
    assert_eq!(phase(), "pulling");

    site.start_pod(&bound);
    until("it has started", || site.muster.job(job)["delay"] == "");
    assert_eq!(phase(), "running");
}

#[test]
fn output_that_went_with_its_pod_is_a_fault_only_if_it_was_asked_for() {
    let site = Site::start(1, "");
    site.kube.run("create role muster-logs --verb=get --resource=pods,pods/log");
    site.kube.run("create rolebinding muster-logs --role=muster-logs --serviceaccount=default:muster-bridge");
    site.create([batch_job("train", 1, json!({}))]);
    let first = site.await_bound("train", 1).remove(0);
    let (job, name) = (job_of(&first), first["metadata"]["name"].as_str().unwrap());
    site.start_pod(&first);
    until("it has started", || site.muster.job(job)["attempts"][0]["workers"][0]["started"] == true);
    site.muster.run("drain n0 --reason test");
    site.remove(&site.await_deletion(&first));
    site.muster.await_state(job, "queued");

    let gone = format!("attempt 1, worker 0: its pod default/{name} has been deleted, and its output went with it");
    assert!(exited_with(0, &mut site.muster.muster(&format!("logs {job}"))).contains(&gone));
    assert!(exited_with(1, &mut site.muster.muster(&format!("logs {job} --attempt 1"))).contains(&gone));
}

#[test]
fn an_evicted_gang_of_bare_pods_says_that_nothing_will_create_others_and_takes_those_that_come() {
    let site = Site::start(1, "");
    let metadata = json!({
        "labels": { "kueue.x-k8s.io/pod-group-name": "pair" },
        "annotations": { "kueue.x-k8s.io/pod-group-total-count": "2", "muster.dev/preempt": "restart" },
    });
    let gang = || ["bare-0", "bare-1"].map(|name| pod(name, 1, json!({ "metadata": metadata })));
    site.create(gang());
    let first = site.await_bound("bare", 2);
    let job = job_of(&first[0]);
    site.muster.run("drain n0 --reason test");
    first.iter().for_each(|pod| site.remove(&site.await_deletion(pod)));
    let delay = "waits for its pods; no controller replaces one that is gone";
    assert_eq!(site.muster.await_state(job, "queued")["delay"], delay);
    assert!(site.muster.run("jobs").contains(delay));
    assert!(
        site.muster.run(&format!("why {job}")).contains("create it again yourself. With no pod for 2m, the job ends")
    );

    site.muster.run("uncordon n0");
    site.create(gang());
    assert_eq!(job_of(&site.await_bound("bare", 2)[0]), job);
}
