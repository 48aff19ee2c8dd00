//! The three types in which sums of products are computed: `f32` on the tuned kernels, `f64` for
//! other floats, and `i128` for integers, which wrap.

use std::borrow::Cow;

use doppio_kernels::gemm::{Epilogue, Matrix, gemm};
use doppio_signatures::linear::Product;
use doppio_tensor::element_count;

use super::buffers::zeros;
use super::numbers::{floats, integers, store_floats, store_integers};
use crate::prelude::*;

pub(crate) trait Ring: Copy + Default + 'static {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn read(x: &Tensor) -> Result<Cow<'_, [Self]>>;
    /// Sets the elements of `y`, which has its type and shape.
    fn store(values: &[Self], y: &mut Tensor) -> Result<()>;

    fn zeros(shape: &[usize]) -> Result<Vec<Self>> {
        zeros(element_count(shape)?)
    }

    /// Sets `c`, which is not empty, to the product of the matrices that `a` and `b` start with.
    fn multiply(product: Product, a: &[Self], b: &[Self], c: &mut [Self]) {
        let [[a_row, a_column], [b_row, b_column]] = strides(product);
        for (index, result) in c.iter_mut().enumerate() {
            cancellation_point(product.depth);
            let row = index / product.columns;
            let column = index % product.columns;
            let term =
                |k: usize| a[row * a_row + k * a_column].times(b[k * b_row + column * b_column]);
            *result = (0..product.depth).map(term).fold(Self::default(), Self::plus);
        }
    }
}

/// The steps between the rows, and between the columns, of each operand.
fn strides(Product { rows, depth, columns, transposed }: Product) -> [[usize; 2]; 2] {
    [
        if transposed[0] { [1, rows] } else { [depth, 1] },
        if transposed[1] { [1, depth] } else { [columns, 1] },
    ]
}

/// Evaluates `$body` with `$T` as the [`Ring`] for elements of this type.
macro_rules! with_ring {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            DType::F32 => {
                type $T = f32;
                $body
            }
            dtype if $crate::support::numbers::is_integer(dtype) => {
                type $T = i128;
                $body
            }
            _ => {
                type $T = f64;
                $body
            }
        }
    };
}

pub(crate) use with_ring;

impl Ring for f32 {
    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn read(x: &Tensor) -> Result<Cow<'_, [Self]>> {
        Ok(x.data()?.into())
    }

    fn store(values: &[Self], y: &mut Tensor) -> Result<()> {
        y.data_mut()?.copy_from_slice(values);
        Ok(())
    }

    fn multiply(product: Product, a: &[Self], b: &[Self], c: &mut [Self]) {
        let [[a_row, a_column], [b_row, b_column]] = strides(product);
        let a = Matrix::strided(a, product.rows, product.depth, a_row, a_column);
        let b = Matrix::strided(b, product.depth, product.columns, b_row, b_column);
        gemm(a, b, c, product.columns, &Epilogue::ASSIGN);
    }
}

impl Ring for f64 {
    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn read(x: &Tensor) -> Result<Cow<'_, [Self]>> {
        Ok(if x.dtype() == DType::F64 { x.data()?.into() } else { floats(x)?.into() })
    }

    fn store(values: &[Self], y: &mut Tensor) -> Result<()> {
        store_floats(values, y)
    }
}

impl Ring for i128 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn read(x: &Tensor) -> Result<Cow<'_, [Self]>> {
        Ok(integers(x)?.into())
    }

    fn store(values: &[Self], y: &mut Tensor) -> Result<()> {
        store_integers(values, y)
    }
}
