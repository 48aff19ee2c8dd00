//! Batches of sequences of unequal lengths: packing, padding, masking and decoding them.
//!
//! A *flat* batch has its sequences one after another along the first dimension. A *packed* one has
//! a dimension for the sequences and one for their steps, padded to the longest.

mod ctc;
mod mask;
mod pack;
mod padding;
#[cfg(test)]
mod tests;
mod viterbi;

use anyhow::{Result, anyhow};
use doppio_net::Input;
use doppio_tensor::{ByteString, DType, Shape, Tensor};

/// The lengths of a batch's sequences, none of which is negative.
#[derive(Clone, Copy)]
struct Lengths<'a> {
    input: Input<'a>,
    values: doppio_net::Indices<'a>,
}

impl<'a> Lengths<'a> {
    fn of(input: Input<'a>) -> Result<Self> {
        input.dims::<1>()?;
        let values = input.indices()?;
        match values.iter().find(|&len| len < 0) {
            Some(len) => Err(input.error(anyhow!("the length {len} is negative"))),
            None => Ok(Self { input, values }),
        }
    }

    /// The lengths of `count` sequences of at most `steps` each.
    fn within(input: Input<'a>, count: usize, steps: usize) -> Result<Self> {
        input.expect_len(count)?;
        let lengths = Self::of(input)?;
        match lengths.longest() {
            len if len > steps => {
                Err(input.error(anyhow!("the length {len} exceeds the {steps} steps")))
            }
            _ => Ok(lengths),
        }
    }

    /// The lengths of the sequences in the `flat` batch.
    fn splitting(input: Input<'a>, flat: Input) -> Result<Self> {
        let lengths = Self::of(input)?;
        match lengths.iter().fold(0, usize::saturating_add) {
            total if flat.shape().first() == Some(&total) => Ok(lengths),
            total => {
                Err(flat.mismatch(format_args!("{total} rows, the sum of `{}`", input.name())))
            }
        }
    }

    fn count(self) -> usize {
        self.input.len()
    }

    fn iter(self) -> impl Iterator<Item = usize> + Clone {
        self.values.iter().map(|len| len as usize)
    }

    fn longest(self) -> usize {
        self.iter().max().unwrap_or(0)
    }
}

/// The first `N` dimensions of `data`, and the shape of each row under them.
fn split_shape<'a, const N: usize>(data: Input<'a>) -> Result<([usize; N], &'a [usize])> {
    match data.shape().split_first_chunk() {
        Some((&leading, row)) => Ok((leading, row)),
        None => Err(data.mismatch(format_args!("at least {N} dimensions"))),
    }
}

/// Makes `output` zeros or empty strings, with rows of the shape `row` under `leading` dimensions.
fn clear(output: &mut Tensor, dtype: DType, leading: &[usize], row: &[usize]) -> Result<()> {
    let shape = Shape::from_iter(leading.iter().chain(row).copied());
    output.resize(dtype, &shape)?;
    match output.bytes_mut() {
        Some(bytes) => bytes.fill(0),
        None => output.data_mut()?.fill(ByteString::default()),
    }
    Ok(())
}

/// Copies `count` rows of `row_len` elements.
fn copy_rows(
    (target, to): (&mut Tensor, usize),
    (source, from): (&Tensor, usize),
    count: usize,
    row_len: usize,
) -> Result<()> {
    target.copy_range(to * row_len, source, from * row_len, count * row_len)
}
