//! Products with a right operand of 2, 4 or 8 bits, which has a scale for each block along K.
//!
//! The weights stay as they are stored. A product of a few rows is bound by reading them, so it
//! widens 4-bit codes in registers. Any other decodes a panel of columns at a time, for `gemm`.

use doppio_gemm::{Epilogue, Matrix, gemm};
use doppio_simd::{Floats, Ints, MAX_LANES, Simd, dispatch};
use doppio_threads::{min_task_rows, parallel_chunks, with_scratch};

/// From so many rows on, decoding a panel once is cheaper than widening it for each.
const MIN_PANEL_ROWS: usize = 6;

/// The columns that are decoded together.
const PANEL_COLUMNS: usize = 192;

/// A matrix of K by N, stored column after column. Code `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug)]
pub struct BlockMatrix<'a> {
    /// The rows. The last block of a column is stored whole, even if it has fewer.
    pub k: usize,
    /// The columns.
    pub n: usize,
    /// The width of a code: 2, 4 or 8.
    pub bits: usize,
    /// The codes in a block: a power of two from 16.
    pub block_len: usize,
    /// Each byte has its first code in its low bits.
    pub codes: &'a [u8],
    /// One for each block.
    pub scales: &'a [f32],
    /// One for each block, or else the middle code for all.
    pub zero_points: Option<&'a [f32]>,
}

impl<'a> BlockMatrix<'a> {
    /// Stores the product of the rows of `a` and this matrix in `c`. Panics if lengths disagree.
    pub fn multiply(&self, a: &[f32], c: &mut [f32]) {
        if c.is_empty() || self.k == 0 {
            return c.fill(0.0);
        }
        let m = c.len() / self.n;
        if self.bits == 4 && self.block_len >= 2 * MAX_LANES && m < MIN_PANEL_ROWS {
            let rows = a.chunks_exact(self.k).zip(c.chunks_exact_mut(self.n));
            return rows.for_each(|(a, c)| self.multiply_row(a, c));
        }
        let stride = self.padded_k();
        for first in (0..self.n).step_by(PANEL_COLUMNS) {
            let columns = PANEL_COLUMNS.min(self.n - first);
            with_scratch(columns * stride, |panel: &mut [f32]| {
                parallel_chunks(panel, stride, min_task_rows(stride), |start, part| {
                    dispatch!(|_s| self.decode(first + start, part));
                });
                let b = Matrix::strided(panel, columns, self.k, stride, 1).t();
                gemm(Matrix::new(a, m, self.k), b, &mut c[first..], self.n, &Epilogue::ASSIGN);
            });
        }
    }

    #[inline(always)]
    fn padded_k(&self) -> usize {
        self.k.next_multiple_of(self.block_len)
    }

    /// The codes, scale and zero point of a block, counted from the first column's first.
    #[inline(always)]
    fn block(&self, index: usize) -> (&'a [u8], f32, f32) {
        let len = self.block_len * self.bits / 8;
        let middle = f32::from(1u8 << (self.bits - 1));
        let zero_point = self.zero_points.map_or(middle, |all| all[index]);
        (&self.codes[index * len..][..len], self.scales[index], zero_point)
    }

    /// Fills `to` with whole columns, from `column` on.
    #[inline(always)]
    fn decode(&self, column: usize, to: &mut [f32]) {
        let first = column * self.k.div_ceil(self.block_len);
        for (index, to) in (first..).zip(to.chunks_exact_mut(self.block_len)) {
            match self.bits {
                2 => decode_block::<4>(self.block(index), to),
                4 => decode_block::<2>(self.block(index), to),
                _ => decode_block::<1>(self.block(index), to),
            }
        }
    }

    /// A vector of bytes holds the even codes in its low halves and the odd ones in its high halves, so
    /// the row is first split likewise.
    fn multiply_row(&self, a: &[f32], c: &mut [f32]) {
        let pairs = self.padded_k() / 2;
        with_scratch(2 * pairs, |split: &mut [f32]| {
            split.fill(0.0);
            for (index, &value) in a.iter().enumerate() {
                split[index % 2 * pairs + index / 2] = value;
            }
            let (even, odd) = split.split_at(pairs);
            parallel_chunks(c, 1, min_task_rows(pairs), |first, c| {
                dispatch!(|s| self.dot_columns(s, [even, odd], first, c));
            });
        });
    }

