//! Exact products of quantised bytes, whose sums go to a function of the caller's.
//!
//! A byte less its zero point needs nine bits, so both operands hold `i16`. Neighbours along K form a
//! pair in one `i32`, and one step of the microkernel adds both of their products to a 32-bit sum:
//! by `vpdpwssd` where the processor has VNNI. Nothing saturates, as it would in `vpmaddubsw`.
//!
//! A K above [`EXACT_K`] could overflow the sums, so such a matrix is packed and multiplied as several
//! blocks along K.

use std::ops::Range;

use doppio_simd::{Ints, Isa, Simd, with_simd};

use crate::matrix::extent;
use crate::microkernel::{Microkernel, Output, TileShape};
use crate::operands::Lhs;
use crate::words::{multiply_pairs, tile_for};

/// So many products of two bytes, less their zero points, always fit an `i32`.
pub const EXACT_K: usize = 1 << 15;

/// The tile of products of bytes on this processor.
#[inline]
pub fn tile_shape() -> TileShape {
    tile_for(Isa::current().set())
}

/// Subtracts the zero point from each byte.
#[inline(always)]
pub fn center(bytes: &[u8], zero_point: u8, to: &mut [i16]) {
    for (to, &byte) in to.iter_mut().zip(bytes) {
        *to = i16::from(byte) - i16::from(zero_point);
    }
}

/// The size of a right operand. The left one is dense, with [`Self::pairs`] pairs in a row.
#[derive(Clone, Copy, Debug)]
pub struct RhsShape {
    /// The rows.
    pub k: usize,
    /// The columns.
    pub n: usize,
}

impl RhsShape {
    /// The pairs along K. Half of the last one may be spare: it is zero on the right.
    #[inline(always)]
    pub fn pairs(self) -> usize {
        self.k.div_ceil(2)
    }

    /// The columns with the zeros that fill the last panel.
    #[inline]
    pub fn padded_n(self) -> usize {
        self.n.next_multiple_of(tile_shape().nr)
    }

    /// The elements that [`Self::pack`] fills.
    #[inline]
    pub fn packed_len(self) -> usize {
        self.pairs() * self.padded_n()
    }

    /// The pairs of each block along K.
    fn k_blocks(self) -> impl Iterator<Item = Range<usize>> {
        const PAIRS: usize = EXACT_K / 2;
        (0..self.pairs()).step_by(PAIRS).map(move |start| start..self.pairs().min(start + PAIRS))
    }

    /// Fills `packed` with `element(row, column)`.
    pub fn pack(self, packed: &mut [i32], element: impl Fn(usize, usize) -> i16) {
        let nr = tile_shape().nr;
        packed.fill(0);
        let packed: &mut [[i16; 2]] = bytemuck::cast_slice_mut(packed);
        for pairs in self.k_blocks() {
            let panels = &mut packed[pairs.start * self.padded_n()..];
            for column in 0..self.n {
                let first = column / nr * pairs.len() * nr + column % nr;
                for row in 2 * pairs.start..self.k.min(2 * pairs.end) {
                    panels[first + (row / 2 - pairs.start) * nr][row % 2] = element(row, column);
                }
            }
        }
    }

    /// Multiplies `m` rows on this thread. For each block along K, it calls `take` with `out`, each row,
    /// the first column of each panel, and the sums there. `take` must be `#[inline(always)]`.
    pub fn multiply<S: Simd, T>(
        self,
        s: S,
        m: usize,
        [a, packed]: [&[i32]; 2],
        out: &mut [T],
        take: impl Fn(&mut [T], usize, usize, [S::I32; 2]) + Copy,
    ) {
        let n = self.n.next_multiple_of(const { tile_for(S::SET).nr });
        assert!(a.len() >= extent([m, self.pairs()], [self.pairs(), 1]), "left operand too short");
        assert!(packed.len() >= self.pairs().saturating_mul(n), "right operand too short");
        let output = Callback { take, out, row: 0, column: 0 };
        for pairs in self.k_blocks() {
            let lhs = Lhs::matrix(a.as_ptr().wrapping_add(pairs.start), self.pairs(), pairs.len());
            let panels = &packed[pairs.start * n..];
            // SAFETY: both operands were just measured, and only `output` refers to `out`.
            unsafe { multiply_pairs(s, lhs, panels, 0..m, 0..n, &output) };
        }
    }

