//! Synthetic workloads, shaped roughly as published GPU traces are: most jobs are small and short, and a few large,
//! long ones use most of the GPU time.

use std::io::{self, Write};

use fastrand::Rng;

/// GPUs, and how many jobs in a thousand ask for them.
const SIZES: [(u64, u32); 8] = [(1, 520), (2, 100), (4, 100), (8, 200), (16, 45), (32, 25), (64, 8), (128, 2)];
const MEDIAN_SECONDS: f64 = 600.0;
const LONGEST_SECONDS: f64 = 7.0 * 86_400.0;
const USERS_PER_TEAM: u32 = 8;

fn draw_job(random: &mut Rng, cluster_gpus: u64) -> (u64, u64) {
    let mut ticket = random.u32(..1000);
    let drawn =
        SIZES.into_iter().find(|(_, share)| ticket.checked_sub(*share).inspect(|rest| ticket = *rest).is_none());
    let gpus = drawn.map_or(1, |(gpus, _)| gpus).min(1 << (cluster_gpus / 4).max(1).ilog2());
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    (gpus, (MEDIAN_SECONDS * (gpus as f64).powf(0.3) * (2.0 * normal).exp()).clamp(1.0, LONGEST_SECONDS) as u64)
}

/// Writes a trace in the Helios layout whose jobs ask for `load` times what `gpus` can do, with more by day than by
/// night.
pub fn write_synthetic_trace(
    out: impl Write,
    jobs: u64,
    gpus: u64,
    teams: u32,
    load: f64,
    seed: u64,
) -> io::Result<()> {
    let (mut sizes, mut others, mut out) = (Rng::with_seed(seed), Rng::with_seed(!seed), io::BufWriter::new(out));
    let mut preview = sizes.clone();
    let work: f64 =
        (0..jobs).map(|_| draw_job(&mut preview, gpus)).map(|(gpus, seconds)| (gpus * seconds) as f64).sum();
    let (mean_gap, mut now) = (work / (gpus as f64 * load) / jobs as f64, 0.0_f64);
    writeln!(out, "job_id,user,vc,gpu_num,state,submit_time,duration")?;
    for number in 1..=jobs {
        let (size, seconds) = draw_job(&mut sizes, gpus);
        // Low-numbered teams and users submit more.
        let [team, user] = [teams, USERS_PER_TEAM].map(|count| (others.f64().powi(2) * f64::from(count)) as u32);
        writeln!(out, "synthetic-{number},user-{team}-{user},team-{team},{size},SYNTHETIC,{now:.0},{seconds}")?;
        let busyness = 1.0 + 0.5 * (now / 86_400.0 * std::f64::consts::TAU).sin();
        now -= (1.0 - others.f64()).ln() * mean_gap / busyness;
    }
    out.flush()
}
