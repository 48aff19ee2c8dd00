//! Products of `f32` matrices, and the choice of a method for each.
//!
//! Only the operands decide, never the threads. A left operand of many zeros goes to `skipping`, and
//! a thin product with a long K to `dot`. All others are shared between the threads and tiled.

use doppio_simd::{Simd, dispatch};
use doppio_threads::{free_threads, parallel_ranges};

use crate::epilogue::{Epilogue, Target};
use crate::finiteness::Finiteness;
use crate::float::{multiply_packed, tile_shape};
use crate::matrix::Matrix;
use crate::pack::{packed_len, with_contiguous_rows};
use crate::schedule::{MIN_TASK_PRODUCTS, Packing, for_parts};
use crate::skipping::{self, Source};
use crate::{dot, unpacked};

/// Stores `a * b` through `epilogue` into `c`, whose rows lie `c_stride` apart.
pub fn gemm(a: Matrix, b: Matrix, c: &mut [f32], c_stride: usize, epilogue: &Epilogue) {
    let target = Target::new(c, [a.rows, b.columns], c_stride, epilogue);
    // SAFETY: the target was measured for this product, and `c` is borrowed mutably.
    unsafe { multiply(a, b, &target) }
}

/// [`gemm`] with a right operand of `n` columns that [`pack`](crate::pack()) has prepared.
pub fn gemm_packed(
    a: Matrix,
    packed: &[f32],
    finiteness: Finiteness,
    n: usize,
    c: &mut [f32],
    c_stride: usize,
    epilogue: &Epilogue,
) {
    let m = a.rows;
    let k = a.columns;
    let Some(target) = start_packed([m, k, n], packed.len(), c, c_stride, epilogue) else { return };
    let mut columns_done = 0;
    if skipping::suits(a, n) {
        // SAFETY: operands and target were measured, and `c` is borrowed mutably.
        columns_done =
            unsafe { skipping::multiply(a, Source::Packed(packed, finiteness), n, &target) };
    }
    if columns_done == n {
        return;
    }
    let packed = &packed[columns_done * k..];
    for_parts([m, n - columns_done], k, Packing::Done, &|part, columns| {
        with_contiguous_rows(a.part(part.clone(), 0..k), &mut |lhs, rows| {
            let target = target.at(part.start + rows.start, columns_done);
            // SAFETY: operands and target were measured, and the parts are disjoint whole panels.
            unsafe { multiply_packed(lhs, packed, 0..rows.len(), columns.clone(), &target) };
        });
    });
}

/// Checks a product whose packed operand has `len` elements, and gives its target. If there is nothing
/// to multiply, it stores the result instead.
#[inline]
pub(crate) fn start_packed(
    [m, k, n]: [usize; 3],
    len: usize,
    c: &mut [f32],
    c_stride: usize,
    epilogue: &Epilogue,
) -> Option<Target> {
    assert_eq!(len, packed_len(k, n), "wrong length for a packed matrix");
    let target = Target::new(c, [m, n], c_stride, epilogue);
    if m == 0 || len == 0 {
        // SAFETY: the target was measured for this shape, and `c` is borrowed mutably.
        unsafe { store_zeros([m, n], &target) };
        return None;
    }
    Some(target)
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
    let m = a.rows;
    let n = b.columns;
    if m == 0 || n == 0 {
        return;
    }
    let target = Target::new(c, [batch.saturating_mul(m), n], n, epilogue);
    let products = (m * n).saturating_mul(a.columns.max(1));
    // A few large products are better shared out one at a time.
    let one_at_a_time = products >= 8 * MIN_TASK_PRODUCTS && batch < 4 * free_threads();
    let min_batch = if one_at_a_time { batch } else { MIN_TASK_PRODUCTS.div_ceil(products) };
    parallel_ranges(batch, min_batch, |indices| {
        for index in indices {
            let (a, b) = operands(index);
            assert_eq!([a.rows, b.columns], [m, n], "the products differ in shape");
            // SAFETY: the target was measured for the batch, and each index has its own rows.
            unsafe { multiply(a, b, &target.at(index * m, 0)) };
        }
    });
}

/// # Safety
/// `target` covers the product and is this call's alone.
unsafe fn multiply(a: Matrix, b: Matrix, target: &Target) {
    assert_eq!(a.columns, b.rows, "the operands differ in K");
    let m = a.rows;
    let k = a.columns;
    let n = b.columns;
    // SAFETY: each path covers the same product, in parts that are disjoint.
    unsafe {
        if m == 0 || n == 0 || k == 0 {
            store_zeros([m, n], target);
        } else if skipping::suits(a, n) {
            let columns_done = skipping::multiply(a, Source::Unpacked(b), n, target);
            if columns_done < n {
                multiply(a, b.part(0..k, columns_done..n), &target.at(0, columns_done));
            }
        } else if dot::suits(a, b) {
            dot::multiply(a, b, target);
        } else if n == 1 && m > 1 && a.row_stride == 1 && target.stride() == 1 {
            // A contiguous column is also a row, which fills the vectors.
            multiply(b.t(), a.t(), &target.column_as_row());
        } else {
            let in_place = m <= tile_shape().mr && b.column_stride == 1;
            for_parts([m, n], k, Packing::Pending, &|rows, columns| {
                let target = target.at(rows.start, columns.start);
                unpacked::multiply(a.part(rows, 0..k), b.part(0..k, columns), in_place, &target);
            });
        }
    }
}

/// Stores a product whose K is zero.
///
/// # Safety
/// `target` covers the shape and is this call's alone.
pub unsafe fn store_zeros([m, n]: [usize; 2], target: &Target) {
    if m == 0 {
        return;
    }
    for column in 0..n {
        for row in 0..m {
            // SAFETY: the element lies in the target.
            dispatch!(|s| unsafe { target.store(s, row, column, s.zero(), 1) });
        }
    }
}
