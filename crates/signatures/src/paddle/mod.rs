//! Paddle's functions, apart from those that share a family with Caffe2's operators.

mod context_projection;
mod cos_sim;
mod inset;
mod mul;
mod row_conv;
mod scale_sub_region;

use std::ops::Range;

use anyhow::Result;

pub use context_projection::{ContextProjection, ContextProjectionBackward, ContextRow};
pub use cos_sim::{CosSim, CosSimBackward};
use doppio_tensor::DType;
pub use inset::Inset;
pub use mul::MulOp;
pub use row_conv::{RowConv, RowConvGrad};
pub use scale_sub_region::ScaleSubRegion;

use doppio_function_registry::{BufferArg, OutputSpecs};

fn float_dims<const N: usize>(argument: &BufferArg) -> Result<[usize; N]> {
    argument.expect_dtype(&[DType::F32])?;
    argument.dims()
}

/// Describes a gradient that the caller may decline by passing an empty array.
fn set_unless_declined(outputs: &mut OutputSpecs, output: usize, shape: &[usize]) {
    let declined = outputs.given_shape(output).filter(|given| given.contains(&0));
    outputs.set(output, DType::F32, declined.as_deref().unwrap_or(shape));
}

/// Each row of each sequence, with the rows of that sequence. Rows of no width are left out.
pub fn sequence_rows<'a>(
    input: &BufferArg<'a>,
) -> Result<impl Iterator<Item = (Range<usize>, usize)> + use<'a>> {
    let starts = if input.is_empty() { &[] } else { input.starts()? };
    Ok(starts
        .array_windows()
        .flat_map(|&[start, end]| (start..end).map(move |row| (start..end, row))))
}
