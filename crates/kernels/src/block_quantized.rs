//! Products with a right operand of 2, 4 or 8 bits, which has a scale for each block along K.
//!
//! A packed panel is a few vectors of columns. For each block it has their scales, their zero points
//! if there are any, and then rows of 32-bit words, each of which holds several codes of one column.
//! So each lane sums its own column, and the memory is read in order.
//!
//! A product of a few rows is bound by that reading. It never shifts a code into place: it masks the
//! word, and multiplies by an element of the left operand that was scaled down to match. The zero point
//! is taken off once a block, times the sum of those elements. A taller product decodes a panel at a
//! time, for `gemm`. The arithmetic is that of `f32` either way.

use doppio_gemm::{Epilogue, Matrix, gemm};
use doppio_simd::{Floats, Ints, Isa, Simd, dispatch, prefetch};
use doppio_threads::{SharedMut, min_task_rows, parallel_chunks, parallel_ranges, with_scratch};

/// From so many rows on, decoding a panel once is cheaper than masking it for each.
const MIN_DECODED_ROWS: usize = 6;

/// The vectors across a panel.
const VECTORS: usize = 4;

/// How many words ahead the weights are asked for.
const PREFETCH_WORDS: usize = 512;

const WORD_BITS: usize = u32::BITS as usize;

/// The form of a matrix of K by N, in which code `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug)]
pub struct BlockMatrix {
    /// The rows. The last block of a column is stored whole, even if it has fewer.
    pub k: usize,
    /// The columns.
    pub n: usize,
    /// The width of a code: 2, 4 or 8.
    pub bits: usize,
    /// The codes in a block: a power of two from 16.
    pub block_len: usize,
    /// Whether each block has a zero point. Otherwise that is the middle code.
    pub has_zero_points: bool,
}

/// Calls a method with the width of a code as its constant.
macro_rules! with_bits {
    ($matrix:ident.$method:ident($($argument:expr),*)) => {
        match $matrix.bits {
            2 => dispatch!(|s| $matrix.$method::<_, 2>(s, $($argument),*)),
            4 => dispatch!(|s| $matrix.$method::<_, 4>(s, $($argument),*)),
            _ => dispatch!(|s| $matrix.$method::<_, 8>(s, $($argument),*)),
        }
    };
}

fn panel_width() -> usize {
    VECTORS * Isa::current().set().lanes()
}

/// How many bits above their value the codes at one place of a word are, once they are masked.
/// The last is moved down one place, away from the sign.
#[inline(always)]
const fn masked_shift(bits: usize, place: usize) -> usize {
    if (place + 1) * bits == WORD_BITS { (place - 1) * bits } else { place * bits }
}

#[inline(always)]
fn masked<S: Simd, const BITS: usize>(s: S, words: S::I32, place: usize) -> S::F32 {
    let shift = masked_shift(BITS, place);
    let words = if shift == place * BITS { words } else { words.shift_right(BITS as i32) };
    (words & s.splat_i32(((1 << BITS) - 1) << shift)).to_f32()
}

/// What brings a masked code down to its value.
#[inline(always)]
fn place_factor(bits: usize, place: usize) -> f32 {
    1.0 / (1u32 << masked_shift(bits, place)) as f32
}

impl BlockMatrix {
    /// The blocks in a column.
    pub fn blocks(&self) -> usize {
        self.k.div_ceil(self.block_len)
    }

    /// The elements that [`Self::pack`] fills.
    pub fn packed_len(&self) -> usize {
        self.n.div_ceil(panel_width()).saturating_mul(self.panel_len())
    }

    /// The rows of a packed block that come before its codes.
    #[inline(always)]
    fn header_rows(&self) -> usize {
        1 + usize::from(self.has_zero_points)
    }

    #[inline(always)]
    fn block_rows(&self) -> usize {
        self.header_rows() + self.block_len * self.bits / WORD_BITS
    }

    fn panel_len(&self) -> usize {
        self.blocks().saturating_mul(self.block_rows() * panel_width())
    }

