//! What both ends of a request for a worker's output share.

use tonic::{Code, Status};

/// A bridge says this after a pod's name.
pub const WENT_WITH_POD: &str = "has been deleted, and its output went with it";
/// An agent says this once it has cleared a worker's files away.
const WENT_FROM_NODE: &str = "its node no longer has this log";

/// Whether the output is gone for good, and not merely out of reach. All that an executor says comes with one code.
pub fn is_gone(status: &Status) -> bool {
    let message = status.message();
    status.code() == Code::NotFound && (message.ends_with(WENT_WITH_POD) || message.ends_with(WENT_FROM_NODE))
}
