//! For writing plain references element by element, in double precision.

use anyhow::Result;
use doppio_function_registry::__private::as_f64;
use doppio_tensor::{Tensor, with_dtype};

/// The elements of the first `N` tensors. Those that are missing are empty.
pub(crate) fn values<const N: usize>(tensors: &[Tensor]) -> [Vec<f64>; N] {
    std::array::from_fn(|index| {
        tensors.get(index).map_or(Ok(Vec::new()), as_f64).expect("cases hold numbers")
    })
}

/// Sets each element of a float tensor from its flat index.
pub(crate) fn fill(tensor: &mut Tensor, element: impl Fn(usize) -> f64) -> Result<()> {
    with_dtype!(tensor.dtype(), T in [f32, f64] => {
        for (index, value) in tensor.data_mut::<T>()?.iter_mut().enumerate() {
            *value = element(index) as T;
        }
        Ok(())
    })
}

/// The sum of a term for each index below `count`.
pub(crate) fn sum(count: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..count).map(term).sum()
}

/// A vector of these values.
pub(crate) fn vector<T: doppio_tensor::Element>(values: &[T]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).expect("cases are small")
}
