//! Dimensions and axes.

use anyhow::{Result, anyhow};

/// The dimensions of a tensor, outermost first. Usual ranks need no allocation.
pub type Shape = smallvec::SmallVec<[usize; 6]>;

/// The number of elements in a shape.
///
/// Fails if the non-zero dimensions overflow when multiplied, so any product of the dimensions of
/// an existing tensor is safe to compute, even when the tensor is empty.
#[inline]
pub fn element_count(shape: &[usize]) -> Result<usize> {
    let extent = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    match extent.filter(|&extent| isize::try_from(extent).is_ok()) {
        Some(_) if shape.contains(&0) => Ok(0),
        Some(count) => Ok(count),
        None => Err(anyhow!("shape {shape:?} has too many elements to count")),
    }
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
    fn axes_count_from_either_end() {
        let resolved = [-4, -3, -1, 0, 2, 3].map(|axis| resolve_axis(axis, 3).ok());
        assert_eq!(resolved, [None, Some(0), Some(2), Some(0), Some(2), None]);
    }
}
