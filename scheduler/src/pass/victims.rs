//! The search for victims: a set that is legal, sufficient, has no needless member, and loses the least work.
//!
//! Among few victims the search is exact. Among many it goes node by node, cheapest first.

use muster_ledger::{Ground, JobId, MilliGpus, NodeId, Slot, Victim};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Candidate, Pass};
use crate::claim::Claim;
use crate::placement::{Fleet, Offer, Overlay, Request, Tenancy, fits_together, pack};
use crate::sharing::Rights;

const EXACT_UP_TO: usize = 10;
/// On a large fleet, the search settles for the best among this many nodes that could help, beyond those it needs.
const SPARE_NODES: usize = 16;
/// How many running jobs a search looks at. A hurried pass looks at few, except now and then.
const PROSPECTS_SEEN: usize = 4000;
const PROSPECTS_SEEN_IN_A_HURRY: usize = 300;
const DOMAINS_TRIED: usize = 8;

pub struct Eviction {
    pub slots: Vec<Slot>,
    pub victims: Vec<Victim>,
    /// In GPU-seconds.
    pub work_lost: f64,
}

impl Eviction {
    pub fn none(slots: Vec<Slot>) -> Self {
        Self { slots, victims: Vec::new(), work_lost: 0.0 }
    }
}

impl Pass<'_> {
    pub(super) fn find_victims(&mut self, candidate: &Candidate) -> Option<Eviction> {
        let (rights, fleet) = (self.rights(candidate.taker), &self.scheduler.fleet);
        let (request, limited) =
            (&candidate.request, rights.teams.limit_passed(&rights.taker, &[], fleet.capacity()).is_some());
        let (mut nodes, mut seen, mut off_limit) = (Vec::new(), FxHashSet::default(), Vec::new());
        let (workers, mut prospects) = (request.demand.worker_count(), 0);
        let is_brief = self.is_hurried() && !self.scheduler.backlog.is_thorough_pass();
        let most = 16 * workers + if is_brief { PROSPECTS_SEEN_IN_A_HURRY } else { PROSPECTS_SEEN };
        let teams_seen = rights.for_each_prospect(|claim| {
            prospects += 1;
            if rights.ground(claim).is_some() {
                off_limit.extend(limited.then_some(claim.job));
                for host in claim.worker_nodes().map(|node| fleet.host(node)) {
                    let Some(fit) = request.fit_for(host).filter(|_| seen.insert(host.id())) else { continue };
                    prospects += host.tenants.len();
                    let room = host.room_without(
                        |tenant| rights.ground(&rights.claims[tenant.job]).is_some(),
                        &Overlay::default(),
                    );
                    if request.demand.roles.iter().any(|role| room.capacity(request.ask(role, &fit)) > 0) {
                        nodes.push(host.id());
                    }
                }
            }
            let enough = nodes.len() >= (workers + SPARE_NODES) * if request.depth > 0 { 16 } else { 1 };
            !enough && prospects < most
        });
        self.spend(prospects + teams_seen / 8);
        if nodes.is_empty() && off_limit.is_empty() {
            return None;
        }
        let overlay = self.binding_overlay(candidate, false);
        self.evict(self.rights(candidate.taker), request, nodes, &off_limit, &overlay, &[])
    }

    /// The cheapest victims on `nodes` that make room, with `others` too if a limit needs them, and never `spared`.
    pub(super) fn evict(
        &self,
        rights: Rights,
        request: &Request,
        mut nodes: Vec<NodeId>,
        others: &[JobId],
        overlay: &Overlay,
        spared: &[JobId],
    ) -> Option<Eviction> {
        let fleet = &self.scheduler.fleet;
        let workers = request.demand.worker_count();
        if workers > 1 || !others.is_empty() {
            // Room that is free already counts towards the gang.
            let has_room = |(host, fit): &(&crate::placement::Host, _)| {
                request.demand.roles.iter().any(|role| host.room.capacity(request.ask(role, fit)) > 0)
            };
            let breadth = if request.depth > 0 { usize::MAX } else { workers + SPARE_NODES };
            nodes.extend(request.roomiest(fleet, breadth).filter(has_room).map(|(host, _)| host.id()));
        }
        nodes.sort_unstable_by_key(|node| (fleet.host(*node).path[request.depth], *node));
        nodes.dedup();
        let domains = nodes.chunk_by(|a, b| fleet.host(*a).path[request.depth] == fleet.host(*b).path[request.depth]);
        let searches = domains.filter_map(|domain| {
            self.spend(4 * domain.len());
            Search::new(rights, request, fleet, overlay, domain, others, spared).run()
        });
        let (_, search) = searches.take(DOMAINS_TRIED).min_by(|(a, _), (b, _)| a.total_cmp(b))?;
        search.into_eviction()
    }
}

