//! Which keys a query sees: those in its window and its sample's length that the mask does not hide.

use std::ops::Range;

use anyhow::Result;
use doppio_function_registry::BufferArg;
use doppio_kernels::attention as kernel;
use doppio_signatures::attention::{Attention, Sizes};
use doppio_tensor::DType;

pub(super) struct Visibility<'a> {
    before: Option<i64>,
    after: Option<i64>,
    /// One for each sample, or one for all.
    offsets: &'a [i64],
    lengths: &'a [i64],
    /// No query sees a key from this one on.
    end: usize,
    mask: Mask<'a>,
    mask_shape: [usize; 4],
}

enum Mask<'a> {
    None,
    Added(&'a [f32]),
    Flags(&'a [bool]),
}

impl<'a> Visibility<'a> {
    pub(super) fn new(keys: &Attention, inputs: &[BufferArg<'a>], sizes: Sizes) -> Result<Self> {
        let integers = |index, default: &'a [i64]| {
            Attention::optional(inputs, index).map_or(Ok(default), BufferArg::data)
        };
        let lengths = integers(Attention::LENGTHS, &[i64::MAX])?;
        let mask = keys.mask(inputs);
        let mut end = sizes.mask[3];
        if let Some(mask) = mask.filter(|_| keys.broadcasts) {
            end = usize::try_from(lengths[0]).unwrap_or(usize::MAX).min(sizes.k.length);
            if ![1, end].contains(&sizes.mask[3]) {
                return Err(mask.mismatch(format_args!("a mask for {end} keys")));
            }
        }
        Ok(Self {
            before: keys.before,
            after: keys.after,
            offsets: integers(Attention::OFFSETS, &[0])?,
            lengths,
            end,
            mask: match mask {
                None => Mask::None,
                Some(mask) if mask.dtype() == DType::Bool => Mask::Flags(mask.data()?),
                Some(mask) => Mask::Added(mask.data()?),
            },
            mask_shape: sizes.mask,
        })
    }
}

impl kernel::Visibility for Visibility<'_> {
    fn keys_of(&self, sample: usize, queries: Range<usize>) -> Range<usize> {
        let of_sample = |values: &[i64]| values[sample % values.len()];
        let position = |query: usize| of_sample(self.offsets).saturating_add(query as i64);
        let start = self.before.map_or(0, |keys| position(queries.start).saturating_sub(keys));
        let end = self.after.map_or(i64::MAX, |keys| position(queries.end).saturating_add(keys));
        let end = end.min(of_sample(self.lengths)).clamp(0, self.end as i64);
        start.clamp(0, end) as usize..end as usize
    }

    fn is_plain(&self) -> bool {
        matches!(self.mask, Mask::None) && self.before.is_none() && self.after.is_none()
    }

    fn varies_by_head(&self) -> bool {
        self.mask_shape[1] > 1
    }

    fn biases(
        &self,
        place @ [sample, _, query]: [usize; 3],
        keys: Range<usize>,
        biases: &mut [f32],
    ) {
        let seen = self.keys_of(sample, query..query + 1);
        let [start, end] = [seen.start, seen.end].map(|key| key.clamp(keys.start, keys.end));
        biases[..start - keys.start].fill(f32::NEG_INFINITY);
        biases[end - keys.start..].fill(f32::NEG_INFINITY);
        let biases = &mut biases[start - keys.start..end - keys.start];
        let sizes = place.iter().zip(self.mask_shape);
        let row = sizes.fold(0, |row, (index, size)| row * size + index % size);
        let first = row * self.mask_shape[3] + start;
        let bias_of = |is_visible: bool| if is_visible { 0.0 } else { f32::NEG_INFINITY };
        match self.mask {
            _ if biases.is_empty() => {}
            Mask::None => biases.fill(0.0),
            Mask::Added(mask) if self.mask_shape[3] == 1 => biases.fill(mask[row]),
            Mask::Flags(mask) if self.mask_shape[3] == 1 => biases.fill(bias_of(mask[row])),
            Mask::Added(mask) => biases.copy_from_slice(&mask[first..][..biases.len()]),
            Mask::Flags(mask) => {
                biases
                    .iter_mut()
                    .zip(&mask[first..])
                    .for_each(|(bias, &flag)| *bias = bias_of(flag));
            }
        }
    }
}
