//! Exact products of quantised bytes, whose sums are rescaled on their way to memory.
//!
//! The weights are packed less their zero points. The left operand keeps its own, `z`, so that it can
//! be read where it lies: `Σ (a - z) w` is `Σ a w - z Σ w`, and the second term is one number for each
//! column. This is the method of Jacob and others' "Quantization and Training of Neural Networks for
//! Efficient Integer-Arithmetic-Only Inference".

mod output;

use std::ops::Range;

use doppio_simd::{Isa, QuadDot, Simd, with_simd};
pub use output::{Addend, Columns, Destination, Rescaler, Rounding};

use crate::driver;
use crate::int8::tile_shape;
use crate::operands::Lhs;
use crate::words::{Quads, WordKernel, multiply_pairs};

/// How codes lie in the 32-bit words of both operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// Two `i16`.
    Pair,
    /// Four bytes, unsigned on the left and signed on the right. It is twice as fast.
    Quad,
}

impl Word {
    /// The fastest on this processor, for weights that fit signed bytes or do not.
    pub fn fastest(weights_fit_bytes: bool) -> Self {
        let has_quads = with_simd!(Isa::current(), |s| s.quad_dot().is_some());
        if has_quads && weights_fit_bytes { Self::Quad } else { Self::Pair }
    }

    /// The codes in one word.
    #[inline(always)]
    pub fn codes(self) -> usize {
        if self == Self::Quad { 4 } else { 2 }
    }

    /// What [`multiply`] takes from each code on the left.
    pub fn origin(self) -> i32 {
        fn of_quads<S: Simd>(_: S) -> i32 {
            S::QuadDot::ORIGIN
        }
        if self == Self::Quad { with_simd!(Isa::current(), |s| of_quads(s)) } else { 0 }
    }

    /// Copies codes for the left operand, and flips these bits of each.
    #[inline(always)]
    pub fn copy_codes(self, codes: &[u8], flip: u8, words: &mut [i32]) {
        if self == Self::Quad {
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
            bytes.iter_mut().zip(codes).for_each(|(to, code)| *to = code ^ flip);
        } else {
            let halves: &mut [i16] = bytemuck::cast_slice_mut(words);
            halves.iter_mut().zip(codes).for_each(|(to, code)| *to = (code ^ flip).into());
        }
    }

    /// A word of the left operand that repeats one code.
    pub fn repeat(self, code: u8) -> i32 {
        let mut word = [0];
        self.copy_codes(&[code; 4], 0, &mut word);
        word[0]
    }

    /// Writes one column of a panel. The weights fill whole words.
    pub fn pack_column(self, weights: &[i16], panel: &mut [i32], column: usize) {
        let words = panel[column..].iter_mut().step_by(tile_shape().nr);
        if self == Self::Quad {
            let quads = weights.as_chunks::<4>().0.iter().map(|quad| quad.map(|code| code as i8));
            words.zip(quads).for_each(|(word, quad)| *word = bytemuck::cast(quad));
        } else {
            let pairs = weights.as_chunks::<2>().0;
            words.zip(pairs).for_each(|(word, &pair)| *word = bytemuck::cast(pair));
        }
    }
}

/// Multiplies `rows` of `lhs` by `columns` of a matrix of whole panels, on this thread.
///
/// # Safety
/// As for [`multiply_packed`](crate::multiply_packed). The words of `lhs` need no alignment.
pub unsafe fn multiply(
    word: Word,
    lhs: Lhs<i32>,
    packed: &[i32],
    rows: Range<usize>,
    columns: Range<usize>,
    rescaler: &Rescaler,
) {
    let output = rescaler.corner();

    // SAFETY: the contract is the same.
    with_simd!(Isa::current(), |s| unsafe {
        match word {
            Word::Pair => multiply_pairs(s, lhs, packed, rows, columns, &output),
            Word::Quad => {
                let dot = Quads(s.quad_dot().expect("quads were chosen"));
                driver::multiply(WordKernel { s, dot }, lhs, packed, rows, columns, &output);
            }
        }
    });
}
