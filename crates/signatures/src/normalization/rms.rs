//! "Root Mean Square Layer Normalization" (Zhang and Sennrich, 2019).

use anyhow::Result;
use doppio_function_registry::{BufferArg, OutputSpecs, Signature, register_signature};

use super::{ChannelAxis, EPSILON, epsilon};
use crate::floats::{as_matrix, expect_floats, map_first_input};

register_signature! {
    /// `x, scale → y`: divides each row of `x`, flattened to a matrix, by the root of its mean
    /// square, and scales each column.
    RmsNorm = |config| Ok(RmsNorm { axis: config.get_or("axis", 1)?, epsilon: epsilon(config)? }),
        inputs: 2, keys: [ChannelAxis::AXIS, EPSILON], keeps_shape: true, internal: true;
}

pub struct RmsNorm {
    axis: i64,
    pub epsilon: f32,
}

impl Signature for RmsNorm {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let [_, columns] = as_matrix(&inputs[0], self.axis)?;
        inputs[1].expect_len(columns)?;
        map_first_input(inputs, outputs);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        (inputs[0].len() as u64).saturating_mul(4)
    }
}
