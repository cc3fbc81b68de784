//! `muster health`, and the other commands about sick hardware and wasted GPUs.

mod cordon;
mod node;
mod waste;

use clap::Args;
use muster_ledger::counted;
use muster_proto::{Client, call, new_request_id, v1};

pub use cordon::{Cordon, Drain, Uncordon};
pub use node::show_node;
pub use waste::{Snooze, waste};

use crate::failure::Result;
use crate::output::{self, optional, some_of, time};

/// A position alone would read as a count.
fn name_gpus(positions: &[u32]) -> String {
    some_of(positions.iter().map(|position| format!("GPU {position}")), 8)
}

fn verdict_rows(node: &v1::Node) -> impl Iterator<Item = [String; 6]> {
    let cordon = node.cordon.iter().map(|cordon| {
        let until = optional(cordon.expires.map(|at| format!(", until {}", time(at))));
        [
            node.name.clone(),
            String::new(),
            "cordon".to_owned(),
            String::new(),
            String::new(),
            format!("{} ({}{until})", cordon.reason, cordon.owner),
        ]
    });
    let row = |verdict: &v1::Verdict| {
        [
            node.name.clone(),
            optional(verdict.gpu),
            verdict.severity.clone(),
            verdict.cause.clone(),
            time(verdict.since),
            verdict.evidence.clone(),
        ]
    };
    cordon.chain(node.verdicts.iter().map(row))
}

const VERDICT_HEADINGS: [&str; 6] = ["NODE", ">GPU", "VERDICT", "CAUSE", "SINCE", "EVIDENCE"];

#[derive(Args)]
pub struct Health {
    /// Show what each cause calls for
    #[arg(long)]
    rules: bool,
    /// Let the circuit breaker isolate nodes again
    #[arg(long)]
    reset_breaker: bool,
}

impl Health {
    pub async fn run(self, client: &Client, json: bool) -> Result {
        let health = match self.reset_breaker {
            true => call!(client, reset_breaker, v1::ResetBreakerRequest { request_id: new_request_id() }).await?,
            false => call!(client, get_health, v1::GetHealthRequest {}).await?,
        };
        output::show(json, &health, |health| {
            if self.rules {
                return output::table(
                    &["CAUSE", "RULE"],
                    health.rules.iter().map(|(cause, rule)| [cause.clone(), rule.clone()]),
                );
            }
            let v1::Breaker { tripped, isolated_lately, allowed_at_once, isolated, allowed_total } =
                health.breaker.unwrap_or_default();
            say!(
                "Isolated automatically: {} (at most {allowed_total}), {isolated_lately} of them lately (at most \
                 {allowed_at_once}).",
                counted(isolated, "node")
            );
            if tripped {
                say!("The circuit breaker has tripped, and holds back new verdicts. `muster events` shows them.");
                say!(
                    "If they are false, change their rule. If not, raise breaker_at_once or breaker_total, and use \
                     --reset-breaker. A kernel line that was held back is not tried again, so drain its node."
                );
            }
            if !health.nodes.is_empty() {
                say!("");
                output::table(&VERDICT_HEADINGS, health.nodes.iter().flat_map(verdict_rows));
            }
        });
        Ok(())
    }
}