    /// Adds the product of `m` rows to `sums`, whose rows lie `stride` apart. The sum of each block
    /// along K first drops its last `headroom` bits.
    ///
    /// Each row gets zeros added up to [`Self::padded_n`], so the last one needs room for those.
    pub fn add_product(
        self,
        m: usize,
        [a, packed]: [&[i32]; 2],
        headroom: i32,
        sums: &mut [i32],
        stride: usize,
    ) {
        with_simd!(Isa::current(), |s| self.add_product_with(
            s,
            m,
            [a, packed],
            headroom,
            sums,
            stride
        ));
    }

    fn add_product_with<S: Simd>(
        self,
        s: S,
        m: usize,
        [a, packed]: [&[i32]; 2],
        headroom: i32,
        sums: &mut [i32],
        stride: usize,
    ) {
        self.multiply(
            s,
            m,
            [a, packed],
            sums,
            #[inline(always)]
            move |sums, row, column, products| {
                for (index, product) in products.into_iter().enumerate() {
                    let sums = &mut sums[row * stride + column + index * S::LANES..];
                    (s.load_i32(sums) + product.shift_right(headroom)).store(sums);
                }
            },
        );
    }
}

/// An output that hands its sums to a function. The function is held by value, apart from the memory
/// that it writes, so that what it has captured can stay in registers.
struct Callback<T, F> {
    take: F,
    out: *mut [T],
    row: usize,
    column: usize,
}

impl<T, F: Copy> Clone for Callback<T, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, F: Copy> Copy for Callback<T, F> {}

impl<K: Microkernel, T, F: Fn(&mut [T], usize, usize, K::Sums) + Copy> Output<K>
    for Callback<T, F>
{
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> Self {
        Self { row: self.row + row, column: self.column + column, ..*self }
    }

    #[inline(always)]
    unsafe fn finish_vector(&self, _: K, row: usize, column: usize, sums: K::Sums, _count: usize) {
        // SAFETY: the memory outlives the product, which runs on one thread.
        (self.take)(unsafe { &mut *self.out }, self.row + row, self.column + column, sums);
    }
}

#[cfg(test)]
mod tests {
    use super::{EXACT_K, RhsShape};
    use crate::testing::{Cases, for_each_isa};

    #[test]
    fn products_of_pairs_are_exact() {
        let mut cases = Cases::new(1);
        let small = (0..60).map(|_| [0..=14, 0..=40, 0..=70].map(|range| cases.size(range)));
        let large = [[300, 701, 200], [7, 2 * EXACT_K + 3, 35]];
        for [m, k, n] in Vec::from_iter(small.chain(large)) {
            let shape = RhsShape { k, n };
            let row_len = 2 * shape.pairs();
            let mut centered =
                |len| Vec::from_iter((0..len).map(|_| cases.size(0..=510) as i16 - 255));
            let a = centered(m * row_len);
            let b = centered(k * n);
            let dot = |at: usize| {
                let terms = (0..k)
                    .map(|i| i32::from(a[at / n * row_len + i]) * i32::from(b[i * n + at % n]));
                terms.sum::<i32>()
            };
            let expected = Vec::from_iter((0..m * n).map(dot));
            let a: Vec<i32> = bytemuck::pod_collect_to_vec(&a);
            for_each_isa(|| {
                let mut packed = vec![-1; shape.packed_len()];
                shape.pack(&mut packed, |row, column| b[row * n + column]);
                let mut sums = vec![0; m * n + shape.padded_n()];
                shape.add_product(m, [&a, &packed], 0, &mut sums, n);
                let (product, padding) = sums.split_at(m * n);
                assert!(product == expected && padding.iter().all(|&sum| sum == 0), "{m} {k} {n}");
            });
        }
    }
}