struct Prospect<'a> {
    claim: &'a Claim,
    ground: Ground,
    cost: f64,
    /// Positions in `offers`.
    nodes: SmallVec<[usize; 2]>,
    chosen: bool,
}

/// A search within one domain. Prospects are chosen and put back, and the offers follow.
struct Search<'a> {
    rights: Rights<'a>,
    request: &'a Request,
    overlay: &'a Overlay,
    capacity: MilliGpus,
    offers: Vec<Offer<'a>>,
    /// For each offer, the prospects on it, cheapest first.
    residents: Vec<SmallVec<[usize; 8]>>,
    /// Cheapest first.
    prospects: Vec<Prospect<'a>>,
}

impl<'a> Search<'a> {
    fn new(
        rights: Rights<'a>,
        request: &'a Request,
        fleet: &'a Fleet,
        overlay: &'a Overlay,
        nodes: &[NodeId],
        others: &[JobId],
        spared: &[JobId],
    ) -> Self {
        let offer = |node: &NodeId| {
            let host = fleet.host(*node);
            Some(Offer { host, fit: request.fit_for(host)?, room: host.room_under(overlay) })
        };
        let offers: Vec<Offer> = nodes.iter().filter_map(offer).collect();
        let mut places = FxHashMap::<JobId, SmallVec<[usize; 2]>>::default();
        for (position, offer) in offers.iter().enumerate() {
            for tenant in offer.host.tenants.iter().filter(|tenant| tenant.tenancy == Tenancy::Worker) {
                let nodes = places.entry(tenant.job).or_default();
                nodes.extend((nodes.last() != Some(&position)).then_some(position));
            }
        }
        others.iter().for_each(|job| _ = places.entry(*job).or_default());
        let prospect = |(job, nodes)| {
            let claim = &rights.claims[job];
            let ground = rights.ground(claim).filter(|_| !spared.contains(&job))?;
            Some(Prospect { claim, ground, cost: rights.cost(claim, ground), nodes, chosen: false })
        };
        let mut prospects: Vec<Prospect> = places.into_iter().filter_map(prospect).collect();
        prospects.sort_unstable_by(|a, b| a.cost.total_cmp(&b.cost).then(b.claim.job.cmp(&a.claim.job)));
        let mut residents = vec![SmallVec::new(); offers.len()];
        for (position, prospect) in prospects.iter().enumerate() {
            prospect.nodes.iter().for_each(|node| residents[*node].push(position));
        }
        Self { rights, request, overlay, capacity: fleet.capacity(), offers, residents, prospects }
    }

    /// Returns the cost of the victims that it leaves chosen.
    fn run(mut self) -> Option<(f64, Self)> {
        let all: Vec<usize> = (0..self.prospects.len()).collect();
        self.choose_all(&all, true);
        let hopeful = self.is_sufficient();
        self.choose_all(&all, false);
        if !hopeful {
            return None;
        }
        if all.len() <= EXACT_UP_TO {
            let mut best = None;
            self.search_exactly(0, 0.0, &mut best);
            self.choose_all(&best?.1, true);
        } else {
            self.choose_by_node();
            self.choose_until_sufficient()?;
        }
        self.spare_the_needless();
        Some((self.chosen().map(|prospect| prospect.cost).sum(), self))
    }

