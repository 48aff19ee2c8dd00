//! The softmax of "Hierarchical Probabilistic Neural Network Language Model" (Morin and Bengio, 2005).
//!
//! The words are the leaves of a tree. Each inner node chooses among its branches by a softmax, whose
//! logits come from consecutive rows of one matrix of weights.

mod huffman;
mod loss;
mod messages;
mod search;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::{Context, Result};
use doppio_net::{Io, OpContext};
use doppio_tensor::ByteString;
use doppio_tensor::ndarray::aview1;
use prost::Message;

use crate::rows;

/// Keeps the logarithm of a probability finite.
const MIN_PROBABILITY: f32 = 1e-20;

fn message_arg<M: Message + Default>(cx: &OpContext, name: &str) -> Result<M> {
    M::decode(&cx.required_arg::<ByteString>(name)?[..])
        .with_context(|| format!("argument `{name}`"))
}

fn surprise(probability: f32) -> f32 {
    -probability.max(MIN_PROBABILITY).ln()
}

/// The first three inputs.
struct Layer<'a> {
    examples: usize,
    width: usize,
    x: &'a [f32],
    weights: &'a [f32],
    bias: &'a [f32],
}

impl<'a> Layer<'a> {
    fn of(io: &Io<'a>) -> Result<Self> {
        let [x, weights, bias] = io.inputs()?;
        let examples = if x.rank() > 1 { x.shape()[0] } else { 1 };
        let width = if x.rank() > 1 { rows::width(&x) } else { x.len() };
        bias.expect_shape(&[rows::count(weights)?])?;
        if rows::width(&weights) != width {
            return Err(weights.mismatch(format_args!("rows of {width} elements")));
        }
        Ok(Self { examples, width, x: x.data()?, weights: weights.data()?, bias: bias.data()? })
    }

    /// The elements of one row of `x` or of the weights.
    fn row(&self, row: usize) -> Range<usize> {
        row * self.width..(row + 1) * self.width
    }

    /// The rows of the weights that belong to a node.
    fn branches(&self, first: i32, count: usize) -> Result<Range<usize>> {
        let rows = usize::try_from(first).ok().map(|first| first..first + count);
        rows.filter(|rows| rows.end <= self.bias.len()).with_context(|| {
            format!("a node needs {count} rows from {first} on, but there are {}", self.bias.len())
        })
    }

    fn logits(&self, example: usize, branches: Range<usize>) -> impl Iterator<Item = f32> {
        let x = aview1(&self.x[self.row(example)]);
        branches.map(move |row| x.dot(&aview1(&self.weights[self.row(row)])) + self.bias[row])
    }
}

fn softmax(values: &mut [f32]) {
    let max = values.iter().copied().fold(f32::MIN, f32::max);
    values.iter_mut().for_each(|value| *value = (*value - max).exp());
    let sum: f32 = values.iter().sum();
    values.iter_mut().for_each(|value| *value /= sum);
}