    /// Packs a matrix that is stored column after column. Each byte has its first code in its low bits.
    pub fn pack(&self, codes: &[u8], scales: &[f32], zero_points: &[f32], packed: &mut [i32]) {
        assert_eq!(packed.len(), self.packed_len(), "wrong length for a packed matrix");
        let width = panel_width();
        let panel_len = self.panel_len();
        let block_bytes = self.block_len * self.bits / 8;
        parallel_chunks(packed, panel_len, min_task_rows(panel_len), |first, panels| {
            panels.fill(0);
            let blocks = panels.chunks_exact_mut(self.block_rows() * width);
            for (index, rows) in (first * self.blocks()..).zip(blocks) {
                for (lane, column) in
                    (index / self.blocks() * width..self.n).take(width).enumerate()
                {
                    let block = column * self.blocks() + index % self.blocks();
                    rows[lane] = scales[block].to_bits().cast_signed();
                    if self.has_zero_points {
                        rows[width + lane] = zero_points[block].to_bits().cast_signed();
                    }
                    let words = codes[block * block_bytes..][..block_bytes].as_chunks().0;
                    for (row, &word) in (self.header_rows()..).zip(words) {
                        rows[row * width + lane] = i32::from_le_bytes(word);
                    }
                }
            }
        });
    }

    /// Stores the product of the rows of `a` and a packed matrix in `c`. Panics if lengths disagree.
    pub fn multiply(&self, a: &[f32], packed: &[i32], c: &mut [f32]) {
        assert_eq!(packed.len(), self.packed_len(), "wrong length for a packed matrix");
        if c.is_empty() || self.k == 0 {
            return c.fill(0.0);
        }
        let m = c.len() / self.n;
        let padded_k = self.blocks() * self.block_len;
        if m >= MIN_DECODED_ROWS {
            return self.for_panels(packed, c, &|panel, columns, c| {
                with_scratch(padded_k * panel_width(), |decoded| {
                    with_bits!(self.decode(panel, decoded));
                    let b = Matrix::strided(decoded, self.k, columns, panel_width(), 1);
                    gemm(Matrix::new(a, m, self.k), b, c, panel_width(), &Epilogue::ASSIGN);
                });
            });
        }
        let row_len = padded_k + self.blocks();
        with_scratch(m * row_len, |rows: &mut [f32]| {
            for (a, row) in a[..m * self.k].chunks_exact(self.k).zip(rows.chunks_exact_mut(row_len))
            {
                with_bits!(self.prepare_row(a, row));
            }
            self.for_panels(packed, c, &|panel, _, c| {
                for (row, c) in rows.chunks_exact(row_len).zip(c.chunks_exact_mut(panel_width())) {
                    with_bits!(self.multiply_row(row, panel, c));
                }
            });
        });
    }

    /// Has `compute` fill rows as wide as a panel, of which so many columns count, and stores those.
    fn for_panels(&self, packed: &[i32], c: &mut [f32], compute: &PanelTask) {
        let width = panel_width();
        let panel_len = self.panel_len();
        let m = c.len() / self.n;
        let c = SharedMut(c.as_mut_ptr());
        parallel_ranges(self.n.div_ceil(width), min_task_rows(4 * m * panel_len), |panels| {
            with_scratch(m * width, |part: &mut [f32]| {
                for panel in panels {
                    let columns = width.min(self.n - panel * width);
                    compute(&packed[panel * panel_len..][..panel_len], columns, part);
                    for (row, part) in part.chunks_exact(width).enumerate() {
                        // SAFETY: the elements lie in `c`, and each task has its own columns.
                        unsafe {
                            let to = c.get().add(row * self.n + panel * width);
                            to.copy_from_nonoverlapping(part.as_ptr(), columns);
                        }
                    }
                }
            });
        });
    }

    /// Writes the elements scaled for their places in a word, and then the sum of each block.
    #[inline(always)]
    fn prepare_row<S: Simd, const BITS: usize>(&self, s: S, a: &[f32], row: &mut [f32]) {
        /// The shortest block, which is whole vectors and whole words.
        const RUN: usize = 16;
        let factors: [f32; RUN] =
            std::array::from_fn(|at| place_factor(BITS, at % (WORD_BITS / BITS)));
        let (scaled, sums) = row.split_at_mut(self.blocks() * self.block_len);
        scaled[..a.len()].copy_from_slice(a);
        scaled[a.len()..].fill(0.0);
        for (block, sum) in scaled.chunks_exact_mut(self.block_len).zip(sums) {
            let mut total = s.zero();
            for (index, elements) in block.chunks_exact_mut(S::LANES).enumerate() {
                let vector = s.load(elements);
                total = total + vector;
                (vector * s.load(&factors[index * S::LANES % RUN..])).store(elements);
            }
            *sum = total.sum();
        }
    }

