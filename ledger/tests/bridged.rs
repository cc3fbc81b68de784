//! What the ledger makes of a bridge's sightings, whatever the bridge and the scheduler do.

use fastrand::Rng;
use muster_ledger::*;

fn apply(state: &mut State, command: Command) -> Outcome {
    let now = state.time() + Span::minutes(20);
    state.apply(&Entry::new(now, Principal::Leader, command)).result.unwrap_or_default()
}

/// Returns the positions of those that were rejected.
fn see(state: &mut State, cluster: &str, sightings: impl IntoIterator<Item = Sighting>) -> Vec<usize> {
    let command = Command::Sightings { cluster: cluster.into(), sightings: sightings.into_iter().collect() };
    apply(state, command).rejected.into_iter().map(|(position, _)| position).collect()
}

fn node(gpus: usize, guests: &[(&str, u8)]) -> Sighting {
    let guests = guests.iter().map(|(pod, gpus)| ((*pod).into(), *gpus)).collect();
    let spec = NodeSpec::emulated("n", gpus, &Gpu { model: "G".into(), ..Gpu::default() });
    let bridged = Some(Box::new(Bridged { guests, ..Bridged::default() }));
    Sighting::Node(Box::new(NodeSpec { cluster: "east".into(), bridged, ..spec }))
}

fn pods(key: &str, workers: u32) -> Box<JobSpec> {
    let [cluster, namespace, workload, family, key] = ["east", "ns", "Job a", "a", key].map(Name::from);
    let origin = Some(Box::new(Origin { cluster, namespace, workload, family, key, revision: 0 }));
    Box::new(JobSpec { origin, demand: Demand::of([Role::new(workers, MilliGpus::ONE)]).into(), ..JobSpec::default() })
}

fn start(attempt: AttemptId, gpus: &[u8]) -> Command {
    let slots = gpus.iter().map(|gpu| Slot { node: NodeId(0), gpus: GpuSet(1 << gpu) }).collect();
    Command::Plan(vec![Decision::Start { attempt, slots, borrowed: false, backfill_for: None }])
}

fn claim(worker: WorkerId) -> Sighting {
    Sighting::Claim(worker, Pod { name: format!("ns/{}", worker.rank).into(), uid: "uid".into() })
}

fn identify(gpus: usize, held: &[(&str, u64)]) -> Command {
    let uuids = (0..gpus).map(|gpu| format!("GPU-{gpu}").into()).collect();
    let held = held.iter().map(|(pod, gpus)| ((*pod).into(), GpuSet(*gpus))).collect();
    Command::Identify { node: "n".into(), devices: Devices { uuids, held } }
}

const FIRST: AttemptId = AttemptId { job: JobId(1), number: 1 };

/// A gang of two on GPUs 0 and 1, of four.
fn running() -> State {
    let mut state = State::default();
    see(&mut state, "east", [node(4, &[]), Sighting::Submit(pods("k", 2))]);
    apply(&mut state, start(FIRST, &[0, 1]));
    see(&mut state, "east", [0, 1].map(|rank| claim(FIRST.worker(rank))));
    state
}

#[test]
fn a_cluster_is_bridged_only_if_a_bridge_has_described_a_node_of_it() {
    let mut state = running();
    let spec = NodeSpec::emulated("m", 1, &Gpu { model: "G".into(), ..Gpu::default() });
    let cluster = spec.cluster.clone();
    apply(
        &mut state,
        Command::Register(Box::new(Registration { spec, incarnation: Incarnation(0), workers: Vec::new() })),
    );
    assert_eq!(state.nodes().count(), 2);
    assert!(state.is_bridged(&"east".into()) && !state.is_bridged(&cluster));
}

