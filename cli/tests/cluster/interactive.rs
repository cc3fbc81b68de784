//! `muster run`, `attach`, `exec` and `port-forward`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};

use muster_jepsen::{Cluster, Signal, eventually, exited_with, json_of, signal, succeeded, until};

use crate::terminal::{Running, Terminal, set_size};
use crate::{MUSTER, UNTIL_GO, one_replica};

fn with_input(command: &mut Command, input: Vec<u8>) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(&input));
    child.wait_with_output().unwrap()
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| number.to_string() + "\n").collect()
}

#[test]
fn a_shell_and_a_pipe_lose_and_repeat_nothing_when_the_leader_dies() {
    let cluster = Cluster::start(MUSTER, "--nodes 1 --gpus 2");
    let blocker = cluster.submit("--gpus 2", UNTIL_GO);
    cluster.await_state(blocker, "running");
    let mut shell = Terminal::open(cluster.muster("run --gpus 1 -- bash --norc"));
    shell.await_text("Submitted job 2.");
    until("it says why it waits", || shell.text().lines().count() > 1);
    assert_eq!(cluster.job(2)["state"], "queued");
    cluster.write("go", "");
    shell.press("kept=$((6 * 7)); echo size $(stty size)\r");
    shell.await_text("size 30 100");

    let copy = File::create(cluster.path("copy")).unwrap();
    let mut cat = Running::start(cluster.muster("run -- cat").stdin(Stdio::piped()).stdout(copy).stderr(Stdio::null()));
    let mut pipe = cat.0.stdin.take().unwrap();
    pipe.write_all(numbers(0..100_000).as_bytes()).unwrap();
    shell.press("for n in $(seq 60); do echo line-$n; sleep 0.02; done\r");
    shell.await_text("line-1\r");
    cluster.signal(&cluster.leader(), Signal::KILL);
    shell.press("echo $kept >>typed; echo done-$kept\r");
    pipe.write_all(numbers(100_000..200_000).as_bytes()).unwrap();
    drop(pipe);
    assert_eq!(cat.status(), Some(0));
    assert!(cluster.read("copy") == numbers(0..200_000), "the copy differs");
    shell.await_text("done-42");
    let text = shell.text();
    (1..=60).for_each(|n| assert_eq!(text.matches(&format!("line-{n}\r")).count(), 1, "{text}"));
    assert_eq!(cluster.read("typed"), "42\n");

    // Only a process that the terminal controls is told by the kernel.
    shell.press("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done; echo resized-$kept\r");
    set_size(&shell.keyboard, 40, 120);
    signal(shell.muster.0.id() as i32, Signal::WINCH);
    shell.await_text("resized-42");

    shell.press("sh -c 'echo asleep-$0; exec sleep 999' $kept\r");
    shell.await_text("asleep-42");
    shell.press("\x03");
    shell.await_text("^C");
    shell.press("echo status-$?\r");
    shell.await_text("status-130");

    shell.press("~.");
    assert_eq!((shell.muster.status(), shell.is_raw()), (Some(0), false));
    let mut shell = Terminal::open(cluster.muster("attach 2"));
    shell.await_text("status-130");
    shell.press("exit $kept\r");
    assert_eq!((shell.muster.status(), shell.is_raw()), (Some(42), false));
}

#[test]
fn a_command_runs_as_its_worker_does_and_gives_its_own_status() {
    let cluster = one_replica("--nodes 1 --gpus 2");
    let identity = "echo $OWN $MUSTER_WORKER $CUDA_VISIBLE_DEVICES $PWD $(id -u) $(cat /proc/self/cgroup)";
    let job = cluster.submit("--workers 2 --env OWN=mine", &format!("{identity} >is-$MUSTER_WORKER; {UNTIL_GO}"));
    for worker in 0..2 {
        let own = cluster.await_file(&format!("is-{worker}"));
        assert_eq!(succeeded(cluster.muster(&format!("exec {job} --worker {worker} -- sh -c")).arg(identity)), own);
    }
    let (input, mut exec) = (numbers(0..100_000).into_bytes(), cluster.muster(&format!("exec {job} -- sh -c")));
    let Output { status, stdout, stderr } = with_input(exec.arg("cat; echo amiss >&2; exit 7"), input.clone());
    assert_eq!((status.code(), stdout == input, stderr), (Some(7), true, b"amiss\n".to_vec()));
    assert!(exited_with(127, &mut cluster.muster(&format!("exec {job} -- no-such-program"))).contains("cannot run"));
    assert!(exited_with(2, &mut cluster.muster(&format!("exec {job} --worker 2 -- true"))).contains("2 workers"));
    assert!(exited_with(1, &mut cluster.muster(&format!("attach {job}"))).contains("muster run"));
    assert_eq!(cluster.json(&format!("exec {job} -- echo hello"))["stdout"], "hello\n");

    let mut terminal = Terminal::open(cluster.muster(&format!("exec -it {job} -- stty size")));
    terminal.await_text("30 100");
    assert_eq!(terminal.muster.status(), Some(0));
    let mut exec = cluster.muster(&format!("exec -t {job} -- sh -c"));
    let mut piped = Running::start(exec.arg("cat >typed").stdin(Stdio::piped()).stdout(Stdio::null()));
    piped.0.stdin.take().unwrap().write_all(b"one\ntwo").unwrap();
    assert_eq!(piped.status(), Some(0));
    assert_eq!(cluster.read("typed"), "one\ntwo");

    cluster.write("go", "");
    cluster.await_state(job, "succeeded");
    assert!(exited_with(1, &mut cluster.muster(&format!("exec {job} -- true"))).contains("is not running"));
    let Output { status, stdout, .. } = with_input(cluster.muster("run -- sh -c").arg("echo soon; exit 3"), Vec::new());
    assert_eq!((status.code(), stdout), (Some(3), b"soon\n".to_vec()));
}

