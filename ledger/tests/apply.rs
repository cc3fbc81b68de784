//! The state machine's own rules: those that hold whatever the scheduler decides.

use fastrand::Rng;
use muster_ledger::*;

struct Ledger {
    state: State,
    now: Time,
}

fn slot(node: u32) -> Slot {
    Slot { node: NodeId(node), gpus: GpuSet(1) }
}

fn start(job: u64, number: u32, slots: &[Slot]) -> Decision {
    Decision::Start {
        attempt: AttemptId { job: JobId(job), number },
        slots: slots.to_vec(),
        borrowed: false,
        backfill_for: None,
    }
}

fn register(node: u32, incarnation: u64, gpus: usize, workers: Vec<KnownWorker>) -> Command {
    let spec = NodeSpec::emulated(&format!("n{node}"), gpus, &Gpu { model: "G".into(), ..Gpu::default() });
    Command::Register(Box::new(Registration { spec, incarnation: Incarnation(incarnation), workers }))
}

fn gang(workers: u32) -> JobSpec {
    JobSpec { demand: Demand::of([Role::new(workers, MilliGpus::ONE)]).into(), ..JobSpec::default() }
}

impl Ledger {
    /// Two nodes with one GPU each, and job 1 in the queue.
    fn with(spec: JobSpec) -> Self {
        let mut ledger = Self { state: State::default(), now: Time::ZERO };
        for command in [register(0, 0, 1, vec![]), register(1, 0, 1, vec![]), Command::Submit(Batch::of([spec.into()]))]
        {
            ledger.apply(command).result.unwrap();
        }
        ledger
    }

    /// Every entry comes twenty minutes after the last, which outlasts any back-off.
    fn apply(&mut self, command: Command) -> Applied {
        self.now = self.now + Span::minutes(20);
        self.state.apply(&Entry::new(self.now, Principal::Leader, command))
    }

    fn plan(&mut self, decisions: &[Decision]) -> Vec<usize> {
        self.apply(Command::Plan(decisions.to_vec()))
            .result
            .unwrap()
            .rejected
            .into_iter()
            .map(|(position, _)| position)
            .collect()
    }

    /// From the worker of job 1 on that node, whose rank is the node's number.
    fn report(&mut self, attempt: u32, node: u32, news: News) -> Applied {
        let reports = vec![Report { worker: AttemptId { job: JobId(1), number: attempt }.worker(node as usize), news }];
        self.apply(Command::Report { node: format!("n{node}").into(), incarnation: Incarnation(0), reports })
    }

    fn job(&self) -> &Job {
        self.state.job(JobId(1)).unwrap()
    }
}

fn saved(path: &str, offset: u64) -> News {
    News::Checkpoint { path: path.into(), offset }
}

#[test]
fn each_decision_of_a_plan_is_checked_alone() {
    let mut ledger = Ledger::with(gang(2));
    ledger.apply(Command::Submit(Batch::of([gang(1).into()])));
    let half_a_gang_then_one_gpu_twice = [start(1, 1, &[slot(0)]), start(1, 1, &[slot(0), slot(0)])];
    assert_eq!(ledger.plan(&half_a_gang_then_one_gpu_twice), [0, 1]);
    assert_eq!(
        ledger.plan(&[start(2, 2, &[slot(0)]), start(2, 1, &[slot(0)]), start(1, 1, &[slot(1), slot(0)])]),
        [0, 2]
    );
}

#[test]
fn a_checkpoint_that_keeps_failing_is_passed_over_for_an_older_one() {
    let mut ledger = Ledger::with(JobSpec { retries: 10, ..gang(1) });
    let mut resumed = Vec::new();
    for attempt in 1..=4 {
        ledger.plan(&[start(1, attempt, &[slot(0)])]);
        resumed.push(ledger.job().live_attempt().unwrap().resume_from.as_deref().map(str::to_owned));
        // The last is a repeat, as after an agent's restart, and must not make the oldest the newest.
        for (path, offset) in [("a", 1), ("b", 2), ("c", 3), ("d", 4), ("a", 1)].into_iter().filter(|_| attempt == 1) {
            ledger.report(1, 0, saved(path, offset));
        }
        ledger.report(attempt, 0, News::Ended(Exit::Code(1)));
    }
    assert_eq!(resumed, [None, Some("d".into()), Some("d".into()), Some("c".into())]);
    assert_eq!(ledger.job().checkpoints.len(), 3);
}

