//! Checkpoints: databases whose records are the blobs of a workspace.

mod chunks;
mod load;
mod names;
mod save;

pub use chunks::{Encoding, write_blob};
pub use load::{Placement, Selection, load, store};
pub use names::{check_distinct, strip_through};
pub use save::save;
