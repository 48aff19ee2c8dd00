//! Packed filters of bytes.
//!
//! First comes the sum of each output channel's weights. Then each group is a matrix of whole panels,
//! with a row for each tap and word of input channels. A depthwise filter has a word for each weight
//! instead, in a plain matrix of taps by channels.

use doppio_gemm::int8::tile_shape;
use doppio_gemm::rescaled::Word;
use doppio_threads::{min_task_rows, parallel_chunks_of, with_scratch};

use crate::conv::{FilterShape, volume};

/// All that the packed form of a filter depends on, besides the processor.
#[derive(Clone, Copy, Debug)]
pub struct FilterForm {
    /// The filter's sizes, of which none is zero.
    pub shape: FilterShape,
    /// What [`Word::fastest`] says for its weights.
    pub word: Word,
}

impl FilterForm {
    /// The words that [`Self::pack`] fills.
    pub fn packed_len(&self) -> usize {
        let [groups, columns] = self.padded_columns();
        volume(&[groups, columns, self.rows() + 1])
    }

    /// The number of matrices, and the columns of each with those that fill its last panel.
    pub(super) fn padded_columns(&self) -> [usize; 2] {
        let groups = if self.shape.is_depthwise() { 1 } else { self.shape.groups };
        [groups, (self.shape.out_channels / groups).next_multiple_of(tile_shape().nr)]
    }

    /// The words that hold the input channels of one group.
    pub(super) fn group_words(&self) -> usize {
        (self.shape.in_channels / self.shape.groups).div_ceil(self.word.codes())
    }

    fn rows(&self) -> usize {
        volume(&self.shape.kernel).saturating_mul(self.group_words())
    }

    /// The sums, and the matrices.
    pub(super) fn split<'a>(&self, packed: &'a [i32]) -> (&'a [i32], &'a [i32]) {
        assert_eq!(packed.len(), self.packed_len(), "wrong length for a packed filter");
        packed.split_at(volume(&self.padded_columns()))
    }

    /// `read(channel, tap, weights)` gives the weights of an output channel at one tap, less their zero
    /// point: one for each input channel of the group.
    pub fn pack(&self, read: &(dyn Fn(usize, usize, &mut [i16]) + Sync), packed: &mut [i32]) {
        assert_eq!(packed.len(), self.packed_len(), "wrong length for a packed filter");
        packed.fill(0);
        let [groups, padded] = self.padded_columns();
        let (sums, matrices) = packed.split_at_mut(groups * padded);
        if self.shape.is_depthwise() {
            for (tap, words) in matrices.chunks_exact_mut(padded).enumerate() {
                for channel in 0..self.shape.out_channels {
                    let mut weight = [0];
                    read(channel, tap, &mut weight);
                    words[channel] = weight[0].into();
                    sums[channel] = sums[channel].wrapping_add(weight[0].into());
                }
            }
            return;
        }
        let nr = tile_shape().nr;
        let panel_len = nr * self.rows();
        let columns = self.shape.out_channels / groups;
        let depth = self.shape.in_channels / groups;
        let tap_len = self.group_words() * self.word.codes();
        let pack_panels = |first: usize, [sums, panels]: [&mut [i32]; 2], weights: &mut [i16]| {
            weights.fill(0);
            for (index, sum) in sums.iter_mut().enumerate() {
                let group = (first * nr + index) / padded;
                let column = (first * nr + index) % padded;
                if column < columns {
                    for (tap, weights) in weights.chunks_exact_mut(tap_len).enumerate() {
                        read(group * columns + column, tap, &mut weights[..depth]);
                    }
                    *sum = weights.iter().fold(0, |sum, &weight| sum.wrapping_add(weight.into()));
                    let panel = &mut panels[index / nr * panel_len..][..panel_len];
                    self.word.pack_column(weights, panel, index % nr);
                }
            }
        };
        let column_len = self.rows() * self.word.codes();
        parallel_chunks_of(
            [sums, matrices],
            [nr, panel_len],
            min_task_rows(panel_len),
            |at, part| {
                with_scratch(column_len, |weights| pack_panels(at, part, weights));
            },
        );
    }
}
