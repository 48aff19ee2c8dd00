//! The loops that cut a product with a packed right operand into blocks, for any microkernel.
//!
//! A block of `B` has KC rows and NC columns, and takes a quarter of the second-level cache. The next
//! block, which is prefetched meanwhile, and the rows of `A` and `C` that stream past need the rest.
//! MC rows of `A` meet each block before the next rows do. A Xeon is slow to fetch those rows again,
//! so it takes half as many, and blocks of a third.
//!
//! Unlike in Goto's algorithm, KC is all of K unless a single panel overflows a block. Most products
//! of a net then store each element of `C` once. KC never depends on the number of threads, so the
//! results do not either.

use std::ops::Range;

use doppio_simd::cache::l2_floats;
use doppio_simd::is_xeon;
use doppio_threads::pieces;

use crate::block::Block;
use crate::microkernel::{Microkernel, Output};
use crate::operands::{Lhs, Rhs};

/// Enough strips to repay fetching, or packing, the right operand again.
pub(crate) const MIN_BLOCK_STRIPS: usize = 43;

/// The elements of the right operand in one block.
#[inline]
pub(crate) fn block_len<T>() -> usize {
    let bytes = l2_floats() * size_of::<f32>();
    (if is_xeon() { bytes / 3 } else { bytes / 4 }) / size_of::<T>()
}

/// Multiplies `rows` of `lhs` by `columns` of a packed matrix, on this thread.
///
/// # Safety
/// K is not zero. `columns` starts at a panel, and ends at one or with the matrix. The rest is as
/// for [`Block::multiply`], with `output` at row and column zero.
pub(crate) unsafe fn multiply<K: Microkernel, O: Output<K>>(
    kernel: K,
    lhs: Lhs<K::Lhs>,
    packed: &[K::Rhs],
    rows: Range<usize>,
    columns: Range<usize>,
    output: &O,
) {
    let tile = K::TILE;
    let k = lhs.k();
    let block_len = block_len::<K::Rhs>();
    let nc = block_len / k;
    let min_strips = if is_xeon() { MIN_BLOCK_STRIPS.div_ceil(2) } else { MIN_BLOCK_STRIPS };
    let mc = nc.max(min_strips * tile.mr);
    let kc = if O::ACCUMULATES { block_len / tile.nr } else { k };
    for rows in pieces(rows, mc, tile.mr) {
        for columns in pieces(columns.clone(), nc, tile.nr) {
            let panels = &packed[columns.start * k..];
            for ks in pieces(0..k, kc, lhs.k_unit()) {
                let rest = &panels[ks.end * columns.len()..];
                let block = Block {
                    kernel,
                    lhs: lhs.k_block(&ks),
                    rhs: Rhs::Packed { start: panels.as_ptr(), k, first_row: ks.start },
                    output: output.at(0, columns.start).for_k_block(ks.start == 0, ks.end == k),
                    rows: rows.clone(),
                    n: columns.len(),
                    next_block: &rest[..rest.len().min(ks.len() * columns.len())],
                };
                // SAFETY: the block is a part of what the caller vouches for.
                unsafe { block.multiply() };
            }
        }
    }
}
