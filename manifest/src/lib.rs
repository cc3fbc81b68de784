//! The YAML files that users write: jobs, configuration, clusters and scenarios.
//!
//! Every fault is reported with its line, its field and what to write instead.

mod client;
mod cluster;
mod config;
mod error;
mod fields;
mod job;
mod scenario;
mod text;
mod yaml;

pub use client::ClientConfig;
pub use cluster::Cluster;
pub use config::read_config;
pub use error::Error;
pub use job::{Flag, JobFile};
pub use scenario::{Expectation, Fault, Incident, Scenario, ScenarioJob};
pub use text::decode_text;
