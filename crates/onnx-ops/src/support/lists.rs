//! The lists in attributes, as tensors of one dimension.

use crate::prelude::*;

/// The list in the attribute `strings` or else in `integers`, as a vector.
pub(crate) fn strings_or_integers(node: &Node, strings: &str, integers: &str) -> Result<Tensor> {
    let texts: Vec<String> = node.attr_or(strings, Vec::new())?;
    let numbers: Vec<i64> = node.attr_or(integers, Vec::new())?;
    ensure!(
        texts.is_empty() != numbers.is_empty(),
        "expected one of the attributes `{strings}` and `{integers}`"
    );
    if texts.is_empty() { vector(&numbers) } else { string_vector(texts) }
}

pub(crate) fn vector<T: doppio_tensor::Element>(values: &[T]) -> Result<Tensor> {
    Tensor::from_slice(&[values.len()], values)
}

pub(crate) fn string_vector(texts: Vec<String>) -> Result<Tensor> {
    vector(&Vec::from_iter(texts.into_iter().map(String::into_bytes)))
}
