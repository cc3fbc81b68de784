//! A state as a stream of records, each after its length.

use std::io::{self, Read, Write};

use minicbor::{Decode, Encode};

use crate::state::{Header, Request};
use crate::{AttemptId, Config, ContentId, Environment, Job, Name, Node, Shared, State, Usage, codec};

#[derive(Encode, Decode)]
enum Record {
    #[n(0)]
    Header(#[n(0)] Header),
    #[n(1)]
    Config(#[n(0)] Shared<Config>),
    #[n(2)]
    Node(#[n(0)] Shared<Node>),
    #[n(3)]
    Job(#[n(0)] Shared<Job>),
    #[n(4)]
    Environment(#[n(0)] ContentId, #[n(1)] Shared<Environment>),
    #[n(5)]
    Request(#[n(0)] ContentId, #[n(1)] Shared<Request>),
    #[n(6)]
    Usage(#[n(0)] (Name, Name), #[n(1)] Shared<Usage>),
    #[n(7)]
    End {
        #[n(0)]
        digest: u64,
    },
}

fn corrupt(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

impl State {
    /// Fails, having written nothing, if the running digest disagrees with a recount.
    pub fn write_to(&self, mut out: impl Write) -> io::Result<()> {
        let (digest, recount) = (self.digest(), self.recount());
        if digest != recount {
            return Err(corrupt(format!("the state's digest is {digest}, but its records add up to {recount}")));
        }
        let records = [Record::Header(self.header.clone()), Record::Config(self.config.clone())]
            .into_iter()
            .chain(self.nodes().cloned().map(Record::Node))
            .chain(self.jobs(..).cloned().map(Record::Job))
            .chain(self.environments.iter().map(|(id, value)| Record::Environment(*id, value.clone())))
            .chain(self.requests.iter().map(|(id, value)| Record::Request(*id, value.clone())))
            .chain(self.usage.iter().map(|(key, value)| Record::Usage(key.clone(), value.clone())))
            .chain([Record::End { digest: digest.0 }]);
        let mut bytes = Vec::new();
        for record in records {
            bytes.clear();
            codec::encode_into(&record, &mut bytes);
            out.write_all(&(bytes.len() as u32).to_le_bytes())?;
            out.write_all(&bytes)?;
        }
        Ok(())
    }

    pub fn read_from(mut input: impl Read) -> io::Result<Self> {
        let (mut state, mut bytes) = (Self::default(), Vec::new());
        loop {
            let mut length = [0; 4];
            input.read_exact(&mut length)?;
            bytes.clear();
            input.by_ref().take(u32::from_le_bytes(length).into()).read_to_end(&mut bytes)?;
            match codec::decode(&bytes).map_err(corrupt)? {
                Record::Header(header) => state.header = header,
                Record::Config(config) => state.set_config(Config::clone(&config)),
                Record::Node(node) => state.restore_node(Node::clone(&node)),
                Record::Job(job) => state.restore_job(Job::clone(&job)),
                Record::Environment(id, environment) => state.environments.insert(id, Environment::clone(&environment)),
                Record::Request(id, request) => {
                    state.derived.request_order.insert(request.sequence, id);
                    state.requests.insert(id, Request::clone(&request));
                }
                Record::Usage(key, usage) => state.usage.insert(key, Usage::clone(&usage)),
                Record::End { digest } if digest == state.digest().0 => return Ok(state),
                Record::End { .. } => return Err(corrupt("the records do not add up to the digest stored with them")),
            }
        }
    }

    /// Whether the indexes that `apply` has kept up are the ones that the records give.
    pub fn indexes_agree_with(&self, restored: &Self) -> bool {
        self.derived == restored.derived
    }

    fn restore_node(&mut self, node: Node) {
        self.derived.node_ids.insert(node.spec.name.clone(), node.id);
        let load = self.derived.load_mut(node.id);
        node.strays.iter().for_each(|stray| load.add(&stray.size, stray.gpus));
        self.nodes.insert(node.id, node);
    }

    fn restore_job(&mut self, mut job: Job) {
        if let Some(array) = job.member.and_then(|member| self.job(member.array)) {
            job.spec = array.spec.clone();
        }
        self.derived.add_job(&mut job);
        for (role, slot) in job.rooms() {
            self.derived.load_mut(slot.node).add(role, slot.gpus);
        }
        if let Some(attempt) = job.live_attempt() {
            let id = AttemptId { job: job.id, number: attempt.number };
            let residents = attempt.workers.iter().enumerate().filter(|(_, worker)| worker.exit.is_none());
            self.derived.residents.extend(residents.map(|(rank, worker)| (worker.slot.node, id.worker(rank))));
        }
        self.jobs.insert(job.id, job);
    }
}
