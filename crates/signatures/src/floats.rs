//! Checks on arguments, most of them `float32` arrays, that several families share.

use anyhow::Result;
use doppio_function_registry::{ArgSpec, BufferArg, OutputSpecs};
use doppio_tensor::DType;

/// The types of indices and labels.
pub const INDEX_TYPES: &[DType] = &[DType::I32, DType::I64];

/// Fails unless every argument is `float32`.
pub fn expect_floats(arguments: &[BufferArg]) -> Result<()> {
    arguments.iter().try_for_each(|argument| argument.expect_dtype(&[DType::F32]))
}

/// Fails unless every argument is `len` elements of `float32`, in any shape.
pub fn expect_vectors(arguments: &[BufferArg], len: usize) -> Result<()> {
    expect_floats(arguments)?;
    arguments.iter().try_for_each(|argument| argument.expect_len(len))
}

/// Fails unless an argument is `len` elements of `dtype`, in any shape.
#[inline]
pub fn expect_elements(argument: &ArgSpec, dtype: DType, len: usize) -> Result<()> {
    argument.expect_dtype(&[dtype])?;
    argument.expect_len(len)
}

/// Fails unless an argument is a vector of one of these types, and gives its length.
pub fn vector_len(argument: &ArgSpec, dtypes: &[DType]) -> Result<usize> {
    argument.expect_dtype(dtypes)?;
    Ok(argument.dims::<1>()?[0])
}

/// The first dimension of an argument, and the product of the others.
pub fn rows_and_width(argument: &ArgSpec) -> Result<[usize; 2]> {
    match argument.shape() {
        [rows, row @ ..] => Ok([*rows, row.iter().product()]),
        [] => Err(argument.mismatch("at least one dimension")),
    }
}

/// The rows and columns of an argument whose dimensions are flattened before `axis`, and from it.
pub fn as_matrix(argument: &ArgSpec, axis: i64) -> Result<[usize; 2]> {
    let (before, after) = argument.shape().split_at(argument.axis(axis)?);
    Ok([before.iter().product(), after.iter().product()])
}

/// Describes a first output that has one element for each of the first input's.
pub fn map_first_input(inputs: &[BufferArg], outputs: &mut OutputSpecs) {
    outputs.set_like(0, &inputs[0]);
    outputs.keep_sequences(0, 0);
}
