//! Whether a gang fits, found by trying everything.

use std::collections::BTreeMap;

use muster_ledger::*;

#[derive(Clone)]
struct Room {
    node: NodeSpec,
    /// Thousandths left of each GPU, and the team that has the rest.
    gpus: Vec<(u64, Option<Name>)>,
    cpus: u64,
}

pub struct Rooms(Vec<Room>);

/// What the nodes of one gang must have in common.
pub fn domain(node: &NodeSpec, demand: &Demand) -> (Name, Vec<Name>) {
    let path = match demand.within.as_deref() {
        None => Vec::new(),
        Some("rack") => node.topology.clone(),
        Some(_) => vec![node.name.clone()],
    };
    (node.cluster.clone(), path)
}

pub fn suits(node: &NodeSpec, spec: &JobSpec, config: &Config) -> bool {
    spec.demand.objection_to(node).is_none() && config.allows_pool(&spec.team, &node.pool)
}

impl Room {
    /// Every distinct way to add a worker.
    fn with(&self, spec: &JobSpec, role: &Role) -> Vec<Self> {
        let share = role.gpus.0.min(1000);
        let usable = |gpu: &usize| {
            let (left, team) = &self.gpus[*gpu];
            *left >= share
                && team.as_ref().is_none_or(|team| *team == spec.team)
                && spec.demand.accepts_gpu(&self.node.gpus[*gpu])
        };
        let mut usable: Vec<usize> = (0..self.gpus.len()).filter(usable).collect();
        if role.gpus.is_fraction() {
            usable.dedup_by_key(|gpu| self.gpus[*gpu].0);
        }
        let choices: Vec<&[usize]> = if role.gpus.is_fraction() {
            usable.chunks(1).collect()
        } else {
            usable.get(..role.gpus.devices()).into_iter().collect()
        };
        let take = |gpus: &[usize]| {
            let mut room = Self { cpus: self.cpus.checked_sub(role.cpus.0)?, ..self.clone() };
            gpus.iter().for_each(|gpu| room.gpus[*gpu] = (room.gpus[*gpu].0 - share, Some(spec.team.clone())));
            Some(room)
        };
        choices.into_iter().filter_map(take).collect()
    }
}

fn place(rooms: &mut [Room], spec: &JobSpec, workers: &[&Role]) -> bool {
    let Some((role, rest)) = workers.split_first() else { return true };
    (0..rooms.len()).any(|at| {
        let before = rooms[at].clone();
        let placed = before.with(spec, role).into_iter().any(|after| {
            rooms[at] = after;
            place(rooms, spec, rest)
        });
        rooms[at] = before;
        placed
    })
}

impl Rooms {
    pub fn of_empty(nodes: &[NodeSpec]) -> Self {
        let room = |node: &NodeSpec| Room {
            gpus: vec![(1000, None); node.gpus.len()],
            cpus: node.cpus.map_or(u64::MAX, |cpus| cpus.0),
            node: node.clone(),
        };
        Self(nodes.iter().map(room).collect())
    }

    /// What is neither used nor held, if the workers of `gone` had left.
    pub fn of(state: &State, gone: &[JobId]) -> Self {
        let mut rooms = Self::of_empty(&state.nodes().map(|node| node.spec.clone()).collect::<Vec<_>>());
        for job in state.jobs(..) {
            let held = job.spec.demand.workers().zip(job.hold.iter().flat_map(|hold| hold.slots.clone()));
            for (role, slot) in job.rooms().filter(|_| !gone.contains(&job.id)).chain(held) {
                let room = &mut rooms.0[slot.node.index()];
                room.cpus = room.cpus.saturating_sub(role.cpus.0);
                for gpu in slot.gpus.iter() {
                    let (left, team) = &mut room.gpus[gpu];
                    let mixed = team.replace(job.spec.team.clone()).is_some_and(|other| other != job.spec.team);
                    *left = if mixed { 0 } else { left.saturating_sub(role.gpus.0) };
                }
            }
        }
        for (room, node) in rooms.0.iter_mut().zip(state.nodes()) {
            node.installed_gpus().without(node.fit_gpus()).iter().for_each(|gpu| room.gpus[gpu].0 = 0);
        }
        Self(
            rooms
                .0
                .into_iter()
                .zip(state.nodes())
                .filter(|(_, node)| node.takes_work())
                .map(|(room, _)| room)
                .collect(),
        )
    }

    pub fn hold(self, spec: &JobSpec, config: &Config) -> bool {
        let mut domains = BTreeMap::<_, Vec<Room>>::new();
        for room in self.0.into_iter().filter(|room| suits(&room.node, spec, config)) {
            domains.entry(domain(&room.node, &spec.demand)).or_default().push(room);
        }
        let workers: Vec<&Role> = spec.demand.workers().collect();
        domains.into_values().any(|mut rooms| match spec.demand.roles.as_slice() {
            // Workers that are alike cannot get in each other's way, so they need only be counted.
            [role] => {
                let additions = rooms
                    .into_iter()
                    .flat_map(|room| std::iter::successors(Some(room), |room| room.with(spec, role).pop()).skip(1));
                additions.take(workers.len()).count() == workers.len()
            }
            _ => place(&mut rooms, spec, &workers),
        })
    }
}
