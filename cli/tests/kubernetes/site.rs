//! A Kubernetes cluster under a Muster, with the test in the place of its kubelets.

use muster_jepsen::kubernetes::{Kubernetes, node};
use muster_jepsen::{Cluster, eventually, until};
use serde_json::{Value, json};

use crate::MUSTER;

pub struct Site {
    pub muster: Cluster,
    pub kube: Kubernetes,
}

/// Objects merge, and anything else is replaced.
pub fn merged(mut base: Value, more: Value) -> Value {
    match (&mut base, more) {
        (Value::Object(fields), Value::Object(more)) => {
            for (key, value) in more {
                let own = fields.remove(&key).unwrap_or_default();
                fields.insert(key, merged(own, value));
            }
            base
        }
        (_, more) => more,
    }
}

pub fn container(limits: Value) -> Value {
    json!({ "name": format!("c{}", fastrand::u32(..)), "image": "none", "resources": { "limits": limits } })
}

pub fn template(gpus: u32) -> Value {
    json!({
        "spec": {
            "schedulerName": "muster",
            "restartPolicy": "Never",
            "containers": [container(json!({ "nvidia.com/gpu": gpus }))],
        },
    })
}

pub fn object(api_version: &str, kind: &str, name: &str, more: Value) -> Value {
    merged(json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } }), more)
}

pub fn pod(name: &str, gpus: u32, more: Value) -> Value {
    object("v1", "Pod", name, merged(template(gpus), more))
}

pub fn batch_job(name: &str, gpus: u32, more: Value) -> Value {
    object("batch/v1", "Job", name, merged(json!({ "spec": { "backoffLimit": 0, "template": template(gpus) } }), more))
}

pub fn create(kube: &Kubernetes, objects: impl IntoIterator<Item = Value>) {
    kube.feed(
        "create --validate=false",
        &json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) }).to_string(),
    );
}

impl Site {
    /// Of the nodes `n0`, `n1` and so on.
    pub fn start(nodes: usize, bridge_flags: &str) -> Self {
        let site = Self { muster: Cluster::install(MUSTER, 1, ""), kube: Kubernetes::with_controllers() };
        site.muster.configure("policy: {min_run: 0s, retry_backoff: 0s}");
        site.create((0..nodes).map(|number| node(&format!("n{number}"))));
        site.kube.bridge_to(&site.muster, "east", bridge_flags);
        until("every node is listed", || {
            site.muster.json("nodes").as_array().unwrap().iter().filter(|node| node["state"] != "silent").count()
                == nodes
        });
        site
    }

    pub fn create(&self, objects: impl IntoIterator<Item = Value>) {
        create(&self.kube, objects);
    }

    /// Those of every namespace whose names begin so, and that are not being deleted.
    pub fn pods(&self, prefix: &str) -> Vec<Value> {
        let mut pods = self.kube.get("pods --all-namespaces")["items"].as_array().unwrap().clone();
        pods.retain(|pod| {
            pod["metadata"]["name"].as_str().unwrap().starts_with(prefix)
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        pods
    }

    /// Waits until this many are bound and have not ended, and returns them.
    #[track_caller]
    pub fn await_bound(&self, prefix: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} of {prefix} are bound"), || {
            let mut pods = self.pods(prefix);
            pods.retain(|pod| {
                pod["spec"]["nodeName"].is_string()
                    && (pod["status"]["phase"] == "Pending" || pod["status"]["phase"] == "Running")
            });
            (pods.len() == count).then_some(pods)
        })
    }

    /// Sorted.
    #[track_caller]
    pub fn await_nodes(&self, prefix: &str, count: usize) -> Vec<String> {
        let mut nodes: Vec<_> = self
            .await_bound(prefix, count)
            .iter()
            .map(|pod| pod["spec"]["nodeName"].as_str().unwrap().to_owned())
            .collect();
        nodes.sort();
        nodes
    }

    /// Waits until one of them is said to be waiting for this reason.
    #[track_caller]
    pub fn await_delay(&self, prefix: &str, reason: &str, words: &str) {
        until(&format!("{prefix} is {reason}: {words}"), || {
            let conditions = self.pods(prefix).into_iter().map(|pod| pod["status"]["conditions"][0].clone());
            conditions
                .into_iter()
                .any(|told| told["reason"] == reason && told["message"].as_str().unwrap().contains(words))
        });
    }

    pub fn set_status(&self, pod: &Value, status: Value) {
        self.kube.patch(&format!("pod {} --subresource=status", words_for(pod)), &json!({ "status": status }));
    }

    pub fn start_pod(&self, pod: &Value) {
        self.set_status(pod, json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] }));
    }

    pub fn end_pod(&self, pod: &Value, code: i32, message: &str) {
        let state = json!({ "terminated": { "exitCode": code, "message": message } });
        let container = container_status(pod, state);
        self.set_status(
            pod,
            json!({ "phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container] }),
        );
    }

    /// Waits until it is being deleted, and returns it as it then is.
    #[track_caller]
    pub fn await_deletion(&self, pod: &Value) -> Value {
        eventually("the pod is being deleted", || {
            Some(self.kube.get(&format!("pod {}", words_for(pod))))
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        })
    }

    pub fn remove(&self, pod: &Value) {
        self.kube.run(&format!("delete pod {} --force --wait=false --ignore-not-found", words_for(pod)));
    }

    /// Deletes every pod, and waits until no GPU is left allocated and no job alive.
    pub fn clear(&self) {
        self.kube.run("delete jobs,deployments,replicasets --all --all-namespaces --wait=false");
        until("no GPU is allocated", || {
            self.kube.run("delete pods --all --all-namespaces --force --wait=false");
            self.muster.json("status")["gpus_allocated"] == 0.0 && self.pods("").is_empty()
        });
    }
}

fn words_for(pod: &Value) -> String {
    format!(
        "{} --namespace {}",
        pod["metadata"]["name"].as_str().unwrap(),
        pod["metadata"]["namespace"].as_str().unwrap()
    )
}

pub fn job_of(pod: &Value) -> u64 {
    pod["metadata"]["annotations"]["muster.dev/job"].as_str().unwrap().parse().unwrap()
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.kube.signal_api_server(muster_jepsen::Signal::CONT);
            let commands = [
                self.kube.kubectl("get pods,events --all-namespaces --output=wide"),
                self.muster.muster("events --limit 40"),
            ];
            commands
                .into_iter()
                .flat_map(|mut command| command.output())
                .for_each(|output| eprintln!("{}", String::from_utf8_lossy(&output.stdout)));
        }
    }
}

/// As a kubelet gives it, for the pod's first container.
pub fn container_status(pod: &Value, state: Value) -> Value {
    json!({
        "name": pod["spec"]["containers"][0]["name"],
        "image": "none",
        "imageID": "",
        "ready": false,
        "restartCount": 0,
        "state": state,
    })
}
