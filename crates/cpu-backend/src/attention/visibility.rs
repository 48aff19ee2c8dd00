//! Which keys a query sees: those in its window and its sample's length that the mask does not hide.

use std::ops::Range;

use anyhow::Result;
use doppio_function_registry::BufferArg;
use doppio_kernels::elementwise::{self, Operand};
use doppio_signatures::attention::{Attention, Heads};
use doppio_tensor::DType;

pub(super) struct Visibility<'a> {
    before: Option<i64>,
    after: Option<i64>,
    /// One for each sample, or one for all.
    offsets: &'a [i64],
    lengths: &'a [i64],
    mask: Mask<'a>,
    /// Its last size is at most the number of keys, and is that number if there is no mask.
    mask_shape: [usize; 4],
}

enum Mask<'a> {
    None,
    Added(&'a [f32]),
    Flags(&'a [bool]),
}

impl<'a> Visibility<'a> {
    pub(super) fn new(
        keys: &Attention,
        inputs: &[BufferArg<'a>],
        [q, k]: [Heads; 2],
    ) -> Result<Self> {
        let integers = |index, default: &'a [i64]| {
            Attention::optional(inputs, index).map_or(Ok(default), BufferArg::data)
        };
        let mask = Attention::optional(inputs, Attention::MASK);
        Ok(Self {
            before: keys.before,
            after: keys.after,
            offsets: integers(Attention::OFFSETS, &[0])?,
            lengths: integers(Attention::LENGTHS, &[i64::MAX])?,
            mask: match mask {
                None => Mask::None,
                Some(mask) if mask.dtype() == DType::Bool => Mask::Flags(mask.data()?),
                Some(mask) => Mask::Added(mask.data()?),
            },
            mask_shape: mask
                .map_or(Ok([1, 1, 1, k.length]), |mask| Attention::mask_shape(mask, [q, k]))?,
        })
    }

    /// The keys that any of these queries may see.
    pub(super) fn keys_of(&self, sample: usize, queries: Range<usize>) -> Range<usize> {
        let of_sample = |values: &[i64]| values[sample % values.len()];
        let position = |query: usize| of_sample(self.offsets).saturating_add(query as i64);
        let start = self.before.map_or(0, |keys| position(queries.start).saturating_sub(keys));
        let end = self.after.map_or(i64::MAX, |keys| position(queries.end).saturating_add(keys));
        let end = end.min(of_sample(self.lengths)).clamp(0, self.mask_shape[3] as i64);
        start.clamp(0, end) as usize..end as usize
    }

    /// Masks one query's scores for `keys`, which include all that it sees.
    pub(super) fn apply(&self, place: [usize; 3], keys: Range<usize>, scores: &mut [f32]) {
        let [sample, _, query] = place;
        let seen = self.keys_of(sample, query..query + 1);
        let [start, end] =
            [seen.start, seen.end].map(|key| key.clamp(keys.start, keys.end) - keys.start);
        scores[..start].fill(f32::NEG_INFINITY);
        scores[end..].fill(f32::NEG_INFINITY);
        let scores = &mut scores[start..end];
        let sizes = place.iter().zip(self.mask_shape);
        let row = sizes.fold(0, |row, (index, size)| row * size + index % size);
        let first = row * self.mask_shape[3] + seen.start;
        match self.mask {
            Mask::None => {}
            Mask::Added(mask) => {
                elementwise::add(&[Operand::Output, Operand::Slice(&mask[first..])], scores);
            }
            Mask::Flags(mask) => {
                for (score, &is_visible) in scores.iter_mut().zip(&mask[first..]) {
                    *score = if is_visible { *score } else { f32::NEG_INFINITY };
                }
            }
        }
    }
}
