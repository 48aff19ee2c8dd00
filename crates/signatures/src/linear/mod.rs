//! Products of matrices, and comparisons of their rows.

mod distance;
mod fully_connected;
mod packed;
mod product;

pub use distance::{Distance, DistanceGradient, Metric};
pub use fully_connected::{FullyConnected, FullyConnectedGradient, FullyConnectedInputGradient};
pub(crate) use packed::MAX_LANES;
pub use packed::{PackMatrix, PackedMatMul, WeightForm};
pub(crate) use product::product_flops;
pub use product::{BatchMatMul, Batches, MatMul, Product};
