//! Operators that find, follow or make indices.

mod encode;
mod gather;
mod rank;
mod scatter;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use doppio_net::Input;

use crate::shape::integers;

/// The elements of `indices`, after checking that all are from 0 up to `len`.
fn positions(indices: Input<'_>, len: usize) -> Result<impl Iterator<Item = usize> + Clone> {
    let values = indices.indices()?.iter();
    match values.clone().find(|&index| !usize::try_from(index).is_ok_and(|index| index < len)) {
        Some(index) => {
            Err(indices.error(anyhow!("index {index} is out of range for an axis of {len}")))
        }
        None => Ok(values.map(|index| index as usize)),
    }
}

/// The only element of an integer tensor, which must not be negative.
fn count(input: Input) -> Result<usize> {
    let [value] = integers(input)?[..] else { return Err(input.mismatch("one integer")) };
    value.try_into().map_err(|_| input.error(anyhow!("expected a count, found {value}")))
}