    #[inline(always)]
    fn dot_columns<S: Simd>(&self, s: S, [even, odd]: [&[f32]; 2], first: usize, c: &mut [f32]) {
        let pairs = self.block_len / 2;
        let blocks = even.len() / pairs;
        let low_half = s.splat_i32(0xF);
        for (column, c) in (first..).zip(c) {
            let mut total = s.zero();
            for block in 0..blocks {
                let (codes, scale, zero_point) = self.block(column * blocks + block);
                let zero_point = s.splat(zero_point);
                let even = even[block * pairs..][..pairs].chunks_exact(S::LANES);
                let odd = odd[block * pairs..][..pairs].chunks_exact(S::LANES);
                let mut sum = s.zero();
                for (codes, (even, odd)) in codes.chunks_exact(S::LANES).zip(even.zip(odd)) {
                    let codes = s.load_u8(codes);
                    sum = ((codes & low_half).to_f32() - zero_point).mul_add(s.load(even), sum);
                    sum = (codes.shift_right(4).to_f32() - zero_point).mul_add(s.load(odd), sum);
                }
                total = sum.mul_add(s.splat(scale), total);
            }
            *c = total.sum();
        }
    }
}

#[inline(always)]
fn decode_block<const PER_BYTE: usize>(block: (&[u8], f32, f32), to: &mut [f32]) {
    let (codes, scale, zero_point) = block;
    let bits = 8 / PER_BYTE;
    for (&byte, to) in codes.iter().zip(to.as_chunks_mut::<PER_BYTE>().0) {
        for (place, to) in to.iter_mut().enumerate() {
            let code = (byte >> (place * bits)) & (u8::MAX >> (8 - bits));
            *to = (f32::from(code) - zero_point) * scale;
        }
    }
}

#[cfg(test)]
mod tests {
    use doppio_gemm::testing::{Cases, for_each_isa};

    use super::BlockMatrix;

    /// All numbers are small integers or halves, so every order of summing gives the same result.
    #[test]
    fn products_match_those_of_the_decoded_matrix() {
        let mut cases = Cases::new(1);
        for _ in 0..60 {
            let [m, k, n] = [0..=8, 0..=150, 0..=220].map(|range| cases.size(range));
            let bits = [2, 4, 4, 8][cases.size(0..=3)];
            let block_len = 16 << cases.size(0..=2);
            let padded_k = k.next_multiple_of(block_len);
            let has_zero_points = cases.size(0..=1) == 1;
            let codes =
                Vec::from_iter((0..n * padded_k * bits / 8).map(|_| cases.size(0..=255) as u8));
            let mut halves =
                |len| Vec::from_iter((0..len).map(|_| cases.size(0..=6) as f32 / 2.0 - 1.0));
            let [a, scales, zero_points] =
                [m * k, n * padded_k / block_len, n * padded_k / block_len].map(&mut halves);
            let zero_points = has_zero_points.then_some(&zero_points[..]);
            let weight = |at: usize| {
                let code = (usize::from(codes[at * bits / 8]) >> (at * bits % 8)) % (1 << bits);
                let zero_point =
                    zero_points.map_or((1 << (bits - 1)) as f32, |all| all[at / block_len]);
                (code as f32 - zero_point) * scales[at / block_len]
            };
            let dot =
                |at: usize| (0..k).map(|i| a[at / n * k + i] * weight(at % n * padded_k + i)).sum();
            let expected: Vec<f32> = (0..m * n).map(dot).collect();
            let matrix =
                BlockMatrix { k, n, bits, block_len, codes: &codes, scales: &scales, zero_points };
            for_each_isa(|| {
                let mut c = vec![f32::NAN; m * n];
                matrix.multiply(&a, &mut c);
                assert!(c == expected, "{m} {k} {n}, {bits} bits in blocks of {block_len}");
            });
        }
    }
}
