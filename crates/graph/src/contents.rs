//! What a value holds in a run.
//!
//! That is a [`Tensor`], a sequence (`Vec<Tensor>` or `Vec<Map>`) or a [`Map`]. An optional is its
//! value, or else an empty blob. The fact of a sequence tells only the type of its tensors' elements.

use anyhow::{Result, bail};
use doppio_blob::Blob;
use doppio_tensor::Tensor;

/// Keys and their values, as two vectors of one length.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Map {
    /// Integers or strings, each once.
    pub keys: Tensor,
    /// The value of each key.
    pub values: Tensor,
}

/// Makes `target` a copy of `source`. A tensor reuses the memory of one that is there.
pub fn copy_contents(source: &Blob, target: &mut Blob) -> Result<()> {
    if let Some(tensor) = source.downcast_ref::<Tensor>() {
        target.tensor_mut().copy_from(tensor)?;
    } else if let Some(sequence) = source.downcast_ref::<Vec<Tensor>>() {
        target.set(sequence.clone());
    } else if let Some(map) = source.downcast_ref::<Map>() {
        target.set(map.clone());
    } else if let Some(maps) = source.downcast_ref::<Vec<Map>>() {
        target.set(maps.clone());
    } else if source.is_empty() {
        target.clear();
    } else {
        bail!("cannot copy a {source}");
    }
    Ok(())
}
