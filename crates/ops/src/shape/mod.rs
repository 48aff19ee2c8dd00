//! Operators that copy, reshape and rearrange tensors of any type.

mod copy;
mod join;
mod movement_op;
mod rearrange;
mod resample;
mod reshape;
mod reshape_facts;
#[cfg(test)]
mod tests;

use anyhow::Result;
use doppio_net::Input;
use doppio_net::gradient::{Backward, Role};
use doppio_tensor::{DType, Device};
use smallvec::SmallVec;

pub(crate) use movement_op::MovementOp;
#[cfg(feature = "quantized")]
pub(crate) use reshape::{Target, flattened, write_sizes};

/// A short list of sizes or axes.
type Integers = SmallVec<[i64; 6]>;

/// The elements of an `int32` or `int64` tensor on any device.
pub(crate) fn integers(input: Input) -> Result<Integers> {
    if input.device().is_host() {
        return Ok(input.indices()?.iter().collect());
    }
    input.expect_dtype(&[DType::I32, DType::I64])?;
    let copy = input.to_device(Device::Cpu)?;
    match copy.data::<i32>() {
        Ok(narrow) => Ok(narrow.iter().map(|&value| value.into()).collect()),
        Err(_) => Ok(copy.data::<i64>()?.into()),
    }
}

/// The gradient that is the operator `inverse`, applied to the output's gradient.
fn undone_by(inverse: &'static str) -> impl Fn(&mut Backward) -> Result<()> {
    move |backward| backward.call_by_roles(inverse, &[Role::OutputGrad(0)], &[0])
}

/// The name of the second output of a backward `Reshape` or `Concat`, which nothing reads.
fn unused_dims(gradient: &str) -> String {
    format!("_{gradient}_dims")
}
