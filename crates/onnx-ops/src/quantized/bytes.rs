//! The operands of the exact integer product, which are bytes less their zero points.

use doppio_kernels::gemm::int8::RhsShape;

use crate::prelude::*;
use crate::support::buffers::{bytes, collect};

/// Products that are worth handing to another thread.
pub(super) const MIN_TASK_PRODUCTS: usize = 1 << 18;

/// The rows of the left operand that are widened together. It is a multiple of a tile's.
pub(super) const BLOCK_ROWS: usize = 48;

/// A tensor of bytes of either sign, with its zero points.
pub(super) struct Codes<'a> {
    pub(super) bytes: &'a [u8],
    /// Flipping its top bit makes a signed byte an unsigned one that is greater by 128.
    flip: u8,
    /// Flipped likewise. There is at least one.
    zero_points: Vec<u8>,
}

impl<'a> Codes<'a> {
    /// Inputs 0 and 1, of which the second has one element or one of these counts.
    pub(super) fn new(inputs: Inputs<'a>, counts: &[usize]) -> Result<Self> {
        let x = inputs.tensor(0)?;
        x.expect_dtype(&[DType::U8, DType::I8])?;
        let flip = if x.dtype() == DType::I8 { 0x80 } else { 0 };
        let mut zero_points = vec![flip];
        if let Some(given) = inputs.optional(1)?.filter(|given| !given.is_empty()) {
            given.expect_dtype(&[x.dtype()]).context("the zero point")?;
            ensure!(
                given.len() == 1 || counts.contains(&given.len()),
                "the zero point {given} does not suit {x}"
            );
            zero_points = collect(bytes(given)?.iter().map(|byte| byte ^ flip))?;
        }
        Ok(Self { bytes: bytes(x)?, flip, zero_points })
    }

    /// What turns a byte into its steps from a zero point. Those repeat if they are too few.
    pub(super) fn centering(&self, zero_point: usize) -> impl Fn(u8) -> i16 + use<> {
        let flip = self.flip;
        let zero_point = i16::from(self.zero_points[zero_point % self.zero_points.len()]);
        move |byte| i16::from(byte ^ flip) - zero_point
    }
}

/// Sizes the output of a routine that packs `count` matrices, and returns their parts of it.
pub(super) fn packed_parts(
    output: &mut Blob,
    count: usize,
    shape: RhsShape,
) -> Result<impl Iterator<Item = &mut [i32]>> {
    let packed = output.tensor_mut().resized::<i32>(&[count, shape.pairs(), shape.padded_n()])?;
    Ok(packed.chunks_mut(shape.packed_len().max(1)))
}

/// Multiplies up to [`BLOCK_ROWS`] rows, which `fill` writes, and hands each row of sums to `take`.
pub(super) fn multiply_block(
    shape: RhsShape,
    packed: &[i32],
    rows: usize,
    mut fill: impl FnMut(usize, &mut [i16]),
    mut take: impl FnMut(usize, &[i32]),
) {
    let stride = shape.padded_n();
    doppio_threads::with_scratch(rows * (stride + shape.pairs()), |scratch: &mut [i32]| {
        let (sums, lhs) = scratch.split_at_mut(rows * stride);
        for (row, pairs) in lhs.chunks_mut(shape.pairs().max(1)).enumerate() {
            fill(row, &mut bytemuck::cast_slice_mut(pairs)[..shape.k]);
        }
        sums.fill(0);
        shape.add_product(rows, [lhs, packed], 0, sums, stride);
        sums.chunks(stride).enumerate().for_each(|(row, sums)| take(row, &sums[..shape.n]));
    });
}
