//! Finds free room through the fleet's indexes. It finds room whenever there is any; on a large fleet it looks only
//! so far for the best.

use std::cell::Cell;
use std::cmp::Reverse;

use muster_ledger::{MilliCpus, NodeId, Role, Slot};

use super::fleet::Class;
use super::{ClassFit, Fleet, Host, Mix, Offer, Overlay, Request, Room, pack};

/// With at most this many nodes to choose from, a gang weighs them all.
const FEW_NODES: usize = 96;
/// How many domains at one depth a gang looks into before it goes up a level.
const DOMAINS_TRIED: usize = 6;

/// How hard to look, and a tally of the nodes looked at.
pub struct Effort<'a> {
    pub mix: &'a Mix,
    /// How many nodes that fit to compare, for each class and number of free GPUs.
    pub breadth: usize,
    pub steps: &'a Cell<u64>,
}

impl Effort<'_> {
    fn spend(&self, steps: usize) {
        self.steps.set(self.steps.get() + steps as u64);
    }
}

impl Class {
    /// Nodes with exactly `free` whole GPUs and at least `cpus`.
    fn nodes_with(&self, free: usize, cpus: MilliCpus) -> impl Iterator<Item = NodeId> {
        self.by_free[free].range((cpus, NodeId(0))..).map(|(_, node)| *node)
    }

    /// Nodes where a fraction could join others, the fullest GPU first. A node may come more than once.
    fn nodes_with_part(&self, request: &Request, role: &Role) -> impl Iterator<Item = NodeId> {
        let (share, team) = (role.gpus.per_device(), request.team);
        let range = (team, share, NodeId(0), 0)..(team, 1000, NodeId(0), 0);
        role.gpus.is_fraction().then(|| self.parts.range(range)).into_iter().flatten().map(|(_, _, node, _)| *node)
    }

    /// An upper bound on how many workers fit, from the counts alone.
    fn capacity_bound(&self, request: &Request, role: &Role) -> usize {
        let devices = role.gpus.devices();
        if role.gpus.is_fraction() {
            let parts = self.nodes_with_part(request, role).take(role.workers as usize).count();
            return (self.free_gpus() + parts) * (1000 / role.gpus.0 as usize);
        }
        let levels = self.by_free.iter().enumerate().skip(devices);
        levels.map(|(free, nodes)| nodes.len() * free.checked_div(devices).unwrap_or(role.workers as usize)).sum()
    }
}

impl Fleet {
    pub fn find_room(&self, request: &Request, overlay: &Overlay, effort: &Effort) -> Option<Vec<Slot>> {
        effort.spend(1 + request.fits.len() / 4);
        let bound =
            |role| request.fits.iter().map(|fit| self.classes[fit.class].capacity_bound(request, role)).sum::<usize>();
        if request.demand.roles.iter().any(|role| bound(role) < role.workers as usize) {
            return None;
        }
        let mut tiers = request.fits.chunk_by(|a, b| a.tier == b.tier);
        if request.demand.worker_count() == 1 {
            return tiers.find_map(|tier| self.best_slot(request, tier, overlay, effort)).map(|slot| vec![slot]);
        }
        let offer = |node: NodeId, fit: &ClassFit| {
            effort.spend(1);
            let host = self.host(node);
            Offer { host, fit: *fit, room: host.room_under(overlay) }
        };
        let least = request.demand.roles.iter().map(|role| role.gpus.devices()).min().unwrap_or(0);
        let with_room =
            |fit: &ClassFit| self.classes[fit.class].by_free.iter().skip(least).map(|nodes| nodes.len()).sum::<usize>();
        if request.fits.iter().map(with_room).sum::<usize>() > FEW_NODES {
            let shortlisted = |tier: &[ClassFit]| {
                pack(request, tier.iter().flat_map(|fit| self.shortlist(request, fit, &offer)).collect())
            };
            if let Some(slots) = tiers.find_map(shortlisted) {
                return Some(slots);
            }
        }
        let mut offers = Vec::new();
        for fit in request.fits.iter() {
            let class = &self.classes[fit.class];
            let sharing = request.demand.roles.iter().flat_map(|role| class.nodes_with_part(request, role));
            let mut nodes: Vec<NodeId> =
                class.by_free.iter().skip(least).flatten().map(|(_, node)| *node).chain(sharing).collect();
            nodes.sort_unstable();
            nodes.dedup();
            offers.extend(nodes.into_iter().map(|node| offer(node, fit)));
        }
        pack(request, offers)
    }

