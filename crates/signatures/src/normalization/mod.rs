//! Functions that rescale channels or rows.

mod affine;
mod batch;
mod group;
mod layer;
mod planes;
mod response;
mod rms;
mod rows;

pub use affine::{Affine, AffineGradient};
pub use batch::{BatchNorm, BatchNormGradient};
pub use group::{GroupNorm, GroupNormGradient};
pub use layer::{LayerNorm, LayerNormGradient};
pub use planes::{ChannelAxis, Planes};
pub use response::{ResponseNorm, ResponseNormGradient};
pub use rms::RmsNorm;
pub use rows::{Normalize, NormalizeGradient, Softmax, SoftmaxGradient};

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;

const EPSILON: (&str, &str) = ("epsilon", "Added to the variance. Default: 1e-5.");

fn epsilon(config: &FuncConfig) -> Result<f32> {
    let epsilon = config.get_or(EPSILON.0, 1e-5)?;
    ensure!(epsilon >= 0.0, "`epsilon`: expected a non-negative number, found {epsilon}");
    Ok(epsilon)
}
