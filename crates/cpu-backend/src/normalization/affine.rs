//! A scale and a bias for each channel.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::normalization::{Affine, AffineGradient};

use super::whole_batch;
use crate::arguments::{floats, floats_mut, unless_held};

register_function!(Affine, Cpu, affine, in_place: true);
register_function!(AffineGradient, Cpu, affine_gradient);

fn affine(Affine(axis): &Affine, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let channels = whole_batch(axis.planes(&inputs[0])?);
    let [scale, bias] = floats(&inputs[1..])?;
    channels.affine(unless_held(&inputs[0])?, scale, Some(bias), outputs[0].data_mut()?);
    Ok(())
}

fn affine_gradient(
    AffineGradient(axis): &AffineGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let channels = whole_batch(axis.planes(&inputs[0])?);
    let dy = inputs[0].data()?;
    let [dx, dscale, dbias] = floats_mut(outputs)?;
    channels.affine(Some(dy), inputs[inputs.len() - 1].data()?, None, dx);
    if let [_, x, _] = inputs {
        channels.sums(dy.into(), x.data()?.into(), dbias, dscale);
    }
    Ok(())
}