#[test]
fn only_a_jobs_owner_and_admins_get_in_and_each_is_on_record() {
    let cluster = one_replica("--nodes 1");
    cluster.configure("teams: [{name: vision, quota: 4}, {name: speech, quota: 4}]");
    for (user, team) in [("ann", "vision"), ("mate", "vision"), ("bo", "speech")] {
        cluster.run(&format!("token create {user} --team {team} -o {user}.yaml"));
    }
    cluster.write("page.txt", "a notebook\n");
    let mut run = cluster.muster("--config ann.yaml run -- python3 -u -m http.server 0 --bind 127.0.0.1");
    let mut run = Running::start(run.stdin(Stdio::null()).stdout(File::create(cluster.path("served")).unwrap()));
    let port: u16 = eventually("it serves", || {
        let served = cluster.read("served");
        served.split_once(" port ")?.1.split_once(' ')?.0.parse().ok()
    });

    let mut forward = cluster.muster(&format!("--config ann.yaml port-forward 1 0:{port}"));
    let (mut forward, mut told) = (Running::start(forward.stdout(Stdio::piped())), String::new());
    BufReader::new(forward.0.stdout.take().unwrap()).read_line(&mut told).unwrap();
    let address = told.split(' ').nth(1).unwrap();
    assert!(address.starts_with("127.0.0.1:"), "{told}");
    for _ in 0..2 {
        let (mut connection, mut page) = (TcpStream::connect(address).unwrap(), String::new());
        connection.write_all(b"GET /page.txt HTTP/1.0\r\n\r\n").unwrap();
        connection.read_to_string(&mut page).unwrap();
        assert!(page.starts_with("HTTP/1.0 200") && page.ends_with("a notebook\n"), "{page}");
    }

    for (user, why) in [("bo", "is not in"), ("mate", "only they and admins")] {
        for command in ["attach 1", "exec 1 -- touch entered", &format!("port-forward 1 0:{port}")] {
            let complaint = exited_with(1, &mut cluster.muster(&format!("--config {user}.yaml {command}")));
            assert!(complaint.contains(why), "{user} {command}: {complaint}");
        }
    }
    assert!(!cluster.path("entered").exists());
    cluster.run("exec 1 -- echo hunter2");

    let recorded = |config: &str| {
        let events = json_of(&mut cluster.muster(&format!("--json --config {config} events --limit 1000")));
        assert!(!events.to_string().contains("hunter2"));
        let entry = |event: &serde_json::Value| {
            let kind = event["kind"].as_str()?.strip_prefix("access_")?;
            Some((kind.to_owned(), event["principal"] == "ann"))
        };
        events.as_array().unwrap().iter().filter_map(entry).collect::<Vec<_>>()
    };
    let expected = [("attach", true), ("port", true), ("exec", false)].map(|(kind, by_ann)| (kind.to_owned(), by_ann));
    assert_eq!(recorded("dev/client.yaml"), expected);
    assert!(recorded("bo.yaml").is_empty());

    signal(run.0.id() as i32, Signal::INT);
    assert_eq!(run.status(), Some(130));
    cluster.await_state(1, "cancelled");
    assert_eq!(forward.status(), Some(0));
}

#[test]
fn a_command_says_whom_it_waits_for_while_the_agent_does_not_dial_back() {
    let cluster = one_replica("--nodes 1");
    let job = cluster.submit("", UNTIL_GO);
    cluster.await_state(job, "running");
    let words = format!("exec {job} -- true");
    cluster.run(&words);

    cluster.signal("agent-node-0", Signal::STOP);
    let mut exec = Running::start(cluster.muster(&words).stdin(Stdio::null()).stderr(Stdio::piped()));
    let mut told = String::new();
    BufReader::new(exec.0.stderr.as_mut().unwrap()).read_line(&mut told).unwrap();
    cluster.signal("agent-node-0", Signal::CONT);
    assert_eq!(told, "muster: waiting for the agent of node node-0 to connect\n");
    assert_eq!(exec.status(), Some(0));
}
