//! Packing small codes into words, along an axis.
//!
//! A group of codes is a number with those digits, least significant first. The groups of a row follow
//! one another in a stream of bits, which fills each word from its lowest bit.

use crate::prelude::*;
use crate::support::buffers::{collect, resized, zeros};
use crate::support::sizes::{around, only_element, replaced, with_size};

register_operator! {
    Pack = pack;
    Unpack = |node| node.apply(Unpack(Packing::new(node)?)), inputs: 2;
}

fn pack(node: &mut Node) -> Result<Value> {
    let dtype = node.attr_or("output_type", DType::U8)?;
    dtype.check_one_of(&[DType::U8, DType::U32]).context("attribute `output_type`")?;
    node.apply(Pack { packing: Packing::new(node)?, dtype })
}

/// All the codes of 1 to 8 `bits` in each row of bytes.
pub(super) fn unpack_all(node: &mut Node, bytes: Value, bits: usize) -> Value {
    node.run(
        Unpack(Packing { axis: -1, radix: 1 << bits, group_len: 1, group_bits: bits }),
        &[bytes],
    )
}

#[derive(Clone, Copy, Debug)]
struct Packing {
    axis: i64,
    radix: u64,
    group_len: usize,
    group_bits: usize,
}

impl Packing {
    fn new(node: &Node) -> Result<Self> {
        let attribute = |name| node.find_attr::<usize>(name);
        let [radix, group_len] = match (
            attribute("bits")?,
            attribute("radix")?,
            attribute("group_size")?,
        ) {
            (Some(bits @ 1..=8), None, None) => [1 << bits, 1],
            (None, Some(radix @ 2..=256), Some(group_len @ 1..64)) => [radix, group_len],
            _ => bail!(
                "expected `bits` from 1 to 8, or else `radix` from 2 to 256 with `group_size` from 1 to 63"
            ),
        };
        let groups = (radix as i64).checked_pow(group_len as u32);
        let groups = groups
            .with_context(|| format!("{group_len} digits of radix {radix} exceed 63 bits"))?;
        let group_bits = (groups - 1).ilog2() as usize + 1;
        Ok(Self { axis: node.attr_or("axis", -1)?, radix: radix as u64, group_len, group_bits })
    }

    /// The words that hold so many codes.
    fn words(self, codes: usize, word_bits: usize) -> usize {
        codes.div_ceil(self.group_len).saturating_mul(self.group_bits).div_ceil(word_bits)
    }
}

/// The positions of the elements in one row of a tensor that is `[outer, len, inner]`.
fn row_positions(row: usize, len: usize, inner: usize) -> impl Iterator<Item = usize> {
    (row / inner * len * inner + row % inner..).step_by(inner).take(len)
}

/// `codes → words`.
#[derive(Debug)]
struct Pack {
    packing: Packing,
    dtype: DType,
}

impl Routine for Pack {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let words = |codes: &Dim| {
            let codes = codes.number().and_then(|codes| codes.try_into().ok());
            codes.map_or(Dim::UNKNOWN, |codes| {
                self.packing.words(codes, 8 * self.dtype.size()).into()
            })
        };
        vec![with_size(inputs[0], self.packing.axis, words).retyped(self.dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let Packing { radix, group_len, group_bits, .. } = self.packing;
        let x = inputs.tensor(0)?;
        let codes = x.data::<u8>()?;
        if let Some(code) = codes.iter().find(|&&code| u64::from(code) >= radix) {
            bail!("the code {code} is not below {radix}");
        }
        let axis = x.axis(self.packing.axis)?;
        let [_, len, inner] = around(x.shape(), axis);
        let word_bits = 8 * self.dtype.size();
        let row_words = self.packing.words(len, word_bits);
        let y = resized(&mut outputs[0], self.dtype, &replaced(x.shape(), axis, row_words))?;
        let mut words = zeros(y.len())?;
        for row in 0..x.len() / len.max(1) {
            let mut codes = row_positions(row, len, inner).map(|at| u128::from(codes[at]));
            let mut pending = 0u128;
            let mut pending_bits = 0;
            for at in row_positions(row, row_words, inner) {
                while pending_bits < word_bits {
                    let digits = (0..group_len as u32).zip(&mut codes);
                    let group: u128 =
                        digits.map(|(place, code)| code * u128::from(radix.pow(place))).sum();
                    pending |= group << pending_bits;
                    pending_bits += group_bits;
                }
                words[at] = pending as u32;
                pending >>= word_bits;
                pending_bits -= word_bits;
            }
        }
        match self.dtype {
            DType::U32 => y.data_mut()?.copy_from_slice(&words),
            _ => y.data_mut::<u8>()?.iter_mut().zip(words).for_each(|(y, word)| *y = word as u8),
        }
        Ok(())
    }
}

/// `words[, count] → codes`. The default is as many as the words hold.
#[derive(Debug)]
struct Unpack(Packing);

impl Routine for Unpack {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let count = |words: &Dim| match inputs.get(1) {
            Some(count) => only_element(count),
            None => (words * 8).floor_div(self.0.group_bits as i64),
        };
        vec![with_size(inputs[0], self.0.axis, count).retyped(DType::U8)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let Packing { radix, group_len, group_bits, .. } = self.0;
        let x = inputs.tensor(0)?;
        let words = match x.dtype() {
            DType::U32 => collect(x.data()?.iter().copied())?,
            _ => collect(x.data::<u8>()?.iter().map(|&byte| u32::from(byte)))?,
        };
        let word_bits = 8 * x.dtype().size();
        let axis = x.axis(self.0.axis)?;
        let [_, row_words, inner] = around(x.shape(), axis);
        let count = inputs.integer(1)?.unwrap_or((row_words * word_bits / group_bits) as i64);
        let len =
            usize::try_from(count).ok().filter(|&len| self.0.words(len, word_bits) == row_words);
        let len = len
            .with_context(|| format!("{count} codes do not take the {row_words} words of a row"))?;
        let codes = outputs[0].tensor_mut().resized::<u8>(&replaced(x.shape(), axis, len))?;
        for row in 0..codes.len() / len.max(1) {
            let mut words = row_positions(row, row_words, inner).map(|at| u128::from(words[at]));
            let mut pending = 0u128;
            let mut pending_bits = 0;
            let mut group = 0;
            for (index, at) in row_positions(row, len, inner).enumerate() {
                if index % group_len == 0 {
                    while pending_bits < group_bits {
                        pending |= words.next().unwrap_or(0) << pending_bits;
                        pending_bits += word_bits;
                    }
                    group = pending as u64 & ((1 << group_bits) - 1);
                    pending >>= group_bits;
                    pending_bits -= group_bits;
                }
                codes[at] = (group % radix) as u8;
                group /= radix;
            }
        }
        Ok(())
    }
}