    fn chosen(&self) -> impl Iterator<Item = &Prospect<'a>> {
        self.prospects.iter().filter(|prospect| prospect.chosen)
    }

    fn room_without(&self, node: usize, also: &[usize]) -> crate::placement::Room {
        let leaves = |job| {
            let mut residents = self.residents[node].iter();
            residents
                .any(|at| self.prospects[*at].claim.job == job && (self.prospects[*at].chosen || also.contains(at)))
        };
        self.offers[node].host.room_without(|tenant| leaves(tenant.job), self.overlay)
    }

    fn choose_all(&mut self, prospects: &[usize], chosen: bool) {
        prospects.iter().for_each(|at| self.prospects[*at].chosen = chosen);
        let mut nodes: SmallVec<[usize; 8]> =
            prospects.iter().flat_map(|at| &self.prospects[*at].nodes).copied().collect();
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            self.offers[node].room = self.room_without(node, &[]);
        }
    }

    fn over_limits_by(&self) -> MilliGpus {
        let victims: SmallVec<[&Claim; 16]> = self.chosen().map(|prospect| prospect.claim).collect();
        self.rights
            .teams
            .limit_passed(&self.rights.taker, &victims, self.capacity)
            .map_or(MilliGpus::ZERO, |(_, by)| by)
    }

    fn is_sufficient(&self) -> bool {
        fits_together(self.request, &self.offers) && self.over_limits_by().is_zero()
    }

    fn is_legal_with(&self, more: &[usize]) -> bool {
        let victims = self.chosen().chain(more.iter().map(|at| &self.prospects[*at]));
        self.rights
            .allow_together(&victims.map(|prospect| (prospect.claim, prospect.ground)).collect::<SmallVec<[_; 16]>>())
    }

    fn search_exactly(&mut self, from: usize, cost: f64, best: &mut Option<(f64, Vec<usize>)>) {
        if self.is_sufficient() {
            *best = Some((cost, (0..from).filter(|at| self.prospects[*at].chosen).collect()));
            return;
        }
        for next in from..self.prospects.len() {
            let cost = cost + self.prospects[next].cost;
            if best.as_ref().is_some_and(|(least, _)| cost >= *least) {
                return;
            }
            if self.is_legal_with(&[next]) {
                self.choose_all(&[next], true);
                self.search_exactly(next + 1, cost, best);
                self.choose_all(&[next], false);
            }
        }
    }

    /// The cheapest victims that make room for more of the largest workers on one node, with their cost per worker.
    fn best_on(&self, node: usize, missing: u32) -> Option<(f64, SmallVec<[usize; 8]>)> {
        let (offer, role) = (&self.offers[node], self.request.largest_role());
        let (ask, before) = (self.request.ask(role, &offer.fit), offer.capacity(self.request, role));
        let gain = |victims: &[usize]| (self.room_without(node, victims).capacity(ask) - before).min(missing);
        let open: SmallVec<[usize; 8]> =
            self.residents[node].iter().copied().filter(|at| !self.prospects[*at].chosen).collect();
        let mut cheapest: SmallVec<[usize; 8]> =
            open[..(1..=open.len()).find(|count| gain(&open[..*count]) > 0)?].into();
        for position in (0..cheapest.len() - 1).rev() {
            let spared = cheapest.remove(position);
            if gain(&cheapest) == 0 {
                cheapest.insert(position, spared);
            }
        }
        // A victim with workers on other nodes frees room there too.
        let spread = |at: &usize| self.prospects[*at].nodes.len().min(missing as usize) as f64;
        let priced = |victims: SmallVec<[usize; 8]>| {
            let gain = Some(gain(&victims)).filter(|gain| *gain > 0)?;
            Some((
                victims.iter().map(|at| self.prospects[*at].cost / spread(at)).sum::<f64>() / f64::from(gain),
                victims,
            ))
        };
        let alone = open.iter().filter(|_| cheapest.len() > 1).find_map(|at| priced([*at].as_slice().into()));
        priced(cheapest).into_iter().chain(alone).min_by(|(a, _), (b, _)| a.total_cmp(b))
    }

    fn choose_by_node(&mut self) {
        let role = self.request.largest_role();
        let missing = |search: &Self| {
            role.workers.saturating_sub(search.offers.iter().map(|offer| offer.capacity(search.request, role)).sum())
        };
        let mut lacking = missing(self);
        if lacking == 0 {
            return;
        }
        let mut options: Vec<_> = (0..self.offers.len()).map(|node| self.best_on(node, lacking)).collect();
        while lacking > 0 {
            let priced = options.iter().enumerate().filter_map(|(node, option)| Some((option.as_ref()?.0, node)));
            let Some((_, node)) = priced.min_by(|(a, _), (b, _)| a.total_cmp(b)) else { return };
            let Some((_, victims)) = options[node].take().filter(|(_, victims)| self.is_legal_with(victims)) else {
                continue;
            };
            self.choose_all(&victims, true);
            lacking = missing(self);
            for node in victims.iter().flat_map(|at| &self.prospects[*at].nodes).filter(|_| lacking > 0) {
                options[*node] = self.best_on(*node, lacking);
            }
        }
    }

    /// Covers what going by nodes leaves: smaller roles, and limits.
    fn choose_until_sufficient(&mut self) -> Option<()> {
        for next in 0..self.prospects.len() {
            if self.is_sufficient() {
                break;
            }
            if !self.prospects[next].chosen && self.is_legal_with(&[next]) {
                self.choose_all(&[next], true);
            }
        }
        self.is_sufficient().then_some(())
    }

    fn spare_the_needless(&mut self) {
        for dearest in (0..self.prospects.len()).rev() {
            if self.prospects[dearest].chosen {
                self.choose_all(&[dearest], false);
                if !self.is_sufficient() {
                    self.choose_all(&[dearest], true);
                }
            }
        }
    }

    fn into_eviction(self) -> Option<Eviction> {
        let victim = |prospect: &Prospect| {
            Some(Victim { attempt: prospect.claim.run.as_ref()?.attempt, ground: prospect.ground, move_to: None })
        };
        let victims = self.chosen().filter_map(victim).collect();
        let work_lost = self.chosen().map(|prospect| prospect.claim.unsaved_work(self.rights.now)).sum();
        Some(Eviction { slots: pack(self.request, self.offers)?, victims, work_lost })
    }
}
