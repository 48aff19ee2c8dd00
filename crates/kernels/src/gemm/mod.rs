//! Products of `f32` matrices. Every function panics if shapes and slices disagree.

mod dot;
mod epilogue;
mod finiteness;
mod lean_tile;
mod matrix;
mod operands;
mod pack;
pub(crate) mod schedule;
pub(crate) mod skipping;
#[cfg(test)]
mod tests;
pub(crate) mod tile;

pub(crate) use epilogue::Target;
pub use epilogue::{Bias, Epilogue};
pub use finiteness::Finiteness;
pub use matrix::Matrix;
pub(crate) use matrix::extent;
pub use pack::{pack, packed_len};
use schedule::{
    MIN_TASK_PRODUCTS, Packing, for_parts, multiply_packed, multiply_unpacked, with_contiguous_rows,
};
use skipping::Source;
use tile::TILE_ROWS;

use crate::simd::{Simd, dispatch};
use crate::threads::parallel_ranges;

/// Stores `a * b` through `epilogue` into `c`, whose rows lie `c_stride` apart.
pub fn gemm(a: Matrix, b: Matrix, c: &mut [f32], c_stride: usize, epilogue: &Epilogue) {
    let target = Target::new(c, [a.rows, b.columns], c_stride, epilogue);
    // SAFETY: the target was measured for this product, and `c` is borrowed mutably.
    unsafe { multiply(a, b, &target) }
}

/// [`gemm`] with a right operand of `columns` columns that [`pack`] has prepared.
pub fn gemm_packed(
    a: Matrix,
    packed: &[f32],
    finiteness: Finiteness,
    columns: usize,
    c: &mut [f32],
    c_stride: usize,
    epilogue: &Epilogue,
) {
    assert_eq!(packed.len(), packed_len(a.columns, columns), "wrong length for a packed matrix");
    let shape = [a.rows, columns];
    let target = Target::new(c, shape, c_stride, epilogue);
    if a.rows == 0 || packed.is_empty() {
        // SAFETY: the target was measured for this shape, and `c` is borrowed mutably.
        return unsafe { store_zeros(shape, &target) };
    }
    let mut done = 0;
    if skipping::suits(a, columns) {
        // SAFETY: operands and target were measured, and `c` is borrowed mutably.
        done =
            unsafe { skipping::multiply(a, Source::Packed(packed, finiteness), columns, &target) };
    }
    if done == columns {
        return;
    }
    let (packed, target) = (&packed[done * a.columns..], target.at(0, done));
    for_parts([a.rows, columns - done], a.columns, Packing::Done, &|part, columns| {
        with_contiguous_rows(a.part(part.clone(), 0..a.columns), &mut |left, rows| {
            let target = target.at(part.start + rows.start, 0);
            // SAFETY: operands and target were measured, and the parts are disjoint whole panels.
            unsafe { multiply_packed(left, packed, 0..rows.len(), columns.clone(), &target) };
        });
    });
}

/// Stores `batch` products of one shape, whose operands `operands` gives by index, one after
/// another into `c`. The epilogue treats them as one tall matrix.
pub fn gemm_batched<'a>(
    batch: usize,
    operands: impl Fn(usize) -> (Matrix<'a>, Matrix<'a>) + Sync,
    c: &mut [f32],
    epilogue: &Epilogue,
) {
    multiply_batch(batch, &operands, c, epilogue);
}

fn multiply_batch<'a>(
    batch: usize,
    operands: &(dyn Fn(usize) -> (Matrix<'a>, Matrix<'a>) + Sync),
    c: &mut [f32],
    epilogue: &Epilogue,
) {
    if batch == 0 {
        return;
    }
    let (a, b) = operands(0);
    let (rows, columns) = (a.rows, b.columns);
    if rows == 0 || columns == 0 {
        return;
    }
    let target = Target::new(c, [batch.saturating_mul(rows), columns], columns, epilogue);
    let products = (rows * columns).saturating_mul(a.columns.max(1));
    // A few large products are better shared out one at a time.
    let one_at_a_time = batch < 4 * crate::num_threads() && products >= 8 * MIN_TASK_PRODUCTS;
    let min_batch = if one_at_a_time { batch } else { MIN_TASK_PRODUCTS.div_ceil(products) };
    parallel_ranges(batch, min_batch, |indices| {
        for index in indices {
            let (a, b) = operands(index);
            assert_eq!((a.rows, b.columns), (rows, columns), "the products differ in shape");
            // SAFETY: the target was measured for the batch, and each index has its own rows.
            unsafe { multiply(a, b, &target.at(index * rows, 0)) };
        }
    });
}

/// # Safety
/// `target` covers the product and is this call's alone.
unsafe fn multiply(a: Matrix, b: Matrix, target: &Target) {
    assert_eq!(a.columns, b.rows, "the operands differ in depth");
    let shape = [a.rows, b.columns];
    // SAFETY: each path covers the same product, in parts that are disjoint.
    unsafe {
        if a.rows == 0 || b.columns == 0 || a.columns == 0 {
            store_zeros(shape, target);
        } else if skipping::suits(a, b.columns) {
            let done = skipping::multiply(a, Source::Plain(b), b.columns, target);
            if done < b.columns {
                multiply(a, b.part(0..b.rows, done..b.columns), &target.at(0, done));
            }
        } else if dot::suits(a, b) {
            dot::multiply(a, b, target);
        } else if b.columns == 1 && a.rows > 1 && a.row_stride == 1 && target.stride == 1 {
            // A contiguous column is also a row, which fills the vectors.
            let (row_bias, column_bias) = (target.column_bias, target.row_bias);
            multiply(b.t(), a.t(), &Target { row_bias, column_bias, ..*target });
        } else {
            let in_place = a.rows <= TILE_ROWS && b.column_stride == 1;
            for_parts(shape, a.columns, Packing::Pending, &|rows, columns| {
                let target = target.at(rows.start, columns.start);
                multiply_unpacked(
                    a.part(rows, 0..a.columns),
                    b.part(0..b.rows, columns),
                    in_place,
                    &target,
                );
            });
        }
    }
}

/// Stores a product of no depth.
///
/// # Safety
/// `target` covers the shape and is this call's alone.
pub(crate) unsafe fn store_zeros([rows, columns]: [usize; 2], target: &Target) {
    for column in 0..if rows == 0 { 0 } else { columns } {
        for row in 0..rows {
            // SAFETY: the element lies in the target.
            dispatch!(|s| unsafe { target.store(s, row, column, s.zero(), 1) });
        }
    }
}
