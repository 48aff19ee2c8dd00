//! Operators that treat each element on its own.

mod binary;
mod cast;
mod dropout;
mod guards;
mod nary;
mod select;
#[cfg(test)]
mod tests;
mod unary;

use anyhow::{Result, ensure};
use doppio_net::Io;
use doppio_net::gradient::Backward;

/// Fails if the forward operator works in place, for a gradient that needs the inputs' values.
fn inputs_survive<'b, 'a>(backward: &'b mut Backward<'a>) -> Result<&'b mut Backward<'a>> {
    let y = &backward.forward().output[0];
    ensure!(!backward.forward().input.contains(y), "it needs `{y}`, which the operator overwrites");
    Ok(backward)
}

/// Makes the first output equal to the first input, of any type and on any device.
pub(crate) fn pass_on(io: &mut Io) -> Result<()> {
    io.update(0, 0).map(drop)
}
