//! Layer normalisation.

use anyhow::Result;
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_tensor::{Arity, DType, Shape};

use super::{ChannelAxis, EPSILON, epsilon};
use crate::floats::{as_matrix, expect_floats, expect_vectors, map_first_input};

register_signature! {
    /// `x[, scale, bias] → y, mean, deviation`: normalises each row of `x`, flattened to a matrix.
    LayerNorm = LayerNorm::new, inputs: 1..=3, outputs: 3, keys: LayerNorm::KEYS,
        keeps_shape: true;
    /// `dy, y, mean, deviation, x[, scale] → dx[, dscale, dbias]` of `LayerNorm`.
    LayerNormGradient = |config| LayerNorm::new(config).map(LayerNormGradient),
        inputs: 5..=6, outputs: 1..=3, keys: LayerNorm::KEYS;
}

pub struct LayerNorm {
    axis: i64,
    pub epsilon: f32,
    pub affine: bool,
}

pub struct LayerNormGradient(pub LayerNorm);

impl LayerNorm {
    pub const KEYS: [(&str, &str); 3] = [
        ChannelAxis::AXIS,
        EPSILON,
        ("elementwise_affine", "Whether each column has a scale and a bias. Default: no."),
    ];

    fn new(config: &FuncConfig) -> Result<Self> {
        let affine = config.get_or("elementwise_affine", false)?;
        Ok(Self { axis: config.get_or("axis", 1)?, epsilon: epsilon(config)?, affine })
    }

    /// The rows and columns of `x`.
    pub fn matrix(&self, x: &ArgSpec) -> Result<[usize; 2]> {
        as_matrix(x, self.axis)
    }
}

impl Signature for LayerNorm {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = &inputs[0];
        x.expect_dtype(&[DType::F32, DType::F64])?;
        let [_, columns] = self.matrix(x)?;
        if self.affine {
            Arity::from(3).check(inputs.len(), "inputs with `elementwise_affine`")?;
            for parameter in &inputs[1..] {
                parameter.expect_dtype(&[x.dtype()])?;
                parameter.expect_len(columns)?;
            }
        }
        let mut shape = Shape::from_slice(&x.shape()[..x.axis(self.axis)?]);
        shape.push(1);
        map_first_input(inputs, outputs);
        outputs.set(1, x.dtype(), &shape);
        outputs.set(2, x.dtype(), &shape);
        Ok(())
    }
}

impl Signature for LayerNormGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let [rows, columns] = self.0.matrix(&inputs[4])?;
        inputs[0].expect_like(&inputs[4])?;
        expect_vectors(&inputs[2..4], rows)?;
        Arity::from(if self.0.affine { 3 } else { 1 }).check(outputs.count(), "outputs")?;
        map_first_input(inputs, outputs);
        if self.0.affine {
            Arity::from(6).check(inputs.len(), "inputs with `elementwise_affine`")?;
            inputs[5].expect_len(columns)?;
            outputs.set_like(1, &inputs[5]);
            outputs.set_like(2, &inputs[5]);
        }
        Ok(())
    }
}
