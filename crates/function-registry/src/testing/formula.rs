//! References that are formulas in `f64`, whatever the types of the tensors.

use anyhow::Result;
use doppio_tensor::ndarray::ArrayD;
use doppio_tensor::{DType, Tensor, f16, with_dtype};

/// The elements of a tensor of numbers or flags.
pub fn as_f64(tensor: &Tensor) -> Result<Vec<f64>> {
    match tensor.dtype() {
        DType::F16 => Ok(tensor.data::<f16>()?.iter().map(|value| value.to_f64()).collect()),
        DType::F64 => Ok(tensor.data()?.to_vec()),
        DType::Bool => Ok(tensor.data::<bool>()?.iter().map(|&flag| flag.into()).collect()),
        other => with_dtype!(other, T in [f32, i8, i16, i32, i64, u8, u16, u32, u64] => {
            Ok(tensor.data::<T>()?.iter().map(|&value| value as f64).collect())
        }),
    }
}

fn widened(tensor: &Tensor) -> Result<ArrayD<f64>> {
    Ok(ArrayD::from_shape_vec(tensor.shape(), as_f64(tensor)?)?)
}

fn narrowed(values: &ArrayD<f64>, dtype: DType) -> Result<Tensor> {
    match dtype {
        DType::Bool => Tensor::from_array(&values.mapv(|x| x != 0.0)),
        DType::F16 => Tensor::from_array(&values.mapv(f16::from_f64)),
        DType::F64 => Tensor::from_array(values),
        other => with_dtype!(other, T in [f32, i8, i16, i32, i64, u8, u16] => {
            Tensor::from_array(&values.mapv(|x| x as T))
        }),
    }
}

/// The reference that stores `compute` of the inputs in the first output.
pub fn reference(
    compute: impl Fn(&[ArrayD<f64>]) -> ArrayD<f64>,
) -> impl Fn(&[Tensor], &mut [Tensor]) -> Result<()> {
    move |inputs, outputs| {
        let inputs = inputs.iter().map(widened).collect::<Result<Vec<_>>>()?;
        outputs[0] = narrowed(&compute(&inputs), outputs[0].dtype())?;
        Ok(())
    }
}

/// `change` of each element of a test tensor, as another type.
pub fn converted(tensor: &Tensor, dtype: DType, change: fn(f64) -> f64) -> Tensor {
    widened(tensor)
        .and_then(|values| narrowed(&values.mapv(change), dtype))
        .expect("test tensors hold numbers")
}
