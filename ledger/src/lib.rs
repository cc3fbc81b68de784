//! Muster's vocabulary, the entries of its log, and the state machine that they drive.
//!
//! [`State::apply`] is deterministic and total: it reads no clock or disk, uses integers only, and answers anything
//! that it is sent with a change or a [`Rejection`].
//!
//! The `#[n(..)]` tags on these types are the stored schema. Never renumber or reuse one. A field added later must be
//! an `Option`, or be skipped at its default, so that old records keep their bytes and old logs their digests.

mod apply;
mod attempt;
mod codec;
mod config;
mod demand;
mod entry;
mod event;
mod ids;
mod job;
mod node;
mod policy;
mod rejection;
mod snapshot;
mod spec;
mod state;
mod table;
mod text;
mod units;
mod usage;

pub use apply::{Applied, Outcome, REQUESTS_KEPT, REQUESTS_KEPT_FOR};
pub use attempt::*;
pub use codec::{DecodeError, Packed, Shared, decode, encode};
pub use config::*;
pub use demand::*;
pub use entry::*;
pub use event::*;
pub use ids::*;
pub use job::*;
pub use node::*;
pub use policy::Policy;
pub use rejection::{Invalid, Rejection};
pub use spec::*;
pub use state::{Digest, State};
pub use text::{Name, counted, nearest, some_of, suggestion};
pub use units::*;
pub use usage::Usage;

/// The newest rules that this binary can apply. The version in force is logged, and selects `apply`'s behaviour.
pub const RULES_VERSION: u32 = 1;
