//! Operators that find, follow or make indices.

mod encode;
mod gather;
mod mask;
mod ragged_rank;
mod rank;
mod scatter;
mod search;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use doppio_net::Input;

use crate::rows::positions;
use crate::shape::integers;

/// The only element of an integer tensor, which must not be negative.
fn count(input: Input) -> Result<usize> {
    let [value] = integers(input)?[..] else { return Err(input.mismatch("one integer")) };
    value.try_into().map_err(|_| input.error(anyhow!("expected a count, found {value}")))
}
