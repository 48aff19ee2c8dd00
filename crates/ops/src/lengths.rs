//! The lengths that cut the rows of a tensor into consecutive sequences.

use std::ops::Range;

use anyhow::{Context, Result, anyhow};
use doppio_net::Input;
use doppio_tensor::Tensor;

/// The lengths of a batch's sequences, none of which is negative.
#[derive(Clone, Copy)]
pub(crate) struct Lengths<'a> {
    input: Input<'a>,
    values: doppio_net::Indices<'a>,
}

impl<'a> Lengths<'a> {
    pub(crate) fn of(input: Input<'a>) -> Result<Self> {
        input.dims::<1>()?;
        let values = input.indices()?;
        match values.iter().find(|&len| len < 0) {
            Some(len) => Err(input.error(anyhow!("the length {len} is negative"))),
            None => Ok(Self { input, values }),
        }
    }

    /// The lengths of `count` sequences of at most `steps` each.
    pub(crate) fn within(input: Input<'a>, count: usize, steps: usize) -> Result<Self> {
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
    pub(crate) fn splitting(input: Input<'a>, flat: Input) -> Result<Self> {
        let lengths = Self::of(input)?;
        match lengths.total() {
            total if flat.shape().first() == Some(&total) => Ok(lengths),
            total => {
                Err(flat.mismatch(format_args!("{total} rows, the sum of `{}`", input.name())))
            }
        }
    }

    pub(crate) fn count(self) -> usize {
        self.input.len()
    }

    pub(crate) fn at(self, sequence: usize) -> usize {
        self.values.at(sequence) as usize
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> + Clone {
        self.values.iter().map(|len| len as usize)
    }

    /// The rows of each sequence in a flat batch, whose size must have been checked.
    pub(crate) fn ranges(self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.iter().scan(0, |end, len| {
            *end += len;
            Some(*end - len..*end)
        })
    }

    pub(crate) fn total(self) -> usize {
        self.iter().fold(0, usize::saturating_add)
    }

    pub(crate) fn longest(self) -> usize {
        self.iter().max().unwrap_or(0)
    }
}

/// A length or a position, as the `int32` that Caffe2 keeps them in.
pub(crate) fn narrow(count: usize) -> Result<i32> {
    count.try_into().ok().with_context(|| format!("{count} does not fit int32"))
}

/// Makes `output` an `int32` tensor of this shape, which `counts` must fill.
pub(crate) fn write_counts(
    output: &mut Tensor,
    shape: &[usize],
    counts: impl IntoIterator<Item = usize>,
) -> Result<()> {
    let mut pairs = output.resized::<i32>(shape)?.iter_mut().zip(counts);
    pairs.try_for_each(|(to, count)| narrow(count).map(|count| *to = count))
}

/// The two leading sizes of `[examples, pieces, 2]` pairs of a start and a length, and those pairs,
/// after checking that all lie within `len` elements.
pub(crate) fn ranges_within(
    pairs: Input<'_>,
    len: usize,
) -> Result<([usize; 2], impl Iterator<Item = Range<usize>> + Clone)> {
    let [examples, pieces, 2] = pairs.dims()? else {
        return Err(pairs.mismatch("a last dimension of 2"));
    };
    let values = pairs.indices()?;
    let all =
        (0..examples * pieces).map(move |pair| [values.at(2 * pair), values.at(2 * pair + 1)]);
    let is_stray = |&[start, count]: &[i64; 2]| {
        count != 0 && (start < 0 || count < 0 || start.saturating_add(count) as usize > len)
    };
    if let Some([start, count]) = all.clone().find(is_stray) {
        return Err(pairs.error(anyhow!("{count} elements from {start} on are not among {len}")));
    }
    let ranges = all.map(|[start, count]| match count {
        0 => 0..0,
        _ => start as usize..(start + count) as usize,
    });
    Ok(([examples, pieces], ranges))
}