#[test]
fn a_worker_that_fails_because_its_peer_vanished_uses_no_retry() {
    let mut ledger = Ledger::with(gang(2));
    ledger.plan(&[start(1, 1, &[slot(0), slot(1)])]);
    ledger.report(1, 0, News::Ended(Exit::Code(1)));
    ledger.apply(Command::NodeLost("n1".into()));
    assert_eq!(
        (ledger.job().state(), ledger.job().failures(), ledger.job().is_displaced()),
        (JobState::Queued, 0, true)
    );
}

#[test]
fn a_lost_nodes_outcome_is_accepted_until_a_replacement_is_placed() {
    for replaced in [false, true] {
        let mut ledger = Ledger::with(gang(1));
        ledger.plan(&[start(1, 1, &[slot(0)])]);
        ledger.apply(Command::NodeLost("n0".into()));
        if replaced {
            assert_eq!(ledger.plan(&[start(1, 2, &[slot(1)])]), []);
        }
        assert_eq!(ledger.report(1, 0, News::Ended(Exit::Code(0))).ended.is_empty(), replaced);
    }
}

#[test]
fn a_worker_that_the_log_does_not_know_keeps_its_gpu_and_is_not_stopped() {
    let mut ledger = Ledger::with(gang(1));
    let id = AttemptId { job: JobId(99), number: 1 }.worker(0);
    ledger.apply(register(
        0,
        0,
        1,
        vec![KnownWorker { id, gpus: vec!["emulated-n0-0".into()], size: Role::new(1, MilliGpus::ONE) }],
    ));
    assert!(!ledger.state.node(NodeId(0)).unwrap().strays[0].superseded);
    assert_eq!(ledger.plan(&[start(1, 1, &[slot(0)])]), [0]);
}

#[test]
fn only_a_job_that_reports_checkpoints_is_refunded() {
    for (reports, refund) in [(true, Span::minutes(20)), (false, Span::ZERO)] {
        let mut ledger = Ledger::with(gang(1));
        ledger.plan(&[start(1, 1, &[slot(0)])]);
        ledger.report(1, 0, if reports { saved("a", 1) } else { News::Started { port: None } });
        ledger.report(1, 0, News::Ended(Exit::Lost));
        assert_eq!(ledger.job().attempts[0].refunded, refund);
    }
}

#[test]
fn a_request_is_answered_once_for_each_principal_until_it_is_forgotten() {
    let mut state = State::default();
    let mut submit = |user: &str, workers, at: Span| {
        let entry = Entry::new(
            Time::ZERO + at,
            Principal::User(user.into()),
            Command::Submit(Batch::of([gang(workers).into()])),
        );
        state.apply(&Entry { request_id: Some("r".into()), ..entry }).result.map(|outcome| outcome.jobs[0].0)
    };
    assert_eq!(
        [submit("ann", 1, Span::ZERO), submit("bo", 1, Span::ZERO), submit("ann", 1, REQUESTS_KEPT_FOR)],
        [Ok(1), Ok(2), Ok(1)]
    );
    assert_eq!(submit("ann", 2, REQUESTS_KEPT_FOR), Err(Rejection::RequestIdReused("r".into())));
    assert_eq!(submit("ann", 2, REQUESTS_KEPT_FOR + Span(1)), Ok(3));
}

