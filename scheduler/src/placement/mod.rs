//! Where a gang fits, and where it fits best.

mod find;
mod fleet;
mod mix;
mod pack;
mod room;
mod shape;

pub use find::Effort;
pub use fleet::{Fleet, Host, Overlay};
pub use mix::Mix;
pub use pack::{Offer, fits_together, pack};
pub use room::{Room, Tenancy, Tenant};
pub use shape::{ClassFit, Request, Shape, ShapeId, Shapes};
