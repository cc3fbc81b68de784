//! One term as leader: its clock, and the thread that runs control.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use muster_consensus::{Committed, Replica, View, wall_clock};
use muster_control::{Effect, Input, Leader, LogClock};
use muster_ledger::{
    ClusterId, Command, Decision, Entry, Event, Name, Outcome, Principal, RULES_VERSION, Span, State, Time,
};
use muster_proto::convert;
use muster_scheduler::Scheduler;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::executors::Sessions;

/// How long a call waits for a replica that has just won an election to be ready.
const READY_WAIT: Duration = Duration::from_secs(2);
const CLOCK_WAIT: Duration = Duration::from_millis(500);

type Query = Box<dyn FnOnce(&mut Leader, &State, Time) + Send>;

enum Message {
    Applied(Arc<View>, Vec<Event>),
    Input(Input),
    Query(Query),
    Stop,
}

/// The present term, if this replica leads.
#[derive(Clone)]
pub struct Leading(watch::Receiver<Option<Arc<Term>>>);

pub struct Term {
    pub replica: Replica,
    pub sessions: Sessions,
    pub over: CancellationToken,
    began: Instant,
    clock: Mutex<LogClock>,
    control: mpsc::Sender<Message>,
}

pub fn unavailable(why: impl ToString) -> Status {
    Status::unavailable(why.to_string())
}

impl Leading {
    pub fn start(replica: Replica) -> Self {
        let (current, receiver) = watch::channel(None::<Arc<Term>>);
        tokio::spawn(async move {
            let mut leadership = replica.leadership();
            loop {
                let leads = leadership.borrow_and_update().leader == Some(replica.id());
                let lead = async {
                    while leads && current.borrow().is_none() {
                        current.send_replace(Term::begin(&replica).await.ok());
                        tokio::time::sleep(Duration::from_millis(20)).await;
                    }
                    std::future::pending().await
                };
                let changed = tokio::select! { changed = leadership.changed() => changed, never = lead => never };
                if let Some(term) = current.send_replace(None) {
                    tracing::info!("no longer leading");
                    term.over.cancel();
                    _ = term.control.send(Message::Stop);
                }
                if changed.is_err() {
                    return;
                }
            }
        });
        Self(receiver)
    }

    pub async fn term(&self) -> Result<Arc<Term>, Status> {
        let mut terms = self.0.clone();
        let ready = async { terms.wait_for(Option::is_some).await.ok()?.clone() };
        tokio::time::timeout(READY_WAIT, ready)
            .await
            .ok()
            .flatten()
            .ok_or_else(|| unavailable("the leader is not ready"))
    }

    pub fn term_now(&self) -> Option<Arc<Term>> {
        self.0.borrow().clone()
    }
}

/// The wall clocks of the first quorum to answer.
async fn quorum_clocks(replica: &Replica) -> Vec<Time> {
    let asked: FuturesUnordered<_> = replica.addresses().keys().map(|id| replica.status_of(*id, CLOCK_WAIT)).collect();
    asked.filter_map(async |status| Some(status?.wall_clock)).take(replica.addresses().len() / 2 + 1).collect().await
}

impl Term {
    /// Control starts only once the leader's own first entry is applied, and with it all that earlier leaders wrote.
    async fn begin(replica: &Replica) -> Result<Arc<Self>, Status> {
        let last = replica.read().await.map_err(unavailable)?.state.time();
        let (clocks, voters) = (quorum_clocks(replica).await, replica.addresses().len());
        if clocks.len() <= voters / 2 {
            return Err(unavailable("too few replicas told the time"));
        }
        let (control, inbox) = mpsc::channel();
        let term = Arc::new(Self {
            replica: replica.clone(),
            sessions: Sessions::default(),
            over: CancellationToken::new(),
            began: Instant::now(),
            clock: Mutex::new(LogClock::start(last, clocks, voters)),
            control: control.clone(),
        });
        let begin =
            Command::Begin { cluster: ClusterId(fastrand::u64(..)), rules: RULES_VERSION, replica: replica.id() };
        term.write(Principal::Leader, None, begin).await?;
        let view =
            replica.observe(move |view, events| control.send(Message::Applied(view.clone(), events.to_vec())).is_ok());
        let (controlled, runtime) = (term.clone(), tokio::runtime::Handle::current());
        std::thread::Builder::new().name("control".to_owned()).spawn(move || {
            let _runtime = runtime.enter();
            controlled.run_control(view, &inbox);
        })?;
        tracing::info!("leading");
        Ok(term)
    }

