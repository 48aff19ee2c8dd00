//! The memory that a routine writes: its outputs, and scratch within the run's budget.

use crate::prelude::*;

/// What a formula on one wide element counts for at a [`cancellation_point`], in multiply-adds.
pub(crate) const ELEMENT_WORK: usize = 16;

/// The elements between two cancellation points, in loops too light to have one for each.
const BLOCK: usize = 1 << 14;

/// Gives an output its type and shape, and returns it to be filled.
pub(crate) fn resized<'a>(
    output: &'a mut Blob,
    dtype: DType,
    shape: &[usize],
) -> Result<&'a mut Tensor> {
    let tensor = output.tensor_mut();
    tensor.resize(dtype, shape)?;
    Ok(tensor)
}

/// The bytes of a tensor of anything but strings.
pub(crate) fn bytes(x: &Tensor) -> Result<&[u8]> {
    x.bytes().context("expected numbers, found strings")
}

/// Like [`bytes`], for writing.
pub(crate) fn bytes_mut(y: &mut Tensor) -> Result<&mut [u8]> {
    y.bytes_mut().context("expected numbers, found strings")
}

/// Like `Vec::from_iter`, but it can be cancelled, and running out of memory is an error.
pub(crate) fn collect<T>(mut items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    doppio_tensor::__private::check_budget(items.len().saturating_mul(size_of::<T>()))?;
    let mut all = Vec::new();
    all.try_reserve_exact(items.len())?;
    while items.len() > BLOCK {
        all.extend(items.by_ref().take(BLOCK));
        cancellation_point(BLOCK * ELEMENT_WORK);
    }
    all.extend(items);
    Ok(all)
}

/// Zeros to fill in. Running out of memory is an error.
pub(crate) fn zeros<T: Default>(len: usize) -> Result<Vec<T>> {
    collect((0..len).map(|_| T::default()))
}

/// Sets each element from its wide value, and can be cancelled.
pub(super) fn fill<W: Copy, T>(
    target: &mut [T],
    values: &[W],
    narrow: impl Fn(W) -> T,
) -> Result<()> {
    ensure!(
        target.len() == values.len(),
        "expected {} values, found {}",
        target.len(),
        values.len()
    );
    for (target, values) in target.chunks_mut(BLOCK).zip(values.chunks(BLOCK)) {
        target.iter_mut().zip(values).for_each(|(element, &value)| *element = narrow(value));
        cancellation_point(values.len() * ELEMENT_WORK);
    }
    Ok(())
}
