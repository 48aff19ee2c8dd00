//! Products with a right operand that is stored as bfloat16, which is the upper half of an `f32`.
//!
//! Most published weights were trained in that type, and lose nothing in it. A product of few rows
//! waits for its weights to come from memory, so half the bytes take about half the time.
//!
//! The panels are those of [`pack`](crate::pack()), and the arithmetic is that of `f32`. A short product
//! widens each vector as it reads it. A tall one would do so for every strip of rows, and take slots
//! from its multiply-adds, so it widens a block at a time into the cache.

use std::ops::Range;

use doppio_simd::{Floats, Isa, Simd, dispatch, with_simd};
use doppio_threads::{pieces, with_scratch};

use crate::driver;
use crate::epilogue::{Epilogue, Target};
use crate::float::{FloatKernel, Stored, tile_shape};
use crate::matrix::Matrix;
use crate::microkernel::TileShape;
use crate::operands::{Lhs, Rhs};
use crate::pack::{pack_in_parts, pack_on_this_thread, with_contiguous_rows};
use crate::product::start_packed;
use crate::schedule::{Packing, for_parts};
use crate::unpacked::multiply_block;

const DROPPED_BITS: u32 = u32::BITS - u16::BITS;

/// Up to this many strips of rows, widening each vector again costs less than storing it once.
const MAX_SHORT_STRIPS: usize = 4;

impl Stored for u16 {
    const HAS_SHALLOW_BLOCKS: bool = false;

    #[inline(always)]
    unsafe fn read<S: Simd>(s: S, from: *const u16) -> S::F32 {
        // SAFETY: the caller vouches for so many elements.
        s.load_bf16(unsafe { std::slice::from_raw_parts(from, S::LANES) })
    }
}

/// Like [`pack`](crate::pack()), but it keeps only the upper half of each element.
pub fn pack(b: Matrix, packed: &mut [u16]) {
    let nr = tile_shape().nr;
    let panel_len = nr * b.rows;
    pack_in_parts(b, packed, &|b, panels| {
        with_scratch(panel_len, |wide: &mut [f32]| {
            for (panel, column) in panels.chunks_mut(panel_len).zip((0..).step_by(nr)) {
                pack_on_this_thread(b.part(0..b.rows, column..b.columns.min(column + nr)), wide);
                for (narrow, wide) in panel.iter_mut().zip(&*wide) {
                    *narrow = (wide.to_bits() >> DROPPED_BITS) as u16;
                }
            }
        });
    });
}

/// [`gemm_packed`](crate::gemm_packed) for a right operand from this module's [`pack`].
pub fn gemm(
    a: Matrix,
    packed: &[u16],
    n: usize,
    c: &mut [f32],
    c_stride: usize,
    epilogue: &Epilogue,
) {
    let m = a.rows;
    let k = a.columns;
    let Some(target) = start_packed([m, k, n], packed.len(), c, c_stride, epilogue) else { return };
    // The methods round differently, so all the rows decide, not a thread's share.
    let is_short = m <= MAX_SHORT_STRIPS * tile_shape().mr;
    let packing = if is_short { Packing::Done } else { Packing::Pending };
    for_parts([m, n], k, packing, &|part, columns| {
        with_contiguous_rows(a.part(part.clone(), 0..k), &mut |lhs, rows| {
            let target = target.at(part.start + rows.start, 0);
            let columns = columns.clone();
            // SAFETY: operands and target were measured, and the parts are disjoint whole panels.
            unsafe {
                if is_short {
                    with_simd!(Isa::current(), |s| {
                        let kernel = FloatKernel::<_, u16>::new(s);
                        driver::multiply(kernel, lhs, packed, 0..rows.len(), columns, &target);
                    });
                } else {
                    multiply_widened(lhs, packed, rows.len(), columns, &target);
                }
            }
        });
    });
}

/// # Safety
/// As for [`multiply_packed`](crate::multiply_packed), with the first `m` rows.
unsafe fn multiply_widened(
    lhs: Lhs,
    packed: &[u16],
    m: usize,
    columns: Range<usize>,
    target: &Target,
) {
    let TileShape { nr, lanes, .. } = tile_shape();
    let k = lhs.k();
    let block_len = driver::block_len::<f32>();
    let nc = (block_len / k / nr).max(1) * nr;
    with_scratch(block_len, |wide: &mut [f32]| {
        // A block is whole panels or a part of one, so it is contiguous, and the next follows it.
        for columns in pieces(columns, nc, nr) {
            let width = columns.len().next_multiple_of(lanes);
            for ks in pieces(0..k, block_len / nr, 1) {
                let start = columns.start * k + ks.start * width;
                let (block, rest) = packed[start..].split_at(ks.len() * width);
                dispatch!(|s| widen(s, block, wide));
                let rhs = Rhs::Packed { start: wide.as_ptr(), k: ks.len(), first_row: 0 };
                let output = target.at(0, columns.start).for_k_block(ks.start == 0, ks.end == k);
                let next_len = rest.len().min(block.len()) / 2;
                let next_block = std::ptr::slice_from_raw_parts(rest.as_ptr().cast(), next_len);
                // SAFETY: the block is a part of the product, and `wide` holds its panels.
                unsafe {
                    multiply_block(lhs.k_block(&ks), rhs, [m, columns.len()], output, next_block)
                };
            }
        }
    });
}

#[inline(always)]
fn widen<S: Simd>(s: S, narrow: &[u16], wide: &mut [f32]) {
    for (wide, narrow) in
        wide[..narrow.len()].chunks_exact_mut(S::LANES).zip(narrow.chunks_exact(S::LANES))
    {
        s.load_bf16(narrow).store(wide);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packed_len;
    use crate::testing::{Cases, Terms, assert_close, for_each_isa};

    #[test]
    fn narrow_weights_give_the_product_of_their_values() {
        let mut cases = Cases::new(6);
        let sizes = [
            [1, 700, 133],
            [5, 33, 300],
            [13, 2500, 70],
            [40, 2500, 70],
            [70, 90, 1000],
            [3, 0, 5],
            [2, 3, 1],
        ];
        for [m, k, n] in sizes {
            let a = cases.values(m * k);
            let mut b = cases.values(k * n);
            b.iter_mut().for_each(|value| *value = f32::from_bits(value.to_bits() & 0xffff_0000));
            let a = Matrix::new(&a, m, k);
            let b = Matrix::new(&b, k, n);
            let dot = |at: usize| {
                (0..k).map(|i| f64::from(a.at(at / n, i) * b.at(i, at % n))).sum::<f64>()
            };
            let product = Vec::from_iter((0..m * n).map(|at| dot(at) as f32));
            let terms = Terms::new(&mut cases, [m, n], true);
            let old = cases.values(m * n);
            let expected = terms.apply(&product, &old, n);
            for_each_isa(|| {
                let mut packed = vec![u16::MAX; packed_len(k, n)];
                pack(b, &mut packed);
                let run = || {
                    let mut c = old.clone();
                    gemm(a, &packed, n, &mut c, n, &terms.epilogue());
                    c
                };
                let shared = run();
                assert_close(&shared, &expected, 3e-7 * (k + 8) as f32, (m, k, n));
                doppio_threads::parallel_for(2, |_| assert!(run() == shared, "{m} {k} {n}"));
            });
        }
    }
}
