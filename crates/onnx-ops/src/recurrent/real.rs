//! The two types that a recurrent layer computes in. Only `f32` has tuned kernels.

use std::ops::{Add, Mul, Range, Sub};
use std::sync::Arc;

use doppio_kernels::elementwise::{Operand, sigmoid, tanh};
use doppio_kernels::gemm::{Bias, Epilogue};
use doppio_kernels::recurrent::PackedWeights;
use doppio_tensor::Element;

use super::activation::Activation;
use crate::prelude::*;

pub(super) trait Real:
    Element + Copy + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// Weights with a row for each sum, in the form that products read.
    type Matrix<'a>;

    fn narrow(value: f64) -> Self;

    /// The elements for a tuned kernel, if there is one for this type.
    fn as_floats(values: &mut [Self]) -> Option<&mut [f32]>;

    /// Some `rows` of `weights`, each of `depth` elements.
    fn matrix(weights: &Tensor, rows: Range<usize>, depth: usize) -> Result<Self::Matrix<'_>>;

    /// Adds the sums over each of the `rows` of `x` to `bias`, or else to what `sums` has. The rows
    /// of `sums` lie `stride` apart.
    fn add_product(
        x: &[Self],
        rows: usize,
        weights: &Self::Matrix<'_>,
        bias: Option<&[Self]>,
        sums: &mut [Self],
        stride: usize,
    );

    fn activate(activation: Activation, values: &mut [Self]) {
        match (activation, Self::as_floats(values)) {
            (Activation::Sigmoid, Some(values)) => sigmoid(&[Operand::Output], values),
            (Activation::Tanh, Some(values)) => tanh(&[Operand::Output], values),
            _ => map(values, |value| activation.of(value)),
        }
    }
}

pub(super) fn map<T: Real>(values: &mut [T], formula: impl Fn(f64) -> f64) {
    values.iter_mut().for_each(|value| *value = T::narrow(formula((*value).into())));
}

impl Real for f32 {
    /// It stays with the tensor, so constant weights are packed once.
    type Matrix<'a> = Arc<PackedWeights>;

    fn narrow(value: f64) -> Self {
        value as f32
    }

    fn as_floats(values: &mut [Self]) -> Option<&mut [f32]> {
        Some(values)
    }

    fn matrix(weights: &Tensor, rows: Range<usize>, depth: usize) -> Result<Self::Matrix<'_>> {
        let values = &weights.data()?[rows.start * depth..];
        let key = (rows.start as u64) << 32 | rows.len() as u64;
        let pack = |packed: &mut PackedWeights| packed.pack(values, [rows.len(), depth]);
        Ok(weights.derived().get(key, pack))
    }

    fn add_product(
        x: &[Self],
        rows: usize,
        weights: &Self::Matrix<'_>,
        bias: Option<&[Self]>,
        sums: &mut [Self],
        stride: usize,
    ) {
        let with_bias = |bias| Epilogue { bias: Bias::Columns(bias), ..Epilogue::ASSIGN };
        weights.apply(x, rows, sums, stride, &bias.map_or(Epilogue::ADD, with_bias));
    }
}

impl Real for f64 {
    /// The elements, and the numbers of rows and columns.
    type Matrix<'a> = (&'a [f64], [usize; 2]);

    fn narrow(value: f64) -> Self {
        value
    }

    fn as_floats(_: &mut [Self]) -> Option<&mut [f32]> {
        None
    }

    fn matrix(weights: &Tensor, rows: Range<usize>, depth: usize) -> Result<Self::Matrix<'_>> {
        Ok((&weights.data()?[rows.start * depth..], [rows.len(), depth]))
    }

    fn add_product(
        x: &[Self],
        rows: usize,
        &(weights, [count, depth]): &Self::Matrix<'_>,
        bias: Option<&[Self]>,
        sums: &mut [Self],
        stride: usize,
    ) {
        for (row, sums) in sums.chunks_mut(stride).take(rows).enumerate() {
            cancellation_point(count * depth);
            let x = &x[row * depth..][..depth];
            for (column, sum) in sums[..count].iter_mut().enumerate() {
                let products = x.iter().zip(&weights[column * depth..]).map(|(x, w)| x * w);
                *sum = bias.map_or(*sum, |bias| bias[column]) + products.sum::<f64>();
            }
        }
    }
}