#[test]
fn a_bridge_can_touch_only_its_own_cluster_and_a_repeated_submission_adds_nothing() {
    let mut state = running();
    let ended = Sighting::Report(Report { worker: FIRST.worker(0), news: News::Ended(Exit::Code(1)) });
    let meddling = [
        node(0, &[]),
        Sighting::NodeGone("n".into()),
        Sighting::Submit(pods("other", 1)),
        Sighting::Pods(JobId(1), Pods::Shielded),
        ended,
    ];
    let before = state.job(JobId(1)).cloned();
    assert_eq!(see(&mut state, "west", meddling), [0, 1, 2, 3]);
    assert_eq!(see(&mut state, "east", [Sighting::Submit(pods("k", 2)), claim(FIRST.worker(0))]), [1]);
    assert_eq!((state.job_count(), state.job(JobId(1)).cloned()), (1, before));
}

#[test]
fn pods_move_to_the_gpus_that_the_kubelet_gave_them_and_the_rest_make_way() {
    let mut state = running();
    see(&mut state, "east", [node(4, &[("ns/guest", 1)])]);
    apply(&mut state, identify(4, &[("ns/0", 0b1000), ("ns/guest", 0b0010)]));
    let seats =
        |state: &State| Vec::from_iter(state.pods_on(state.node(NodeId(0)).unwrap()).iter().map(|(_, gpus)| gpus.0));
    assert_eq!(seats(&state), [0b1000, 0b0001, 0b0010, 0b1111]);
    assert_eq!([0, 1, 2, 3].map(|gpu| state.load(NodeId(0)).of_gpu(gpu)), [1000, 0, 0, 1000]);

    // A device plugin that restarts stops nothing, and the GPUs keep their identities.
    see(&mut state, "east", [node(0, &[("ns/guest", 1)])]);
    assert!(state.node(NodeId(0)).unwrap().fit_gpus().is_empty());
    see(&mut state, "east", [node(4, &[("ns/guest", 1)])]);
    assert_eq!(
        (seats(&state), state.job(JobId(1)).unwrap().state()),
        (vec![0b1000, 0b0001, 0b0010, 0b1111], JobState::Running)
    );
    assert_eq!(&*state.node(NodeId(0)).unwrap().spec.gpus[3].uuid, "GPU-3");
}

#[test]
fn a_preemption_is_called_off_by_a_budget_that_was_heard_of_late() {
    let mut state = running();
    see(&mut state, "east", [Sighting::Submit(pods("taker", 1))]);
    let victims = vec![Victim { attempt: FIRST, ground: Ground::Priority, move_to: None }];
    let preempt = Command::Plan(vec![Decision::Preempt {
        job: JobId(2),
        slots: vec![Slot { node: NodeId(0), gpus: GpuSet(1) }],
        victims,
    }]);
    assert!(apply(&mut state, preempt.clone()).rejected.is_empty());
    see(&mut state, "east", [Sighting::Pods(JobId(1), Pods::Shielded)]);
    assert_eq!((state.job(JobId(1)).unwrap().state(), &state.job(JobId(2)).unwrap().hold), (JobState::Running, &None));
    assert_eq!(apply(&mut state, preempt).rejected.len(), 1);
}

#[test]
fn a_job_names_the_worker_that_has_not_started_and_its_hitch() {
    let mut state = running();
    let mut delay_after = |cluster: &str, sighting: Sighting| {
        see(&mut state, cluster, [sighting]);
        state.job(JobId(1)).unwrap().describe_delay().unwrap_or_default()
    };
    let report = |rank: usize, news: News| Sighting::Report(Report { worker: FIRST.worker(rank), news });
    let hitch = Hitch { reason: "ErrImagePull".into(), message: "no such image".into() };
    let hitch = Sighting::Hitch(FIRST.worker(1), Some(Box::new(hitch)));
    assert_eq!(delay_after("west", hitch.clone()), "worker 0 has not started");
    for (sighting, delay) in [
        (hitch, "worker 1 has not started (ErrImagePull)"),
        (Sighting::Hitch(FIRST.worker(1), None), "worker 0 has not started"),
        (report(0, News::Started { port: None }), "worker 1 has not started"),
        (report(1, News::Pulling(true)), "worker 1 is pulling its image"),
        (report(1, News::Started { port: None }), "worker 1 is pulling its image"),
        (report(1, News::Pulling(false)), ""),
    ] {
        assert_eq!(delay_after("east", sighting), delay);
    }
}

