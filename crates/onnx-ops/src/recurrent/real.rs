//! The two types that a recurrent layer computes in. Only `f32` has tuned kernels.

use std::ops::{Add, Mul, Sub};

use doppio_kernels::elementwise::{Operand, sigmoid, tanh};
use doppio_kernels::gemm::{Epilogue, Matrix, gemm};
use doppio_tensor::Element;

use super::activation::Activation;

pub(super) trait Real:
    Element + Copy + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    fn narrow(value: f64) -> Self;

    /// Adds the product of the rows of `a` and those of `weights`, all of `k` elements, to the rows of
    /// `c`, which lie `stride` apart. `k` is not zero.
    fn add_product(a: &[Self], weights: &[Self], k: usize, c: &mut [Self], stride: usize);

    fn activate(activation: Activation, values: &mut [Self]) {
        map(values, |value| activation.of(value));
    }
}

pub(super) fn map<T: Real>(values: &mut [T], formula: impl Fn(f64) -> f64) {
    values.iter_mut().for_each(|value| *value = T::narrow(formula((*value).into())));
}

impl Real for f32 {
    fn narrow(value: f64) -> Self {
        value as f32
    }

    fn add_product(a: &[Self], weights: &[Self], k: usize, c: &mut [Self], stride: usize) {
        let weights = Matrix::new(weights, weights.len() / k, k).t();
        gemm(Matrix::new(a, a.len() / k, k), weights, c, stride, &Epilogue::ADD);
    }

    fn activate(activation: Activation, values: &mut [Self]) {
        match activation {
            Activation::Sigmoid => sigmoid(&[Operand::Output], values),
            Activation::Tanh => tanh(&[Operand::Output], values),
            _ => map(values, |value| activation.of(value)),
        }
    }
}

impl Real for f64 {
    fn narrow(value: f64) -> Self {
        value
    }

    fn add_product(a: &[Self], weights: &[Self], k: usize, c: &mut [Self], stride: usize) {
        for (row, c) in a.chunks(k).zip(c.chunks_mut(stride)) {
            for (c, weights) in c.iter_mut().zip(weights.chunks(k)) {
                *c += row.iter().zip(weights).map(|(a, weight)| a * weight).sum::<f64>();
            }
        }
    }
}
