//! The live system's ledger, scheduler and control, with a virtual clock in place of consensus and executors.

mod engine;
mod expect;
mod history;
mod policy;
mod reference;
mod summary;
mod workload;
mod world;

pub use engine::{Simulation, SimulationError, Watcher};
pub use expect::unmet_expectations;
pub use history::{AttemptOutcome, AttemptRecord, History, JobRecord};
pub use policy::PolicyName;
pub use summary::{Distribution, Group, Summary};
pub use workload::{SimJob, Workload};
pub use world::World;