#[test]
fn a_queue_that_cannot_be_used_is_refused_with_the_fix_for_its_cause() {
    let teams = ["ns", "vision"].map(|name| (Name::from(name), Team::new(name)));
    let (config, origin) = (Config { teams: teams.into(), ..Config::default() }, pods("k", 1).origin.unwrap());
    let problem = |queue: &str| config.team_for(&origin, Some(queue), true).unwrap_err().problem;
    assert_eq!(
        problem("visoin"),
        "there is no team visoin; set muster.dev/queue to ns, remove it, or have an admin add that team"
    );
    assert_eq!(
        problem("default"),
        "team default is for namespaces that have no other; set muster.dev/queue to ns, or remove it"
    );
    assert_eq!(
        problem("vision"),
        "namespace ns may not use team vision, only ns; an admin can add it to that team's `namespaces`"
    );
    assert_eq!(config.team_for(&origin, Some("visoin"), false), Ok(Name::from("ns")));
}

fn arbitrary(random: &mut Rng, state: &State) -> Command {
    let job = JobId(state.last_job().0.saturating_sub(random.u64(..3)));
    let attempt = AttemptId { job, number: state.job(job).map_or(1, |job| job.attempts.len() as u32) };
    let worker = attempt.worker(random.usize(..2));
    let ends = [Exit::Code(0), Exit::Code(1), Exit::Deleted, Exit::NeverStarted];
    let sighting = match random.u8(..16) {
        0..=3 => {
            return start(
                AttemptId { number: attempt.number + 1, ..attempt },
                &[random.u8(..6), random.u8(..6)][..random.usize(1..3)],
            );
        }
        4 => {
            return identify(
                random.usize(4..8),
                &[("ns/0", random.u64(..)), ("ns/1", random.u64(..64)), ("ns/guest", random.u64(..))],
            );
        }
        5 => return random.choice([Command::NodeLost("n".into()), Command::Cancel(job)]).unwrap(),
        6 | 7 => node(random.usize(2..7), &[("ns/guest", random.u8(..) >> random.u8(..8))][..random.usize(..2)]),
        8 => {
            Sighting::Submit(Box::new(JobSpec { retries: 9, ..*pods(&random.u8(..20).to_string(), random.u32(1..3)) }))
        }
        9 | 10 => Sighting::Revise(job, pods("k", random.u32(..3))),
        11 => Sighting::Pods(job, random.choice([Pods::Ready, Pods::Awaited, Pods::Shielded]).unwrap()),
        12 => random
            .choice([Sighting::Withdraw(job, Ending::Failed, "gone".into()), Sighting::NodeGone("n".into())])
            .unwrap(),
        13 if random.bool() => claim(worker),
        13 => {
            Sighting::Hitch(worker, random.bool().then(|| Box::new(Hitch { reason: "r".into(), message: "m".into() })))
        }
        _ => Sighting::Report(Report { worker, news: News::Ended(random.choice(ends).unwrap()) }),
    };
    Command::Sightings { cluster: "east".into(), sightings: vec![sighting] }
}

#[test]
fn arbitrary_sightings_never_panic_and_leave_the_indexes_true() {
    let (mut random, mut with_workers) = (Rng::with_seed(1), 0);
    for _ in 0..60 {
        let mut state = running();
        for _ in 0..300 {
            let (command, mut bytes) = (arbitrary(&mut random, &state), Vec::new());
            apply(&mut state, command.clone());
            state.write_to(&mut bytes).unwrap();
            assert!(state.indexes_agree_with(&State::read_from(bytes.as_slice()).unwrap()), "after {command:?}");
            assert_eq!(state.digest(), state.recount());
            with_workers += usize::from(state.workers_on(NodeId(0)).next().is_some());
        }
    }
    assert!(with_workers > 2000, "{with_workers}");
}
