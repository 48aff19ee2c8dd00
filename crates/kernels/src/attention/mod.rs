//! Scaled dot-product attention, which never stores its matrix of scores.
//!
//! The softmax of a row can be taken a piece at a time, if each piece remembers its largest score and
//! the sum of its powers: Milakov and Gimelshein's "Online normalizer calculation for softmax".
//! `tiled` goes through the keys that way for a block of queries, as in Dao and others'
//! "FlashAttention". `decoding` serves the few queries of a decoder's step. Both read the keys and
//! the values where they lie.

mod decoding;
#[cfg(test)]
mod tests;
mod tiled;

use std::ops::Range;

use doppio_simd::{Floats, Isa, Simd};
use doppio_threads::SharedMut;

use crate::elementwise::math;

/// Where the vectors of an operand lie. A stride of zero repeats it along that axis.
#[derive(Clone, Copy, Debug)]
pub struct Strides {
    /// From one sample to the next.
    pub sample: usize,
    /// From one of its own heads to the next.
    pub head: usize,
    /// From one position to the next.
    pub position: usize,
    /// How many neighbouring heads of the result share one of its heads.
    pub group: usize,
}

impl Strides {
    /// Where the vector for one head of the result starts.
    #[inline(always)]
    pub fn start(&self, sample: usize, head: usize, position: usize) -> usize {
        sample * self.sample + head / self.group * self.head + position * self.position
    }
}

/// Which keys a query sees.
pub trait Visibility: Sync {
    /// The keys that any of these queries may see.
    fn keys_of(&self, sample: usize, queries: Range<usize>) -> Range<usize>;

    /// Whether each query sees all of [`Self::keys_of`], with nothing added to its scores.
    fn is_plain(&self) -> bool;

    /// Whether [`Self::biases`] depends on the head.
    fn varies_by_head(&self) -> bool;

    /// Writes what is added to the scores of `[sample, head, query]`: `-inf` hides a key.
    fn biases(&self, place: [usize; 3], keys: Range<usize>, biases: &mut [f32]);
}

/// Which queries give zeros in place of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// None.
    None,
    /// Those that see no key.
    Blind,
    /// Those too that have a score of NaN or of infinity.
    Nan,
}

/// `softmax(scale q kᵀ + biases) v`, for each sample and head.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// The samples, the heads and the queries of the result.
    pub sizes: [usize; 3],
    /// The elements of a query or a key.
    pub width: usize,
    /// The elements of a value or a result.
    pub value_width: usize,
    /// The queries, the keys and the values.
    pub operands: [(&'a [f32], Strides); 3],
    /// The factor of the scores.
    pub scale: f32,
    /// If it is positive, a score `s` becomes `softcap tanh(s / softcap)`.
    pub softcap: f32,
    /// For each head, one more score, which belongs to no value.
    pub sinks: Option<&'a [f32]>,
    /// What a query without a softmax gives.
    pub guard: Guard,
    /// Which keys each query sees.
    pub visibility: &'a dyn Visibility,
}

impl Attention<'_> {
    /// Fills `y`, in which either the heads or the positions of a sample are `length_first`.
    /// Panics if an operand is too short.
    pub fn compute(&self, y: &mut [f32], length_first: bool) {
        let [samples, heads, queries] = self.sizes;
        let width = self.value_width;
        assert_eq!(y.len(), crate::conv::volume(&[samples, heads, queries, width]));
        if y.is_empty() {
            return;
        }
        let [head, position] =
            if length_first { [width, heads * width] } else { [queries * width, width] };
        let strides = Strides { sample: y.len() / samples, head, position, group: 1 };
        let results = Results { start: SharedMut(y.as_mut_ptr()), strides, width };
        // The tiled method spends a lane on each query.
        if 2 * queries <= Isa::current().set().lanes() {
            decoding::compute(self, &results);
        } else {
            tiled::compute(self, &results);
        }
    }

    /// The vectors of an operand at these positions, which are not none, and the stride between them.
    #[inline(always)]
    fn rows(
        &self,
        operand: usize,
        [sample, head]: [usize; 2],
        positions: &Range<usize>,
    ) -> (&[f32], usize) {
        let (data, strides) = self.operands[operand];
        let width = if operand == VALUES { self.value_width } else { self.width };
        let len = (positions.len() - 1) * strides.position + width;
        (&data[strides.start(sample, head, positions.start)..][..len], strides.position)
    }

    /// The largest score and the sum of powers, before any key.
    fn starting_state(&self, head: usize) -> [f32; 2] {
        let sink = self.sinks.map(|sinks| sinks[head]).filter(|&sink| sink != f32::NEG_INFINITY);
        sink.map_or([f32::MIN, 0.0], |sink| [sink, 1.0])
    }

    /// Scales and caps products of queries and keys.
    #[inline(always)]
    fn scores<S: Simd>(&self, s: S, products: S::F32) -> S::F32 {
        let scores = products * s.splat(self.scale);
        if self.softcap > 0.0 {
            math::tanh(s, scores / s.splat(self.softcap)) * s.splat(self.softcap)
        } else {
            scores
        }
    }

    /// Divides weighted values by the sums of their weights.
    #[inline(always)]
    fn normalized<S: Simd>(&self, s: S, values: S::F32, [sums, inverses]: [S::F32; 2]) -> S::F32 {
        match self.guard {
            Guard::None => values * inverses,
            Guard::Blind => s.select(sums.eq(s.zero()), s.zero(), values * inverses),
            Guard::Nan => s.select(s.zero().lt(sums), values * inverses, s.zero()),
        }
    }
}

const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;

/// The result, which tasks share.
struct Results {
    start: SharedMut<f32>,
    strides: Strides,
    width: usize,
}

impl Results {
    /// # Safety
    /// `[sample, head, query]` lies in the result, and nothing else refers to its vector.
    #[expect(clippy::mut_from_ref, reason = "each task has its own vectors")]
    unsafe fn vector(&self, [sample, head, query]: [usize; 3]) -> &mut [f32] {
        // SAFETY: the caller vouches for the place.
        unsafe {
            let start = self.start.get().add(self.strides.start(sample, head, query));
            std::slice::from_raw_parts_mut(start, self.width)
        }
    }
}
