//! A comparison of policies as one HTML file, with no script and nothing loaded from elsewhere.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use muster_ledger::{Span, Time};

use crate::{Group, History, Summary};

/// Okabe and Ito's colours, which people with colour blindness can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"];
const BUCKETS: usize = 120;
const TEAMS_SHOWN: usize = 60;
const WIDTH: f64 = 470.0;
const HEIGHT: f64 = 190.0;
const STYLE: &str = "
body{font:13px/1.45 system-ui,sans-serif;color:#1c2430;max-width:1160px;margin:24px auto;padding:0 20px}
h1{font-size:22px;margin:0}h2{font-size:15px;margin:22px 0 6px}p{color:#5a6472;margin:4px 0}
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
th,td{text-align:right;padding:4px 6px;white-space:nowrap;border-bottom:1px solid \
                     #e3e7ec}th:first-child,td:first-child{text-align:left}
th{color:#5a6472;font-weight:600}i{display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:6px}
.charts{display:grid;grid-template-columns:repeat(auto-fit,minmax(440px,1fr));gap:0 28px}
svg{width:100%}svg text{font-size:11px;fill:#5a6472}line{stroke:#e3e7ec}polyline{fill:none;stroke-width:1.6}";

/// One policy's run, boiled down to what the report draws.
pub struct Compared {
    pub label: String,
    pub summary: Summary,
    /// Both over the time in which jobs were submitted.
    allocated_percent: Vec<f64>,
    waiting: Vec<f64>,
    period: Span,
    /// Sorted, in seconds.
    delays: Vec<f64>,
}

impl Compared {
    pub fn of(label: String, history: &History) -> Self {
        let submits = || history.jobs.iter().map(|job| job.submit);
        let (first, summary) = (submits().min().unwrap_or_default(), Summary::of(history));
        let period =
            Some(submits().max().unwrap_or_default() - first).filter(|period| period.as_seconds() * 4.0 > summary.span);
        let period = period.unwrap_or(Span((summary.span * 1000.0) as u64)).max(Span::seconds(1));
        let add = |series: &mut Vec<f64>, from: Time, to: Time, amount: f64| {
            let [from, to] =
                [from, to].map(|time| ((time - first).0 as f64 / period.0 as f64).min(1.0) * BUCKETS as f64);
            for (bucket, value) in series.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                *value += amount * (to.min(bucket as f64 + 1.0) - from.max(bucket as f64));
            }
        };
        let (mut allocated_percent, mut waiting) = (vec![0.0; BUCKETS], vec![0.0; BUCKETS]);
        history.jobs.iter().for_each(|job| add(&mut waiting, job.submit, job.finished.unwrap_or(Time::NEVER), 1.0));
        for attempt in &history.attempts {
            let share = history.jobs[attempt.job].demand.charge().as_gpus() / history.capacity.as_gpus().max(1.0);
            add(&mut allocated_percent, attempt.start, attempt.end, 100.0 * share);
            add(&mut waiting, attempt.start, attempt.end, -1.0);
        }
        let mut delays: Vec<f64> = history.jobs.iter().filter_map(|job| Some(job.delay()?.as_seconds())).collect();
        delays.sort_by(f64::total_cmp);
        Self { label, summary, allocated_percent, waiting, period, delays }
    }
}

fn duration(seconds: f64) -> String {
    Span((seconds * 1000.0) as u64).rounded().to_string()
}

fn swatch(position: usize) -> Markup {
    html! { i style={ "background:" (COLOURS[position % COLOURS.len()]) } {} }
}

/// Ticks and values are fractions of the axes. Each line's values are spread evenly from left to right.
fn chart(
    title: &str,
    x_ticks: &[(f64, String)],
    y_ticks: &[(f64, String)],
    lines: impl Iterator<Item = Vec<f64>>,
) -> Markup {
    let (x, y) = (
        |at: f64| format!("{:.1}", 48.0 + at * WIDTH),
        |at: f64| format!("{:.1}", 8.0 + (1.0 - at.clamp(0.0, 1.0)) * HEIGHT),
    );
    let points = |line: &[f64]| {
        line.iter()
            .enumerate()
            .map(|(at, value)| x(at as f64 / (line.len() - 1) as f64) + "," + &y(*value) + " ")
            .collect::<String>()
    };
    html! {
        div {
            h2 { (title) }
            svg viewBox="0 0 545 222" role="img" aria-label=(title) {
                @for (at, label) in y_ticks {
                    line x1=(x(0.0)) x2=(x(1.0)) y1=(y(*at)) y2=(y(*at)) {}
                    text x="42" y=(y(*at)) dy="4" text-anchor="end" { (label) }
                }
                @for (at, label) in x_ticks { text x=(x(*at)) y="216" text-anchor="middle" { (label) } }
                @for (line, colour) in lines.zip(COLOURS.iter().cycle()) { polyline points=(points(&line)) stroke=(colour) {} }
            }
        }
    }
}

fn charts(runs: &[Compared]) -> Markup {
    let quarters = |label: &dyn Fn(f64) -> String| [0.0, 0.25, 0.5, 0.75, 1.0].map(|at| (at, label(at)));
    let period = runs.iter().map(|run| run.period).max().unwrap_or_default().as_seconds();
    let (times, percents) = (quarters(&|at| duration(at * period)), quarters(&|at| format!("{}%", at * 100.0)));
    // A run with a shorter period is drawn on the same axis, and is empty after its end.
    let stretched = |run: &Compared, series: &[f64], scale: &dyn Fn(f64) -> f64| {
        (0..BUCKETS)
            .map(|at| {
                scale(series.get((at as f64 * period / run.period.as_seconds()) as usize).copied().unwrap_or(0.0))
            })
            .collect()
    };
    let decades = runs.iter().flat_map(|run| &run.waiting).fold(10.0_f64, |most, jobs| most.max(*jobs)).log10().ceil();
    let height_of = |jobs: f64| (1.0 + jobs.max(0.0)).log10() / (1.0 + 10_f64.powf(decades)).log10();
    let counts: Vec<_> = [0.0]
        .into_iter()
        .chain((1..=decades as i32).map(|power| 10_f64.powi(power)))
        .map(|jobs| (height_of(jobs), jobs.to_string()))
        .collect();
    let longest = runs.iter().filter_map(|run| run.delays.last()).fold(60.0_f64, |most, delay| most.max(*delay)).ln();
    let marks = [1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0, 604_800.0_f64]
        .map(|seconds| (seconds.ln() / longest, duration(seconds)));
    let marks: Vec<_> = marks.into_iter().filter(|(at, _)| *at <= 1.0).collect();
    let longer_than = |run: &Compared, at: usize| {
        let limit = (longest * at as f64 / BUCKETS as f64).exp();
        1.0 - run.delays.partition_point(|delay| *delay <= limit) as f64 / run.delays.len().max(1) as f64
    };
    let shares = [(1.0, "100%"), (0.75, "10%"), (0.5, "1%"), (0.25, "0.1%"), (0.0, "0.01%")]
        .map(|(at, label)| (at, label.to_owned()));
    let tail = |run: &Compared| (0..=BUCKETS).map(|at| 1.0 + longer_than(run, at).max(1e-4).log10() / 4.0).collect();
    html! {
        .charts {
            (chart("GPUs allocated", &times, &percents, runs.iter().map(|run| stretched(run, &run.allocated_percent, &|percent| percent / 100.0))))
            (chart("Jobs waiting", &times, &counts, runs.iter().map(|run| stretched(run, &run.waiting, &height_of))))
            (chart("Share of jobs delayed longer than this", &marks, &shares, runs.iter().map(tail)))
            div { (groups("Mean delay by GPUs asked for", runs, |summary| &summary.by_size)) }
        }
    }
}

fn groups(title: &str, runs: &[Compared], of: impl Fn(&Summary) -> &Vec<Group>) -> Markup {
    let Some(first) = runs.first() else { return html! {} };
    html! {
        h2 { (title) }
        table {
            tr { th {} th { "Jobs" } @for (position, run) in runs.iter().enumerate() { th { (swatch(position)) (run.label.split(" (").next().unwrap_or_default()) } } }
            @for (row, group) in of(&first.summary).iter().enumerate().take(TEAMS_SHOWN) {
                tr {
                    td { (group.name) } td { (group.jobs) }
                    @for delay in runs.iter().map(|run| &of(&run.summary)[row].delay) {
                        td title={ "p50 " (duration(delay.p50)) ", p99 " (duration(delay.p99)) ", max " (duration(delay.max)) } { (duration(delay.mean)) }
                    }
                }
            }
        }
        @if of(&first.summary).len() > TEAMS_SHOWN { p { "The first " (TEAMS_SHOWN) " are shown. The JSON output has them all." } }
    }
}

impl Compared {
    pub const HEADINGS: [&str; 11] = [
        "Finished",
        "Mean JCT",
        "Mean delay",
        "p50",
        "p99",
        "Max",
        "Allocated",
        "Useful GPU-h",
        "Lost GPU-h",
        "Preemptions",
        "Fairness",
    ];

    pub fn figures(&self) -> Vec<String> {
        let Summary {
            finished,
            jct,
            delay,
            allocated_percent,
            useful_gpu_hours,
            lost_gpu_hours,
            preemptions,
            fairness,
            ..
        } = &self.summary;
        let times = [jct.mean, delay.mean, delay.p50, delay.p99, delay.max].map(duration);
        let rest = [
            format!("{allocated_percent:.1}%"),
            format!("{useful_gpu_hours:.0}"),
            format!("{lost_gpu_hours:.0}"),
            preemptions.to_string(),
            format!("{fairness:.2}"),
        ];
        [finished.to_string()].into_iter().chain(times).chain(rest).collect()
    }
}

/// The runs must be of one workload.
pub fn html_report(title: &str, notes: &[String], runs: &[Compared]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head { meta charset="utf-8"; meta name="viewport" content="width=device-width"; title { (title) } style { (PreEscaped(STYLE)) } }
            body {
                h1 { (title) }
                @for note in notes { p { (note) } }
                p { "Simulated. Delay is completion time (JCT) less the job's own duration." }
                h2 { "Policies" }
                table {
                    tr { th {} @for heading in Compared::HEADINGS { th { (heading) } } }
                    @for (position, run) in runs.iter().enumerate() {
                        tr { td { (swatch(position)) (run.label) } @for figure in run.figures() { td { (figure) } } }
                    }
                }
                (charts(runs))
                (groups("Mean delay by team", runs, |summary| &summary.by_team))
            }
        }
    };
    page.into_string()
}
