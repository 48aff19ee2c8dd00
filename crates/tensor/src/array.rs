//! Conversions to and from `ndarray`.

use anyhow::Result;
use ndarray::{ArrayRef, ArrayViewD, ArrayViewMutD, Dimension};

use crate::{Element, Tensor};

impl Tensor {
    /// A copy of an array with any strides.
    pub fn from_array<T: Element, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Self> {
        let mut tensor = Self::default();
        tensor.assign_array(array)?;
        Ok(tensor)
    }

    /// Replaces the contents with a copy of an array with any strides.
    pub fn assign_array<T: Element, D: Dimension>(&mut self, array: &ArrayRef<T, D>) -> Result<()> {
        let target = self.resized::<T>(array.shape())?;
        match array.as_slice() {
            Some(values) => target.clone_from_slice(values),
            None => ndarray::ArrayViewMut::from_shape(array.raw_dim(), target)?.assign(array),
        }
        Ok(())
    }

    /// The elements as an array, without copying.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        Ok(ArrayViewD::from_shape(self.shape(), self.data()?)?)
    }

    /// Like [`view`](Self::view), for writing.
    pub fn view_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        let shape = self.shape.clone();
        Ok(ArrayViewMutD::from_shape(&shape[..], self.data_mut()?)?)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn strided_arrays_arrive_in_row_major_order_and_views_write_through() {
        let mut tensor = Tensor::from_array(&array![[1, 2, 3], [4, 5, 6]].t()).unwrap();
        tensor.view_mut::<i32>().unwrap()[[2, 0]] = 9;
        assert_eq!(tensor, Tensor::from_slice(&[3, 2], &[1, 4, 2, 5, 9, 6]).unwrap());
    }
}
