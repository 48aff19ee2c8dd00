//! Products whose right operand has not been packed.
//!
//! Here K is the outermost loop, as in Goto's algorithm, and each block of `B` is packed just before
//! it is used. With too few rows in `A` to repay that, the tiles read `B` where it lies.

use std::ops::Range;

use doppio_simd::cache::l1_floats;
use doppio_simd::{Isa, with_simd};
use doppio_threads::{pieces, with_scratch};

use crate::block::Block;
use crate::driver::block_len;
use crate::epilogue::{Epilogue, Target};
use crate::float::{FloatKernel, tile_shape};
use crate::matrix::Matrix;
use crate::microkernel::TileShape;
use crate::operands::{Lhs, Rhs};
use crate::pack::{pack_on_this_thread, with_contiguous_rows};

/// The rows of `B` that the processor's own prefetcher follows at once.
const IN_PLACE_KC: usize = 16;

/// Multiplies on this thread, packing a block of `b` at a time, or only its edge if `in_place`.
///
/// # Safety
/// The operands are not empty, and `target` covers their product and is this call's alone. With
/// `in_place`, the rows of `b` are contiguous.
pub(crate) unsafe fn multiply(a: Matrix, b: Matrix, in_place: bool, target: &Target) {
    let TileShape { mr, nr, lanes } = tile_shape();
    let k = a.columns;
    let n = b.columns;
    let block_len = block_len::<f32>();
    // A strip of `A` may fill three quarters of the first-level cache.
    let max_kc = l1_floats() * 3 / 4 / mr;
    let kc = match b.column_stride {
        _ if in_place => IN_PLACE_KC,
        // A shallow block is wide, and so is read in long stretches.
        1 => max_kc / 4,
        _ => max_kc.min(block_len / nr),
    };
    let in_place_n = if in_place { n / lanes * lanes } else { 0 };
    for ks in pieces(0..k, kc, 1) {
        let target = target.for_k_block(ks.start == 0, ks.end == k);
        with_contiguous_rows(a.part(0..a.rows, ks.clone()), &mut |lhs, rows| {
            let multiply = |rhs, columns: Range<usize>, next_block: &[f32]| {
                let target = target.at(rows.start, columns.start);
                // SAFETY: the block is a part of the product, and `rhs` holds its columns.
                unsafe {
                    multiply_block(lhs, rhs, [rows.len(), columns.len()], target, next_block)
                };
            };
            if in_place_n > 0 {
                let start = b.data[ks.start * b.row_stride..].as_ptr();
                multiply(
                    Rhs::InPlace { start, row_stride: b.row_stride },
                    0..in_place_n,
                    &b.data[..0],
                );
            }
            for columns in pieces(in_place_n..n, block_len / ks.len(), nr) {
                with_scratch(ks.len() * columns.len().next_multiple_of(lanes), |packed| {
                    pack_on_this_thread(b.part(ks.clone(), columns.clone()), packed);
                    let rhs = Rhs::Packed { start: packed.as_ptr(), k: ks.len(), first_row: 0 };
                    // Of a dense transposed matrix, the next block is what follows in memory.
                    let is_dense = b.row_stride == 1 && b.column_stride == ks.len();
                    let rest = b.data.get(columns.end * b.column_stride..).filter(|_| is_dense);
                    let rest = rest.unwrap_or(&packed[..0]);
                    multiply(rhs, columns, &rest[..rest.len().min(packed.len())]);
                });
            }
        });
    }
}

/// [`gemm`](crate::gemm) on this thread, for a `b` that the caller has just written and whose panels
/// fit the first-level cache. It is read where it lies, a panel at a time.
///
/// Neither operand may be empty, both must have contiguous rows, and those of `b` fill whole vectors.
pub fn gemm_in_place(a: Matrix, b: Matrix, c: &mut [f32], c_stride: usize, epilogue: &Epilogue) {
    let TileShape { nr, lanes, .. } = tile_shape();
    assert!(a.rows > 0 && a.columns > 0 && a.columns == b.rows);
    assert!(a.column_stride == 1 && b.column_stride == 1 && b.columns.is_multiple_of(lanes));
    let target = Target::new(c, [a.rows, b.columns], c_stride, epilogue);
    let lhs = Lhs::matrix(a.data.as_ptr(), a.row_stride, a.columns);
    for column in (0..b.columns).step_by(nr) {
        let rhs = Rhs::InPlace { start: b.data[column..].as_ptr(), row_stride: b.row_stride };
        let shape = [a.rows, nr.min(b.columns - column)];
        // SAFETY: the operands and the target were measured, and `c` is borrowed mutably.
        unsafe { multiply_block(lhs, rhs, shape, target.at(0, column), &b.data[..0]) };
    }
}

/// # Safety
/// As for [`Block::multiply`].
pub(crate) unsafe fn multiply_block(
    lhs: Lhs,
    rhs: Rhs<f32>,
    [m, n]: [usize; 2],
    output: Target,
    next_block: *const [f32],
) {
    with_simd!(Isa::current(), |s| {
        let block =
            Block { kernel: FloatKernel::new(s), lhs, rhs, output, rows: 0..m, n, next_block };
        // SAFETY: the contract is the same.
        unsafe { block.multiply() };
    });
}