/// Mostly about things that exist, so that many are accepted, and in no sensible order.
fn arbitrary(random: &mut Rng, state: &State) -> Command {
    let job = JobId(state.last_job().0.saturating_sub(random.u64(..6)));
    let (node, live) = (random.u32(..3), state.job(job));
    let attempt = AttemptId { job, number: live.map_or(1, |job| job.attempts.len() as u32) };
    let (name, worker) = (Name::from(format!("n{node}")), attempt.worker(random.usize(..2)));
    let slots: Vec<Slot> = (0..random.u8(1..3))
        .map(|_| Slot { node: NodeId(random.u32(..3)), gpus: GpuSet(1 << random.u8(..3)) })
        .collect();
    match random.u8(..20) {
        0..=2 => {
            let spec = JobSpec {
                retries: 1,
                on_lost: if random.bool() { OnLost::Wait } else { OnLost::Requeue },
                ..gang(random.u32(1..3))
            };
            let array = (random.u8(..5) == 0).then(|| "0-2%2".parse().unwrap());
            let after = Vec::from_iter((random.u8(..4) == 0).then(|| Dependency { job, must_succeed: random.bool() }));
            Command::Submit(Batch {
                succeeded: [(job, random.bool())].into(),
                ..Batch::of([Submission { spec, array, after, held: false }])
            })
        }
        3 => Command::Cancel(job),
        4 => Command::Amend { job, priority: Some(random.i32(..)), held: Some(random.bool()) },
        5 | 6 => {
            let known = KnownWorker {
                id: worker,
                gpus: vec![format!("emulated-n{node}-0").into()],
                size: Role::new(1, MilliGpus(random.u64(..))),
            };
            register(node, random.u64(..8) / 7, random.usize(2..4), vec![known; random.usize(..3)])
        }
        7 => random.choice([Command::NodeLost(name.clone()), Command::DeclareDead(name)]).unwrap(),
        8 => Command::Verdict {
            node: name,
            gpu: Some(random.u8(..4)),
            unfit: (random.u8(..4) == 0).then(|| "bad".into()),
        },
        9..=13 => {
            let ends = [Exit::Code(0), Exit::Code(1), Exit::Lost, Exit::NeverStarted].map(News::Ended);
            let news = random
                .choice(ends.into_iter().chain([News::Started { port: None }, saved("a", 1)]).collect::<Vec<_>>())
                .unwrap();
            Command::Report { node: name, incarnation: Incarnation(0), reports: vec![Report { worker, news }] }
        }
        14 | 15 => {
            let victim = Victim { attempt, ground: Ground::Priority, move_to: random.bool().then(|| slots.clone()) };
            Command::Plan(vec![Decision::Preempt { job: JobId(job.0 + random.u64(..3)), slots, victims: vec![victim] }])
        }
        _ => Command::Plan(vec![start(job.0, attempt.number + 1, &slots)]),
    }
}

/// The final digest pins the stored encoding and `apply`'s behaviour. If it changes, old logs no longer replay to the
/// digests that they had, and the change needs a new rules version.
#[test]
fn arbitrary_entries_never_panic_and_every_copy_of_the_state_agrees() {
    let (mut random, mut digests, mut placed) = (Rng::with_seed(1), 0_u64, 0);
    for _ in 0..60 {
        let mut state = State::default();
        for second in 0..300 {
            let entry = Entry::new(Time(second * 1000), Principal::Leader, arbitrary(&mut random, &state));
            let mut bytes = Vec::new();
            state.write_to(&mut bytes).unwrap();
            let mut restored = State::read_from(bytes.as_slice()).unwrap();
            assert!(state.indexes_agree_with(&restored), "before {entry:?}");
            let (applied, again) = (state.apply(&entry), restored.apply(&decode(&encode(&entry)).unwrap()));
            assert_eq!((&applied.events, state.digest()), (&again.events, restored.digest()));
            assert!(applied.result.is_ok() || applied.events.is_empty());
            placed +=
                applied.events.iter().filter(|event| matches!(event, Event::Job(_, JobEvent::Placed { .. }))).count();
        }
        digests = digests.wrapping_add(state.digest().0);
    }
    assert!(placed > 100, "{placed}");
    assert_eq!(Digest(digests).to_string(), "ac37c56d8f502fa9");
}
