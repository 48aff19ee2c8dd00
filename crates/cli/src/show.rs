//! Showing named tensors, as text or as JSON.

use std::fmt::Write;

use anyhow::Result;
use doppio::tensor::{ByteString, Tensor, with_dtype};
use serde_json::{Value, json};

/// Each one's name, type and shape, and with `values` its corners as a table.
pub(crate) fn to_text(tensors: &[(String, Tensor)], values: bool) -> Result<String> {
    tensors.iter().map(|(name, tensor)| text_of(name, tensor, values)).collect()
}

/// A list of objects. With `values`, each has its elements in row-major order.
pub(crate) fn to_json(tensors: &[(String, Tensor)], values: bool) -> Result<Value> {
    tensors.iter().map(|(name, tensor)| object_of(name, tensor, values)).collect()
}

/// The element at `index`, in the shortest form that reads back exactly.
fn element(tensor: &Tensor, index: usize) -> Result<String> {
    if let Ok(strings) = tensor.data::<ByteString>() {
        return Ok(Value::from(String::from_utf8_lossy(&strings[index])).to_string());
    }
    with_dtype!(tensor.dtype(), T in every => anyhow::Ok(format!("{:?}", tensor.data::<T>()?[index])))
}

/// All of a short range, or else its two ends with a `None` between them.
fn ends(length: usize, shown: usize) -> Vec<Option<usize>> {
    if length <= shown {
        return (0..length).map(Some).collect();
    }
    let (first, last) = (0..shown / 2 - 1, length + 1 - shown / 2..length);
    first.map(Some).chain([None]).chain(last.map(Some)).collect()
}

fn text_of(name: &str, tensor: &Tensor, values: bool) -> Result<String> {
    let mut text = format!("{name}: {tensor}\n");
    if !values || tensor.is_empty() {
        return Ok(text);
    }
    let width = match *tensor.shape() {
        [_, 1] => 1,
        ref shape => shape.iter().rfind(|&&size| size > 1).copied().unwrap_or(1),
    };
    let mut rows = Vec::new();
    for row in ends(tensor.len() / width, 10) {
        let cell = |column: Option<usize>| match row.zip(column) {
            Some((row, column)) => element(tensor, row * width + column),
            None => Ok("...".to_owned()),
        };
        rows.push(ends(width, 8).into_iter().map(cell).collect::<Result<Vec<_>>>()?);
    }
    let cell_width = rows.iter().flatten().map(String::len).max().unwrap_or(0).min(24);
    for row in rows {
        row.iter().try_for_each(|cell| write!(text, "  {cell:>cell_width$}"))?;
        text.push('\n');
    }
    Ok(text)
}

/// JSON has no NaN or infinity, so those are null.
fn object_of(name: &str, tensor: &Tensor, values: bool) -> Result<Value> {
    let mut object = json!({"name": name, "dtype": tensor.dtype().name(), "shape": tensor.shape()});
    if values {
        let value = |index| Ok(element(tensor, index)?.parse().unwrap_or(Value::Null));
        object["values"] = (0..tensor.len()).map(value).collect::<Result<Vec<_>>>()?.into();
    }
    Ok(object)
}
