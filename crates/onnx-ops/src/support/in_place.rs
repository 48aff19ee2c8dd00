//! Routines that update their first input, which they find in their first output.

use crate::prelude::*;

/// The properties of such a routine.
pub(crate) fn in_place() -> Properties {
    Properties { overwrites: Some(0), ..Properties::default() }
}

/// The tensor that it updates.
pub(crate) fn updated(outputs: &mut [Blob]) -> Result<&mut Tensor> {
    outputs[0].tensor().context("input 0")?;
    Ok(outputs[0].tensor_mut())
}
