//! Dimensions and axes.

use anyhow::{Context, Result, anyhow};

use crate::MAX_TENSOR_BYTES;

/// The dimensions of a tensor, outermost first. Usual ranks need no allocation.
pub type Shape = smallvec::SmallVec<[usize; 6]>;

/// The number of elements in a shape.
///
/// Fails if the non-zero dimensions overflow when multiplied, so any product of the dimensions of
/// an existing tensor is safe to compute, even when the tensor is empty.
///
/// An empty shape also fails if the other dimensions hold more 8-byte elements than fit in
/// [`MAX_TENSOR_BYTES`]. It costs no memory, but loops and scratch space go by those dimensions.
#[inline]
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let extent = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    match extent.filter(|&extent| isize::try_from(extent).is_ok()) {
        Some(count) if !shape.contains(&0) => Ok(count),
        Some(extent) => check_empty(shape, extent).map(|()| 0),
        None => Err(anyhow!("shape {shape:?} has too many elements to count")),
    }
}

fn check_empty(shape: &[usize], extent: usize) -> Result<()> {
    MAX_TENSOR_BYTES.check(extent.saturating_mul(size_of::<f64>())).with_context(|| {
        format!("shape {shape:?} is empty, but its other dimensions are too large")
    })
}

/// Turns an axis that may count from the end (-1 is the last) into an index below `rank`.
#[inline]
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(from_start)
        .ok()
        .filter(|&index| index < rank)
        .ok_or_else(|| anyhow!("axis {axis} is out of range for {rank} dimensions"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_scalars_and_empty_shapes_and_refuses_overflow() {
        assert_eq!(element_count(&[]).unwrap(), 1);
        assert_eq!(element_count(&[3, 0, 2]).unwrap(), 0);
        assert!(element_count(&[0, usize::MAX / 2, 4]).is_err());
    }

    #[test]
    fn a_zero_does_not_excuse_huge_dimensions() {
        assert_eq!(element_count(&[0, 1 << 28]).unwrap(), 0);
        assert!(element_count(&[1 << 20, 0, 1 << 20]).is_err());
    }

    #[test]
    fn axes_count_from_either_end() {
        let resolved = [-4, -3, -1, 0, 2, 3].map(|axis| resolve_axis(axis, 3).ok());
        assert_eq!(resolved, [None, Some(0), Some(2), Some(0), Some(2), None]);
    }
}
