//! Formulas that models spell out in several steps, and that a predictor computes in one.

use anyhow::Result;
use doppio_function_registry::__private::Properties;
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;
use doppio_tensor::DType;

use super::Broadcast;
use crate::floats::expect_floats;

register_signature! {
    /// `x → y`: `scale x clip(x + 3, 0, 6) / 6 + shift`.
    HardSwish = HardSwish::new, internal: true, keeps_shape: true, in_place: [(0, 0)], keys: [
        ("scale", "The factor. Default: 1."),
        ("shift", "What is added. Default: 0."),
    ];
    /// `gate, x → y`: `swish(gate) x`. The two broadcast.
    SwiGlu = |_| Ok(SwiGlu), inputs: 2, internal: true, in_place: [(0, 0)];
    /// `x, cosines, sines → y`: `x cosines + (-b, a) sines`, where `a` and `b` are the halves of each
    /// row of `x`. This is a rotary position embedding. The rows broadcast.
    RotateHalves = |_| Ok(RotateHalves), inputs: 3, internal: true;
}

pub struct HardSwish {
    pub scale: f32,
    pub shift: f32,
}

impl HardSwish {
    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self { scale: config.get_or("scale", 1.0)?, shift: config.get_or("shift", 0.0)? })
    }
}

impl Signature for HardSwish {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        outputs.set_like(0, &inputs[0]);
        outputs.keep_sequences(0, 0);
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { elementwise: true, ..Properties::default() }
    }
}

/// Gives the output the shape that the first two inputs broadcast to.
fn infer_broadcast(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    expect_floats(inputs)?;
    let shape = Broadcast::NumPy.layout(&inputs[0], &inputs[1])?.shape;
    outputs.set(0, DType::F32, &shape);
    if shape[..] == *inputs[0].shape() {
        outputs.keep_sequences(0, 0);
    }
    Ok(())
}

fn broadcast_fact(inputs: &[&Fact]) -> Option<Fact> {
    Some(Broadcast::NumPy.fact(inputs[0], inputs[1]).unwrap_or_default().retyped(DType::F32))
}

pub struct SwiGlu;

impl Signature for SwiGlu {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        infer_broadcast(inputs, outputs)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        broadcast_fact(inputs)
    }

    fn properties(&self) -> Properties {
        Properties { elementwise: true, ..Properties::default() }
    }
}

pub struct RotateHalves;

impl Signature for RotateHalves {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let width = inputs[0].shape().last();
        if !width.is_some_and(|&width| width > 0 && width.is_multiple_of(2)) {
            return Err(inputs[0].mismatch("rows of an even length"));
        } else if inputs[1].shape().last() != width {
            return Err(inputs[1].mismatch(format_args!("the rows of {}", *inputs[0])));
        }
        inputs[2].expect_shape(inputs[1].shape())?;
        infer_broadcast(inputs, outputs)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        broadcast_fact(inputs)
    }
}
