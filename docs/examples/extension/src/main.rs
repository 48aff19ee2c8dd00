//! Adds a function and an operator to doppio from outside, and runs them from a text net.
#![forbid(unsafe_code)]

use anyhow::{Result, ensure};
use doppio::function::{
    BufferArg, BufferMut, FuncConfig, OutputSpecs, Signature, register_function, register_signature,
};
use doppio::net::gradient::from_output;
use doppio::ops::register_function_operator;
use doppio::prelude::*;
use doppio::proto::Definition;
use doppio::tensor::ndarray::Zip;

register_signature! {
    /// `x → y`: moves each element towards zero by `threshold`, stopping there.
    SoftShrink = SoftShrink::new, keys: [("threshold", "Default: 0.5.")], in_place: [(0, 0)];
    /// `y, dy → dx` of `SoftShrink`.
    SoftShrinkGradient = |_| Ok(SoftShrinkGradient), inputs: 2;
}

register_function!(SoftShrink, Cpu, soft_shrink);
register_function!(SoftShrinkGradient, Cpu, soft_shrink_gradient);

register_function_operator! {
    SoftShrink, gradient: from_output;
    SoftShrinkGradient;
}

struct SoftShrink {
    threshold: f32,
}

impl SoftShrink {
    fn new(config: &FuncConfig) -> Result<Self> {
        let threshold = config.get_or("threshold", 0.5)?;
        ensure!(threshold >= 0.0, "`threshold` must not be negative, found {threshold}");
        Ok(Self { threshold })
    }
}

impl Signature for SoftShrink {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}

fn soft_shrink(
    &SoftShrink { threshold }: &SoftShrink,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    Zip::from(outputs[0].view_mut::<f32>()?)
        .and(inputs[0].view::<f32>()?)
        .for_each(|y, x| *y = x - x.clamp(-threshold, threshold));
    Ok(())
}

struct SoftShrinkGradient;

impl Signature for SoftShrinkGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::F32])?;
        inputs[1].expect_like(&inputs[0])?;
        outputs.set_like(0, &inputs[0]);
        Ok(())
    }
}

fn soft_shrink_gradient(
    _: &SoftShrinkGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    Zip::from(outputs[0].view_mut::<f32>()?)
        .and(inputs[0].view::<f32>()?)
        .and(inputs[1].view::<f32>()?)
        .for_each(|dx, &y, &dy| *dx = if y == 0.0 { 0.0 } else { dy });
    Ok(())
}

fn run_net(x: &[f32]) -> Result<Tensor> {
    let workspace = Workspace::new();
    workspace.feed("x", Tensor::from_slice(&[x.len()], x)?);
    workspace.run_net_once(&NetDef::from_text(include_str!("../net.pbtxt"))?)?;
    workspace.fetch("y")
}

fn main() -> Result<()> {
    println!("{:?}", run_net(&[-3.0, 0.5, 1.5])?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use doppio_function_registry::testing::Role::{Output, OutputGrad};
    use doppio_function_registry::testing::{Case, distinct};

    use super::*;

    #[test]
    fn the_text_net_finds_the_operator() {
        assert_eq!(run_net(&[-3.0, 0.5, 1.5]).unwrap().data::<f32>().unwrap(), [2.0, 0.0, 0.5]);
    }

    #[test]
    fn the_function_matches_its_reference_and_so_does_its_gradient() {
        let reference = |inputs: &[Tensor], outputs: &mut [Tensor]| {
            outputs[0].assign_array(
                &inputs[0].view::<f32>()?.mapv(|x| x.signum() * (x.abs() - 0.5).max(0.0)),
            )
        };
        Case::new("SoftShrink", [distinct(&[3, 7])], reference)
            .in_place(0, 0)
            .backward("SoftShrinkGradient", &[Output(0), OutputGrad(0)], &[0])
            .check(Device::Cpu)
            .unwrap();
    }
}
