//! Control's assignments, as the message that an executor gets.

use muster_consensus::View;
use muster_control::{Assignment, assignments};
use muster_ledger::{ContentId, Job, KnownWorker, Name, NodeId, State, WorkerId};
use muster_proto::v1;

pub fn desired(view: &View, node: NodeId) -> v1::Desired {
    let state = &view.state;
    let mut desired =
        v1::Desired { cluster_id: state.cluster().unwrap_or_default().0, index: view.applied, ..Default::default() };
    let mut included = Vec::<ContentId>::new();
    for assignment in assignments(state, node) {
        match assignment {
            Assignment::Stop(worker) => desired.stop.push(worker.into()),
            Assignment::Start(worker, job) => {
                let inherited = job.spec.inherited.and_then(|id| {
                    if !included.contains(&id) {
                        desired.environments.push(v1::Environment { variables: state.environment(id)?.0.clone() });
                        included.push(id);
                    }
                    included.iter().position(|other| *other == id)
                });
                desired.start.extend(launch(state, worker, job, inherited));
            }
        }
    }
    desired
}

fn launch(state: &State, id: WorkerId, job: &Job, inherited: Option<usize>) -> Option<v1::Launch> {
    let (attempt, spec) = (job.live_attempt()?, &job.spec);
    let (slot, role) = (attempt.workers.get(id.rank as usize)?.slot, spec.demand.role_of(id.rank as usize));
    let (node, first_node) = (state.node(slot.node)?, state.node(attempt.workers[0].slot.node)?);
    let gpus = slot.gpus.iter().map(|gpu| node.spec.gpus[gpu].uuid.clone()).collect();
    let text = |name: &Option<Name>| name.as_deref().unwrap_or_default().to_owned();
    let launch = spec.launch.unpack();
    Some(v1::Launch {
        worker: Some((&KnownWorker { id, gpus, size: role.clone() }).into()),
        command: launch.command_of(role).to_vec(),
        directory: text(&launch.directory),
        inherited: inherited.map(|position| position as u32),
        env: launch.env.0.clone(),
        job_name: spec.name.to_string(),
        workers: attempt.workers.len() as u32,
        master_address: first_node.spec.address.to_string(),
        master_port: attempt.port.map(Into::into),
        checkpoint_dir: text(&launch.checkpoint_dir),
        resume_from: attempt.resume_from.as_deref().map(str::to_owned),
        array_id: job.member.map(|member| member.array.0),
        array_index: job.member.map(|member| member.index),
        stop_signal: launch.stop_signal.to_string(),
        signal_to: launch.signal_to.to_string(),
        grace: spec.grace.as_seconds(),
    })
}
