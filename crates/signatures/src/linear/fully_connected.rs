//! Fully connected layers.

use anyhow::Result;
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape};

use super::{Product, WeightForm};
use crate::floats::expect_floats;

register_signature! {
    /// `x, w, b → y`: `x wᵀ + b`. `x` and `w` are flattened to matrices, and `w` has a row for
    /// each output.
    FC = |config| FullyConnected::new(config, true), inputs: 3, outputs: 1, keys: FullyConnected::KEYS;
    /// `x, w, b → y`: `x w + b`. Like `FC`, but `w` has a column for each output.
    FCTransposed = |config| FullyConnected::new(config, false), inputs: 3, outputs: 1,
        keys: FullyConnected::KEYS;
    /// `x, w, b → y`: `FC`, limited to `[min, max]`.
    FusedFC = FullyConnected::limited, inputs: 3, outputs: 1,
        keys: FullyConnected::KEYS, keys: FullyConnected::LIMITS;
    /// `x, w, dy → dw, db[, dx]` of `FC`.
    FCGradient = |config| FullyConnected::new(config, true).map(FullyConnectedGradient),
        inputs: 3, outputs: 2..=3, keys: FullyConnected::KEYS;
    /// `x, w, dy → dw, db[, dx]` of `FCTransposed`.
    FCTransposedGradient = |config| FullyConnected::new(config, false).map(FullyConnectedGradient),
        inputs: 3, outputs: 2..=3, keys: FullyConnected::KEYS;
    /// `x, w, dy → dx` of `FC`, for a caller that gets the weights' gradients in another way.
    FCInputGradient = |config| FullyConnected::new(config, true).map(FullyConnectedInputGradient),
        inputs: 3, keys: FullyConnected::KEYS, internal: true;
}

pub struct FullyConnected {
    axes: [i64; 2],
    row_per_output: bool,
    pub min: f32,
    pub max: f32,
}

pub struct FullyConnectedGradient(pub FullyConnected);

pub struct FullyConnectedInputGradient(pub FullyConnected);

impl FullyConnected {
    pub const KEYS: [(&str, &str); 2] = [
        ("axis", "The first dimension of `x` that counts as columns. Default: 1."),
        ("axis_w", "The same for `w`."),
    ];
    pub const LIMITS: [(&str, &str); 2] =
        [("min", "The lower limit. Default: none."), ("max", "The upper limit. Default: none.")];

    fn new(config: &FuncConfig, row_per_output: bool) -> Result<Self> {
        let axes = [config.get_or("axis", 1)?, config.get_or("axis_w", 1)?];
        Ok(Self { axes, row_per_output, min: f32::NEG_INFINITY, max: f32::INFINITY })
    }

    fn limited(config: &FuncConfig) -> Result<Self> {
        let plain = Self::new(config, true)?;
        Ok(Self {
            min: config.get_or("min", plain.min)?,
            max: config.get_or("max", plain.max)?,
            ..plain
        })
    }

    /// How it reads `w`.
    pub fn weight_form(&self) -> WeightForm {
        WeightForm { x_axis: self.axes[0], axis: self.axes[1], transposed: self.row_per_output }
    }

    /// The product of `x` and `w`, which are the first two inputs.
    pub fn product(&self, inputs: &[BufferArg]) -> Result<Product> {
        Product::flattened(inputs, self.axes, [false, self.row_per_output])
    }
}

impl Signature for FullyConnected {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let columns = self.product(inputs)?.columns;
        let x = &inputs[0];
        inputs[2].expect_len(columns)?;
        let mut shape = Shape::from_slice(&x.shape()[..x.axis(self.axes[0])?]);
        shape.push(columns);
        outputs.set(0, DType::F32, &shape);
        if shape.len() > 1 {
            outputs.keep_sequences(0, 0);
        }
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        self.product(inputs).map_or(0, Product::flops)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let form = self.weight_form();
        form.result(inputs[0], form.columns(inputs[1]), false)
    }
}

impl Signature for FullyConnectedInputGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let Product { rows, columns, .. } = self.0.product(inputs)?;
        inputs[2].expect_len(rows.saturating_mul(columns))?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        self.0.flops(inputs, outputs)
    }
}

impl Signature for FullyConnectedGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let Product { rows, columns, .. } = self.0.product(inputs)?;
        inputs[2].expect_len(rows.saturating_mul(columns))?;
        outputs.set_like(0, &inputs[1]);
        outputs.set(1, DType::F32, &[columns]);
        outputs.set_like(2, &inputs[0]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        self.0.flops(inputs, outputs).saturating_mul(outputs.count() as u64 - 1)
    }
}
