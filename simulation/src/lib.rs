//! The live system's ledger, scheduler and control, with a virtual clock in place of consensus and executors.

mod engine;
mod expect;
mod faults;
mod generate;
mod history;
mod packing;
mod policy;
mod reference;
mod summary;
pub mod trace;
mod workload;
mod world;

pub use engine::{Simulation, SimulationError, Watcher};
pub use expect::unmet_expectations;
pub use faults::{random_faults, replayed_faults};
pub use generate::write_synthetic_trace;
pub use history::{AttemptOutcome, AttemptRecord, History, JobRecord};
pub use packing::{Packed, Packer, pack};
pub use policy::PolicyName;
pub use summary::{Distribution, Group, Summary};
pub use workload::{SimJob, Workload};
pub use world::World;
