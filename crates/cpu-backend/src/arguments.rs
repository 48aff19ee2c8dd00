//! The elements of a function's arguments, as the kernels take them.

use anyhow::{Result, anyhow};
use doppio_function_registry::BufferArg;
use doppio_kernels::embedding::Indices;
use doppio_kernels::gemm::Finiteness;
pub(crate) use doppio_portable::arguments::{floats, floats_mut, start_from, unless_held};
use doppio_tensor::__private::Derived;
use doppio_tensor::DType;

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

/// Looks only at weights that stay the same, and only once. The answer is kept in `derived`.
pub(crate) fn finiteness(weights: &[f32], derived: Option<&Derived>) -> Finiteness {
    let scan = |known: &mut Finiteness| *known = Finiteness::of(weights);
    let known = derived.and_then(|derived| derived.get_if_stable(0, scan));
    known.map_or(Finiteness::Unknown, |known| *known)
}
