//! Operators that make tensors from their arguments.

mod constant;
mod given;
mod random;
mod range;
mod sampling;
mod shape;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use doppio_net::{Io, OpContext};
use doppio_proto::OperatorDef;
use doppio_proto::tensor_proto::DataType;
use doppio_tensor::{DType, Tensor};
use rand::SeedableRng;
use rand::rngs::SmallRng;

/// The generator of a random operator, seeded by its device option's `random_seed` or else by the
/// operating system.
pub(crate) fn generator(cx: &OpContext) -> SmallRng {
    cx.random_seed().map_or_else(rand::make_rng, |seed| SmallRng::seed_from_u64(seed.into()))
}

/// An argument that is one of Caffe2's data types, by number or by name, if it is given.
pub(crate) fn dtype_arg(def: &OperatorDef, name: &str) -> Result<Option<DType>> {
    let Some(argument) = def.find_arg(name) else { return Ok(None) };
    let (data_type, found) = if let Some(text) = &argument.s {
        let text = String::from_utf8_lossy(text);
        (DataType::from_str_name(&text.to_uppercase()), text.into_owned())
    } else {
        let number: i32 = def.get_arg(name)?.unwrap_or_default();
        (DataType::try_from(number).ok(), number.to_string())
    };
    let dtype = data_type
        .filter(|&data_type| data_type != DataType::Byte)
        .and_then(|data_type| data_type.dtype());
    dtype.map(Some).with_context(|| {
        format!("argument `{name}`: expected the data type of a tensor, found {found}")
    })
}

/// Has `fill` make the first output on the host, and moves it to the operator's device.
#[inline]
fn on_host(io: &mut Io, fill: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
    let device = io.device();
    if device.is_host() {
        return fill(io.output(0));
    }
    let mut staged = Tensor::default();
    fill(&mut staged)?;
    io.output(0).copy_on(device, &staged)
}
