//! The node agent: runs on each machine, and makes the leader's desired state real.
//!
//! The agent is never a worker's parent. Each worker has a small supervisor process of its own, which keeps its output
//! and exit status on disk. So the agent can be killed or upgraded at any time, and the next one carries on from there.

mod hardware;
mod home;
mod launch;
mod logs;
mod report_file;
mod session;
mod supervisor;
mod workers;

pub use hardware::{detect_node, host_name};
pub use session::run;
pub use supervisor::supervise;
pub use workers::stop_all;
