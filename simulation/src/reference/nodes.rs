//! The plain best fit that published simulators use: each worker, largest first, takes the node with the fewest free
//! GPUs that holds it, and the lowest id.

use std::collections::BTreeSet;

use muster_ledger::{Demand, GpuSet, Load, Name, Node, NodeId, Role, Shared, Slot};

#[derive(Clone, Default)]
pub struct Nodes {
    /// By node id. Empty for nodes that this queue may not use.
    loads: Vec<Option<(Shared<Node>, Load)>>,
    by_free: BTreeSet<(usize, NodeId)>,
    clusters: BTreeSet<Name>,
}

fn idle_gpus(node: &Node, load: &Load) -> usize {
    node.fit_gpus().iter().filter(|gpu| load.of_gpu(*gpu) == 0).count()
}

impl Nodes {
    pub fn set(&mut self, node: &Shared<Node>, load: Load) {
        if self.loads.len() <= node.id.index() {
            self.loads.resize(node.id.index() + 1, None);
        }
        if let Some((before, load)) = self.loads[node.id.index()].take() {
            self.by_free.remove(&(idle_gpus(&before, &load), node.id));
        }
        if node.takes_work() {
            self.clusters.insert(node.spec.cluster.clone());
            self.by_free.insert((idle_gpus(node, &load), node.id));
            self.loads[node.id.index()] = Some((node.clone(), load));
        }
    }

    fn change(&mut self, id: NodeId, change: impl FnOnce(&mut Load)) {
        if let Some(Some((node, load))) = self.loads.get_mut(id.index()) {
            self.by_free.remove(&(idle_gpus(node, load), id));
            change(load);
            self.by_free.insert((idle_gpus(node, load), id));
        }
    }

    pub fn take(&mut self, demand: &Demand, slots: &[Slot]) {
        demand.workers().zip(slots).for_each(|(role, slot)| self.change(slot.node, |load| load.add(role, slot.gpus)));
    }

    pub fn release(&mut self, demand: &Demand, slots: &[Slot]) {
        demand
            .workers()
            .zip(slots)
            .for_each(|(role, slot)| self.change(slot.node, |load| load.remove(role, slot.gpus)));
    }

    /// Whether no GPU, CPU or memory of these nodes is promised twice.
    pub fn is_sound(&self, slots: &[Slot]) -> bool {
        slots.iter().filter_map(|slot| self.loads.get(slot.node.index())?.as_ref()).all(|(node, load)| {
            (0..node.spec.gpus.len()).all(|gpu| load.of_gpu(gpu) <= 1000)
                && node.spec.cpus.is_none_or(|cpus| load.cpus <= cpus)
                && node.spec.memory.is_none_or(|memory| load.memory <= memory)
        })
    }

    pub fn emptied(&self) -> Self {
        let mut empty = Self::default();
        self.loads.iter().flatten().for_each(|(node, _)| empty.set(node, Load::default()));
        empty
    }

    fn best_slot(&self, demand: &Demand, role: &Role, cluster: &Name) -> Option<Slot> {
        let least = role.gpus.0 as usize / 1000;
        self.by_free.range((least, NodeId(0))..).find_map(|(_, id)| {
            let (node, load) = self.loads[id.index()].as_ref()?;
            let has_room = |gpu: &usize| load.of_gpu(*gpu) + u32::from(role.gpus.per_device()) <= 1000;
            let usable =
                node.fit_gpus().iter().filter(has_room).filter(|gpu| demand.accepts_gpu(&node.spec.gpus[*gpu]));
            let gpus: GpuSet = usable.take(role.gpus.devices()).collect();
            let suits = demand.objection_to(&node.spec).is_none() && *cluster == node.spec.cluster;
            (suits && gpus.len() == role.gpus.devices() && load.has_room(&node.spec, role, gpus))
                .then_some(Slot { node: *id, gpus })
        })
    }

    /// Takes the room if the whole gang fits.
    pub fn place(&mut self, demand: &Demand) -> Option<Vec<Slot>> {
        let clusters: Vec<Name> = self.clusters.iter().cloned().collect();
        clusters.iter().find_map(|cluster| self.place_in(cluster, demand))
    }

    fn place_in(&mut self, cluster: &Name, demand: &Demand) -> Option<Vec<Slot>> {
        let mut workers: Vec<(usize, &Role)> = demand.workers().enumerate().collect();
        workers.sort_by_key(|(_, role)| std::cmp::Reverse(role.gpus));
        let mut placed = Vec::new();
        for &(rank, role) in &workers {
            let Some(slot) = self.best_slot(demand, role, cluster) else { break };
            self.change(slot.node, |load| load.add(role, slot.gpus));
            placed.push((rank, role, slot));
        }
        if placed.len() < workers.len() {
            placed.into_iter().for_each(|(_, role, slot)| self.change(slot.node, |load| load.remove(role, slot.gpus)));
            return None;
        }
        placed.sort_by_key(|(rank, ..)| *rank);
        Some(placed.into_iter().map(|(.., slot)| slot).collect())
    }
}
