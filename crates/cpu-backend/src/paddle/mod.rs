//! Paddle's functions, apart from those that share a family with Caffe2's operators.

mod context_projection;
mod cos_sim;
mod inset;
mod mul;
mod row_conv;
mod scale_sub_region;

use anyhow::Result;
use doppio_function_registry::{BufferMut, Mode};

/// An output's elements, ready to be added to in either mode.
fn accumulator<'a>(output: &'a mut BufferMut) -> Result<&'a mut [f32]> {
    let assigns = output.mode() == Mode::Assign;
    let values = output.data_mut()?;
    if assigns {
        values.fill(0.0);
    }
    Ok(values)
}

fn row(matrix: &[f32], index: usize, width: usize) -> &[f32] {
    &matrix[index * width..][..width]
}

fn row_mut(matrix: &mut [f32], index: usize, width: usize) -> &mut [f32] {
    &mut matrix[index * width..][..width]
}

/// Random rows in sequences of many lengths, one of them empty.
#[cfg(any(test, feature = "testing"))]
fn random_sequences(width: usize) -> doppio_tensor::Tensor {
    let mut rows = doppio_function_registry::testing::uniform(&[12, width]);
    rows.set_offsets(&[vec![0, 1, 1, 3, 12]]).expect("the starts end at the last row");
    rows
}
