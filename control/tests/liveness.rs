//! What a leader makes of silence, in virtual time.

use muster_control::{Effect, Input, Leader};
use muster_ledger::*;
use muster_scheduler::Scheduler;

/// Ten nodes for ten minutes, with a job submitted after one. Returns the nodes declared lost with the second in which
/// each was, the number of alerts, and the second in which the job was placed.
fn run(is_heard: impl Fn(u32, u64) -> bool) -> (Vec<(String, u64)>, usize, Option<u64>) {
    let mut state = State::default();
    for number in 0..10 {
        let spec = NodeSpec::emulated(&format!("n{number}"), 0, &Gpu::default());
        let registration = Registration { spec, incarnation: Incarnation(0), workers: Vec::new() };
        state.apply(&Entry::new(Time::ZERO, Principal::Leader, Command::Register(Box::new(registration))));
    }
    let mut leader = Leader::new(&state, Scheduler::new(&state), Time::ZERO);
    let (mut lost, mut alerts, mut placed, mut inputs) = (Vec::new(), 0, None, Vec::new());
    for second in 0..600 {
        let now = Time(second * 1000);
        inputs.extend((0..10).filter(|node| is_heard(*node, second)).map(|node| Input::Heard(NodeId(node))));
        let mut commands = Vec::from_iter((second == 60).then(|| Command::Submit(Batch::of([Submission::default()]))));
        for effect in leader.step(&state, inputs.drain(..), now) {
            match effect {
                Effect::Propose(Command::NodeLost(node)) => {
                    lost.push((node.to_string(), second));
                    commands.push(Command::NodeLost(node));
                }
                Effect::Alert(_) => alerts += 1,
                Effect::Plan(_) => placed = Some(second),
                _ => {}
            }
        }
        inputs.extend(
            commands
                .into_iter()
                .map(|command| Input::Applied(state.apply(&Entry::new(now, Principal::Leader, command)).events)),
        );
    }
    (lost, alerts, placed)
}

#[test]
fn a_few_silent_nodes_are_lost_after_the_grace_that_a_new_leader_gives_them() {
    assert_eq!(
        run(|node, second| node > 1 || (node == 1 && second <= 10)),
        (vec![("n0".into(), 120), ("n1".into(), 130)], 0, Some(61))
    );
}

#[test]
fn when_many_fall_silent_together_nothing_is_lost_or_placed_and_stragglers_get_a_fresh_grace() {
    let returns_at = [600, 450, 400];
    let is_heard = |node: u32, second| second <= 10 || returns_at.get(node as usize).is_none_or(|at| second >= *at);
    assert_eq!(run(is_heard), (vec![("n0".into(), 520)], 1, Some(400)));
}
