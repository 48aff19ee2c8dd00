//! Checks that the functions on `float32` arrays share.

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
