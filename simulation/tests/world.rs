//! What the simulated world charges for, and the tools that are built on it.

use muster_ledger::{Span, Time};
use muster_manifest::Scenario;
use muster_simulation::sizing::{Delivery, Question};
use muster_simulation::*;

fn workload(text: &str) -> Workload {
    Scenario::parse(text.as_bytes()).unwrap().into()
}

fn run(workload: &Workload, world: &World) -> History {
    Simulation { workload, world, policy: PolicyName::Muster }.run().unwrap()
}

fn minutes_to_finish(text: &str, world: World) -> u64 {
    run(&workload(text), &world).jobs[0].finished.unwrap().0 / 60_000
}

#[test]
fn stopping_restarting_saving_and_spreading_each_take_their_time() {
    let preempted = "nodes: [{name: n, gpus: 1}]\njobs: [{name: a, preempt: checkpoint, duration: 100m}, {name: b, \
                     priority: 1, submit: 50m, duration: 10m}]";
    let world = World { stop_time: Span::minutes(2), restart_cost: Span::minutes(5), ..World::default() };
    assert_eq!(minutes_to_finish(preempted, world.clone()), 100 + 2 + 10 + 5);
    assert_eq!(minutes_to_finish(&preempted.replace("checkpoint", "restart"), world), 50 + 2 + 10 + 5 + 100);

    // It saves at 30 minutes of work, loses the 19 after that, and saves twice more in its last 70.
    let hit = "nodes: [{name: n, count: 2, gpus: 1}]\njobs: [{name: a, preempt: checkpoint, duration: 100m}]\nevents: \
               [{at: 50m, node_down: n-0}]";
    let world =
        World { checkpoint_every: Some(Span::minutes(30)), checkpoint_cost: Span::minutes(1), ..World::default() };
    assert_eq!(minutes_to_finish(hit, world), 50 + 70 + 2);

    let spread = "nodes: [{name: a, gpus: 1, topology: [r1]}, {name: b, gpus: 1, topology: [r2]}]\njobs: [{name: a, \
                  workers: 2, duration: 100m}]";
    let world = World { spread_slowdown: 10, ..World::default() };
    assert_eq!([spread, &spread.replace("r2", "r1")].map(|text| minutes_to_finish(text, world.clone())), [110, 100]);
}

#[test]
fn sizing_finds_the_fewest_nodes_and_counts_deliveries() {
    let base = workload(
        "nodes: [{name: n, count: 2, gpus: 8}]\njobs: [{name: a, gpus: 8, array: 1-5, duration: 1h}, {name: b, gpus: \
         8, array: 1-7, submit: 9d, duration: 1h}]",
    );
    let fewest = |deliveries| {
        let question = Question { target: Span::ZERO, p99: false, pool: "default".into(), deliveries };
        question.answer(&base, |workload| Ok::<_, ()>(run(&workload, &World::default()))).unwrap()
    };
    assert_eq!(fewest(Vec::new()).nodes, Some(7));
    let delivered = fewest(vec![Delivery { after: Span::hours(8 * 24), nodes: 4, pool: None }]);
    assert_eq!((delivered.nodes, delivered.weeks.iter().map(|week| week.gpus).collect()), (Some(5), vec![40, 72]));
}

#[test]
fn overlapping_faults_keep_a_node_down_until_the_last_ends() {
    let event = |(day, kind)| format!(r#"{{"node_id": "x", "event_time": {day}, "event_type": "fault_{kind}"}}"#);
    let json = format!("[{}]", [(1, "start"), (2, "start"), (3, "end"), (4, "end")].map(event).join(","));
    let workload = workload("nodes: [{name: n, count: 400, gpus: 1}]\njobs: [{name: a, duration: 10d}]");
    let days: Vec<Span> = replayed_faults(&workload, json.as_bytes(), 1)
        .unwrap()
        .iter()
        .map(|incident| incident.at - Time::ZERO)
        .collect();
    assert_eq!(days, [Span::hours(24), Span::hours(96)]);
}

#[test]
fn names_stay_text_in_the_report_and_the_schedule() {
    let mut workload = workload("nodes: [{name: n, gpus: 1}]\njobs: [{name: '=1+1', duration: 1h}]");
    workload.jobs[0].team = "<script>".into();
    let (history, mut schedule) = (run(&workload, &World::default()), Vec::new());
    let report = html_report("<script>", &[], &[Compared::of("muster".into(), &history)]);
    assert!(report.contains("<td>&lt;script&gt;</td>") && !report.contains("<script"));
    history.write_schedule(&mut schedule).unwrap();
    assert!(String::from_utf8(schedule).unwrap().ends_with("'=1+1,1,n,1,0,3600,finished\n"));
}

#[test]
fn a_job_that_takes_no_time_gives_its_room_back_under_every_policy() {
    let workload =
        workload("nodes: [{name: n, gpus: 1}]\njobs: [{name: a, duration: 0s}, {name: b, submit: 1m, duration: 1m}]");
    for policy in PolicyName::ALL {
        let history = Simulation { workload: &workload, world: &World::default(), policy }.run().unwrap();
        assert_eq!(history.jobs[1].finished, Some(Time(120_000)), "{policy}");
    }
}
