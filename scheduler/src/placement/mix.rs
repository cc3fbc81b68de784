//! The mix of workers that the fleet is asked for, learned from submissions.
//!
//! Free GPU is worth only what such workers can use of it. Placing each worker where it strands the least follows
//! Weng et al., "Beware of Fragmentation" (ATC 2023), who are given the mix in advance.

use muster_ledger::{Bytes, Demand, MilliCpus, MilliGpus};
use rustc_hash::FxHashMap;

use super::Room;

const COMMON_SIZES: usize = 48;
/// Counts are halved when they add up to this, so the mix follows the last several thousand jobs.
const MEMORY: u64 = 16_384;

type Size = (MilliGpus, MilliCpus, Bytes);

#[derive(Default)]
pub struct Mix {
    counts: FxHashMap<Size, u64>,
    total: u64,
    unranked: u64,
    common: Vec<(Size, u64)>,
}

impl Mix {
    pub fn learn(&mut self, demand: &Demand) {
        for role in demand.roles.iter().filter(|role| !role.gpus.is_zero()) {
            *self.counts.entry((role.gpus, role.cpus, role.memory)).or_default() += 1;
            self.total += 1;
            self.unranked += 1;
        }
        if self.total >= MEMORY {
            self.counts.retain(|_, count| {
                *count /= 2;
                *count > 0
            });
            self.total = self.counts.values().sum();
        }
    }

    /// Takes in what has been learned, once that is enough to matter.
    pub fn refresh(&mut self) {
        if self.unranked * 16 > self.total {
            self.unranked = 0;
            self.common = self.counts.iter().map(|(size, count)| (*size, *count)).collect();
            self.common.sort_unstable_by_key(|(size, count)| (std::cmp::Reverse(*count), *size));
            self.common.truncate(COMMON_SIZES);
        }
    }

    /// The free milli-GPUs in `room` that a worker could not use, added up over the mix.
    pub fn stranded(&self, room: &Room) -> i64 {
        let (free, whole) = (room.free_milli(), room.whole.len() as u64 * 1000);
        if free == 0 {
            return 0;
        }
        let stranded_for = |&((gpus, cpus, memory), count): &(Size, u64)| {
            let scraps: u64 = room.parts.iter().map(|part| u64::from(part.left)).filter(|left| *left < gpus.0).sum();
            let fits = cpus <= room.cpus && memory <= room.memory && (gpus.0 <= whole || free - whole > scraps);
            if !fits {
                return count * free;
            }
            // Beyond the paper: GPUs that the CPU and memory left could not feed, if such workers kept coming, count
            // half.
            let fed =
                [room.cpus.0.checked_div(cpus.0), room.memory.0.checked_div(memory.0)].into_iter().flatten().min();
            count
                * (scraps + fed.map_or(0, |workers| (free - scraps).saturating_sub(workers.saturating_mul(gpus.0)) / 2))
        };
        self.common.iter().map(stranded_for).sum::<u64>() as i64
    }
}
