//! Muster on real Kubernetes. Only the GPUs are stand-ins, and outside `helm` the kubelets.

mod clusters;
mod constraints;
mod faults;
mod gangs;
mod helm;
mod interactive;
mod podman;
mod serving;
mod sharing;
mod site;
mod telling;
#[path = "../cluster/terminal.rs"]
mod terminal;

const MUSTER: &str = env!("CARGO_BIN_EXE_muster");
