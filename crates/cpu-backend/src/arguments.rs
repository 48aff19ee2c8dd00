//! The elements of a function's arguments, as the kernels take them.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut};
use doppio_kernels::embedding::Indices;
use doppio_tensor::DType;

/// The first `N` inputs. Those that the call lacks are empty.
pub(crate) fn floats<'a, const N: usize>(inputs: &[BufferArg<'a>]) -> Result<[&'a [f32]; N]> {
    let mut slices = [&[][..]; N];
    for (slice, input) in slices.iter_mut().zip(inputs) {
        *slice = input.data()?;
    }
    Ok(slices)
}

/// The first `N` outputs. Those that the call lacks are empty.
pub(crate) fn floats_mut<'a, const N: usize>(
    outputs: &'a mut [BufferMut],
) -> Result<[&'a mut [f32]; N]> {
    let mut slices = [(); N].map(|()| &mut [][..]);
    for (slice, output) in slices.iter_mut().zip(outputs) {
        *slice = output.data_mut()?;
    }
    Ok(slices)
}

/// An input, unless an output holds it.
pub(crate) fn unless_held<'a>(input: &BufferArg<'a>) -> Result<Option<&'a [f32]>> {
    input.held_by().is_none().then(|| input.data()).transpose()
}

/// Makes an output that updates `input` start with its values.
pub(crate) fn start_from(input: &BufferArg, output: &mut [f32]) -> Result<()> {
    if let Some(values) = unless_held(input)? {
        output.copy_from_slice(values);
    }
    Ok(())
}

/// Indices of either width, which must all be below the number of `things`.
pub(crate) fn indices_below<'a>(
    input: &BufferArg<'a>,
    end: usize,
    things: &str,
) -> Result<Indices<'a>> {
    let indices = match input.dtype() {
        DType::I32 => Indices::I32(input.data()?),
        _ => Indices::I64(input.data()?),
    };
    match indices.find_outside(end) {
        None => Ok(indices),
        Some((position, value)) => Err(input.error(anyhow!(
            "element {position} is {value}, which is out of range for {end} {things}"
        ))),
    }
}
