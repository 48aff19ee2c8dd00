//! Limiting the norm of a tensor.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise as kernels;
use doppio_signatures::elementwise::ClipTensorByScaling;

use super::loops::{LIGHT, map, operand, single};

register_function!(ClipTensorByScaling, Cpu, clip_by_scaling, in_place: true);

fn clip_by_scaling(
    signature: &ClipTensorByScaling,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let y = outputs[0].data_mut()?;
    let norm = single(&inputs[1], y)?;
    let limit = signature.threshold * inputs.get(2).map_or(Ok(1.0), |factor| single(factor, y))?;
    let scale = if norm > limit { limit / norm } else { 1.0 };
    map(&[operand(&inputs[0])?], y, LIGHT, |x, y| kernels::scale(x, y, scale));
    Ok(())
}