    /// The nodes of the tightest domain in one class that seems to hold the gang.
    fn shortlist<'a>(
        &'a self,
        request: &Request,
        fit: &ClassFit,
        offer: &impl Fn(NodeId, &ClassFit) -> Offer<'a>,
    ) -> Vec<Offer<'a>> {
        let (class, roles) = (&self.classes[fit.class], &request.demand.roles);
        let needed =
            roles.iter().map(|role| role.gpus.0 * u64::from(role.workers)).sum::<u64>().div_ceil(1000) as usize;
        let holds_gang = |offers: &Vec<Offer>| super::fits_together(request, offers);
        let cpus = roles.iter().map(|role| role.cpus * role.workers.into()).sum();
        let single_nodes = (needed..class.by_free.len()).flat_map(|free| class.nodes_with(free, cpus));
        if let Some(offers) = single_nodes.take(DOMAINS_TRIED).map(|node| vec![offer(node, fit)]).find(holds_gang) {
            return offers;
        }
        let deepest = class.domains_by_free.first().map_or(0, |(Reverse(depth), ..)| *depth);
        let devices = roles.iter().map(|role| role.gpus.0 as usize / 1000).min().unwrap_or(0);
        for depth in (request.depth.max(1)..=deepest).rev() {
            let mut domains =
                class.domains_by_free.range((Reverse(depth), needed, 0)..=(Reverse(depth), usize::MAX, u64::MAX));
            let roomiest = domains.next_back();
            let offers_in = |(_, _, id): &(_, _, u64)| {
                let nodes = class.domains[id].nodes.iter().filter(|node| self.host(**node).room.whole.len() >= devices);
                nodes.map(|node| offer(*node, fit)).collect()
            };
            if let Some(offers) = domains.take(DOMAINS_TRIED).chain(roomiest).map(offers_in).find(holds_gang) {
                return offers;
            }
        }
        let workers = request.demand.worker_count();
        let roomy = class.roomiest().take_while(|node| self.host(*node).room.whole.len() >= devices);
        roomy.take(2 * workers + DOMAINS_TRIED).map(|node| offer(node, fit)).collect()
    }

    /// The best room for a lone worker among classes of one tier.
    fn best_slot(&self, request: &Request, tier: &[ClassFit], overlay: &Overlay, effort: &Effort) -> Option<Slot> {
        let role = request.largest_role();
        let mut best = None;
        for fit in tier {
            let (class, ask) = (&self.classes[fit.class], request.ask(role, fit));
            let mut weigh = |node: NodeId| {
                let host = self.host(node);
                let room = host.room_under(overlay);
                effort.spend(1);
                if room.capacity(ask) == 0 {
                    return false;
                }
                // In a hurry there is mostly one choice, and best fit settles the rest.
                let stranded = |room: &Room| if effort.breadth > 1 { effort.mix.stranded(room) } else { 0 };
                let before = stranded(&room);
                for gpus in room.choices(host, ask) {
                    let mut after = room.clone();
                    after.take(ask, gpus);
                    let linked = host.link_groups.is_empty()
                        || host.link_groups.iter().any(|group| gpus.without(*group).is_empty());
                    // Where only GPUs are at stake, keeping a node whole is right even before any job has asked for
                    // one.
                    let breaks_empty_node =
                        room.whole == host.empty.whole && !after.whole.is_empty() && role.gpus.0 >= 1000;
                    let crowd = if role.gpus.is_zero() { host.tenants.len() } else { 0 };
                    let score = (
                        !linked,
                        role.cpus.is_zero() && breaks_empty_node,
                        stranded(&after) - before,
                        (after.whole.len() < room.whole.len(), after.free_milli(), crowd),
                        (class.free_around(host), node),
                    );
                    if best.as_ref().is_none_or(|(least, _)| score < *least) {
                        best = Some((score, Slot { node, gpus }));
                    }
                }
                true
            };
            let mut found =
                class.nodes_with_part(request, role).filter(|node| weigh(*node)).take(4 * effort.breadth).count();
            for free in role.gpus.devices()..class.by_free.len() {
                if found >= 8 * effort.breadth || (found > 0 && effort.breadth == 1) {
                    break;
                }
                found += class.nodes_with(free, role.cpus).filter(|node| weigh(*node)).take(effort.breadth).count();
            }
        }
        best.map(|(_, slot)| slot)
    }
}

impl Class {
    /// Free GPUs in the innermost domain around a host. Taking from the fullest leaves others whole for gangs.
    fn free_around(&self, host: &Host) -> usize {
        self.domains.get(&host.path[host.depth()]).map_or(0, |domain| domain.free)
    }
}