    pub fn now(&self) -> Time {
        let mut clock = self.clock.lock().expect("reading the clock does not panic");
        clock.read(Span(self.began.elapsed().as_millis() as u64), wall_clock())
    }

    pub async fn propose(
        &self,
        principal: Principal,
        request_id: Option<Name>,
        command: Command,
    ) -> Result<Committed, Status> {
        self.replica.propose(Entry { time: self.now(), principal, request_id, command }).await.map_err(unavailable)
    }

    /// As [`Self::propose`], with a rejection as an error.
    pub async fn write(
        &self,
        principal: Principal,
        request_id: Option<Name>,
        command: Command,
    ) -> Result<Outcome, Status> {
        self.propose(principal, request_id, command).await?.result.map_err(convert::rejected)
    }

    pub fn tell(&self, input: Input) {
        _ = self.control.send(Message::Input(input));
    }

    /// Runs `query` on control's thread, between two steps.
    pub async fn ask<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Leader, &State, Time) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (answer, answered) = oneshot::channel();
        _ = self
            .control
            .send(Message::Query(Box::new(|leader, state, now| _ = answer.send(query(leader, state, now)))));
        answered.await.map_err(|_| unavailable("the leader has changed"))
    }

    fn run_control(self: &Arc<Self>, mut view: Arc<View>, inbox: &mpsc::Receiver<Message>) {
        let mut leader = Leader::new(&view.state, Scheduler::new(&view.state), self.now());
        loop {
            let wait = leader.next_wake().map_or(Span::hours(1), |at| at - self.now());
            let first = match inbox.recv_timeout(Duration::from_millis(wait.0)) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let (mut inputs, mut queries) = (Vec::new(), Vec::new());
            for message in first.into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Applied(newer, events) => {
                        view = newer;
                        match inputs.last_mut() {
                            Some(Input::Applied(earlier)) => earlier.extend(events),
                            _ => inputs.push(Input::Applied(events)),
                        }
                    }
                    Message::Input(input) => inputs.push(input),
                    Message::Query(query) => queries.push(query),
                    Message::Stop => return self.replica.set_alerts(Vec::new()),
                }
            }
            let now = self.now();
            leader.step(&view.state, inputs, now).into_iter().for_each(|effect| self.perform(effect, now));
            self.replica.set_alerts(leader.alerts());
            queries.into_iter().for_each(|query| query(&mut leader, &view.state, now));
        }
    }

    fn perform(self: &Arc<Self>, effect: Effect, now: Time) {
        let (term, entry) = (self.clone(), |command| Entry::new(now, Principal::Leader, command));
        match effect {
            Effect::Refresh(node) => self.sessions.refresh(node),
            Effect::Alert(alert) => tracing::warn!("{alert}"),
            Effect::Propose(command) => {
                let entry = entry(command);
                tokio::spawn(async move { term.replica.propose(entry).await.is_ok() });
            }
            Effect::Plan(decisions) => {
                let entry = entry(Command::Plan(decisions.clone()));
                tokio::spawn(async move {
                    let unapplied =
                        match term.replica.propose(entry).await.ok().and_then(|committed| committed.result.ok()) {
                            Some(outcome) => rejected_of(&decisions, outcome),
                            None => {
                                // Without a quorum this fails at once, and planning again at once would only spin.
                                tokio::time::sleep(Duration::from_millis(100)).await;
                                decisions
                            }
                        };
                    term.tell(Input::PlanSettled(unapplied));
                });
            }
        }
    }
}

fn rejected_of(decisions: &[Decision], outcome: Outcome) -> Vec<Decision> {
    let rejected = outcome.rejected.into_iter().inspect(|(_, why)| tracing::info!("a decision was overtaken: {why}"));
    rejected.map(|(position, _)| decisions[position].clone()).collect()
}