    /// The scales and the zero points of one vector of a block's columns.
    #[inline(always)]
    fn header<S: Simd, const BITS: usize>(
        &self,
        s: S,
        block: &[i32],
        vector: usize,
    ) -> [S::F32; 2] {
        let floats: &[f32] = bytemuck::cast_slice(&block[vector * S::LANES..]);
        let zero_points = match self.has_zero_points {
            true => s.load(&floats[VECTORS * S::LANES..]),
            false => s.splat((1 << (BITS - 1)) as f32),
        };
        [s.load(floats), zero_points]
    }

    #[inline(always)]
    fn multiply_row<S: Simd, const BITS: usize>(
        &self,
        s: S,
        row: &[f32],
        panel: &[i32],
        c: &mut [f32],
    ) {
        let width = VECTORS * S::LANES;
        let (scaled, block_sums) = row.split_at(self.blocks() * self.block_len);
        let lhs = scaled.chunks_exact(self.block_len).zip(block_sums);
        let mut totals = [s.zero(); VECTORS];
        for (block, (scaled, &block_sum)) in panel.chunks_exact(self.block_rows() * width).zip(lhs)
        {
            let mut sums = [s.zero(); VECTORS];
            let rows = block[self.header_rows() * width..].chunks_exact(width);
            for (words, scaled) in rows.zip(scaled.chunks_exact(WORD_BITS / BITS)) {
                for vector in 0..VECTORS {
                    let words = &words[vector * S::LANES..];
                    prefetch(words.as_ptr().wrapping_add(PREFETCH_WORDS));
                    let words = s.load_i32(words);
                    for (place, &element) in scaled.iter().enumerate() {
                        let codes = masked::<S, BITS>(s, words, place);
                        sums[vector] = codes.mul_add(s.splat(element), sums[vector]);
                    }
                }
            }
            for vector in 0..VECTORS {
                let [scales, zero_points] = self.header::<S, BITS>(s, block, vector);
                let centred = zero_points.mul_add(s.splat(-block_sum), sums[vector]);
                totals[vector] = centred.mul_add(scales, totals[vector]);
            }
        }
        for (vector, total) in totals.into_iter().enumerate() {
            total.store(&mut c[vector * S::LANES..]);
        }
    }

    /// Writes the weights of a panel, row after row.
    #[inline(always)]
    fn decode<S: Simd, const BITS: usize>(&self, s: S, panel: &[i32], to: &mut [f32]) {
        let width = VECTORS * S::LANES;
        let blocks = panel.chunks_exact(self.block_rows() * width);
        for (block, to) in blocks.zip(to.chunks_exact_mut(self.block_len * width)) {
            let rows = block[self.header_rows() * width..].chunks_exact(width);
            for (words, to) in rows.zip(to.chunks_exact_mut(WORD_BITS / BITS * width)) {
                for vector in 0..VECTORS {
                    let [scales, zero_points] = self.header::<S, BITS>(s, block, vector);
                    let words = s.load_i32(&words[vector * S::LANES..]);
                    for place in 0..WORD_BITS / BITS {
                        let factor = s.splat(place_factor(BITS, place));
                        let steps =
                            masked::<S, BITS>(s, words, place).mul_add(factor, -zero_points);
                        (steps * scales).store(&mut to[place * width + vector * S::LANES..]);
                    }
                }
            }
        }
    }
}

type PanelTask<'a> = dyn Fn(&[i32], usize, &mut [f32]) + Sync + 'a;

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
            let weight = |at: usize| {
                let code = (usize::from(codes[at * bits / 8]) >> (at * bits % 8)) % (1 << bits);
                let middle = (1 << (bits - 1)) as f32;
                let zero_point = if has_zero_points { zero_points[at / block_len] } else { middle };
                (code as f32 - zero_point) * scales[at / block_len]
            };
            let dot =
                |at: usize| (0..k).map(|i| a[at / n * k + i] * weight(at % n * padded_k + i)).sum();
            let expected: Vec<f32> = (0..m * n).map(dot).collect();
            let matrix = BlockMatrix { k, n, bits, block_len, has_zero_points };
            for_each_isa(|| {
                let mut c = vec![f32::NAN; m * n];
                let mut packed = vec![-1; matrix.packed_len()];
                matrix.pack(&codes, &scales, &zero_points, &mut packed);
                matrix.multiply(&a, &packed, &mut c);
                assert!(c == expected, "{m} {k} {n}, {bits} bits in blocks of {block_len}");
            });
        }
    }
}
