//! The elements of a function's arguments, as plain loops take them.

use std::ops::Range;

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut};
use doppio_signatures::floats::INDEX_TYPES;
use doppio_tensor::DType;
use doppio_tensor::ndarray::{ArrayView2, ArrayViewMut2};

/// The first `N` inputs. Those that the call lacks are empty.
pub fn floats<'a, const N: usize>(inputs: &[BufferArg<'a>]) -> Result<[&'a [f32]; N]> {
    let mut slices = [&[][..]; N];
    for (slice, input) in slices.iter_mut().zip(inputs) {
        *slice = input.data()?;
    }
    Ok(slices)
}

/// The first `N` outputs. Those that the call lacks are empty.
pub fn floats_mut<'a, const N: usize>(outputs: &'a mut [BufferMut]) -> Result<[&'a mut [f32]; N]> {
    let mut slices = [(); N].map(|()| &mut [][..]);
    for (slice, output) in slices.iter_mut().zip(outputs) {
        *slice = output.data_mut()?;
    }
    Ok(slices)
}

/// The element of an input that has only one.
pub(crate) fn number(input: &BufferArg) -> Result<f32> {
    Ok(input.data::<f32>()?[0])
}

/// Elements as a matrix of so many columns, which must be at least one.
pub(crate) fn as_view(elements: &[f32], columns: usize) -> Result<ArrayView2<'_, f32>> {
    Ok(ArrayView2::from_shape([elements.len() / columns, columns], elements)?)
}

/// Like [`as_view`], for writing.
pub(crate) fn as_view_mut(elements: &mut [f32], columns: usize) -> Result<ArrayViewMut2<'_, f32>> {
    Ok(ArrayViewMut2::from_shape([elements.len() / columns, columns], elements)?)
}

/// An input, unless an output holds it.
pub fn unless_held<'a>(input: &BufferArg<'a>) -> Result<Option<&'a [f32]>> {
    input.held_by().is_none().then(|| input.data()).transpose()
}

/// Makes an output that updates `input` start with its values.
pub fn start_from(input: &BufferArg, output: &mut [f32]) -> Result<()> {
    if let Some(values) = unless_held(input)? {
        output.copy_from_slice(values);
    }
    Ok(())
}

/// The elements of an `int32` or `int64` input.
pub fn integers<'a>(input: &BufferArg<'a>) -> Result<impl Iterator<Item = i64> + Clone + use<'a>> {
    input.expect_dtype(INDEX_TYPES)?;
    let is_narrow = input.dtype() == DType::I32;
    let narrow = if is_narrow { input.data::<i32>()? } else { &[] };
    let wide = if is_narrow { &[] } else { input.data::<i64>()? };
    Ok(narrow.iter().map(|&value| value.into()).chain(wide.iter().copied()))
}

/// The elements of `indices`, after checking that all are from 0 up to `len`.
pub fn positions<'a>(
    indices: &BufferArg<'a>,
    len: usize,
) -> Result<impl Iterator<Item = usize> + Clone + use<'a>> {
    as_positions(integers(indices)?, len).map_err(|error| indices.error(error))
}

/// The indices, after checking that all are from 0 up to `len`.
pub fn as_positions<I: Iterator<Item = i64> + Clone>(
    indices: I,
    len: usize,
) -> Result<impl Iterator<Item = usize> + Clone + use<I>> {
    match indices.clone().find(|&index| !usize::try_from(index).is_ok_and(|index| index < len)) {
        Some(index) => Err(anyhow!("index {index} is out of range for an axis of {len}")),
        None => Ok(indices.map(|index| index as usize)),
    }
}

/// The sum of `lengths`, none of which may be negative.
fn total_length(lengths: &BufferArg) -> Result<usize> {
    integers(lengths)?.try_fold(0, |total: usize, length| match usize::try_from(length) {
        Ok(length) => Ok(total.saturating_add(length)),
        Err(_) => Err(lengths.error(anyhow!("expected lengths of at least 0, found {length}"))),
    })
}

/// The consecutive ranges that `lengths` cuts `0..total` into.
pub fn segments<'a>(
    lengths: &BufferArg<'a>,
    total: usize,
) -> Result<impl Iterator<Item = Range<usize>> + Clone + use<'a>> {
    let sum = total_length(lengths)?;
    if sum != total {
        return Err(lengths.error(anyhow!("expected lengths that add up to {total}, found {sum}")));
    }
    Ok(integers(lengths)?.scan(0, |end, length| {
        let start = *end;
        *end += length as usize;
        Some(start..*end)
    }))
}
