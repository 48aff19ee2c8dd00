//! Scaled dot-product attention, as in "Attention Is All You Need" (Vaswani and others, 2017).
//!
//! The heads of an operand are either apart, as `[batch, heads, length, width]`, or side by side, as
//! `[batch, length, heads * width]`. Neighbouring query heads may share one head of keys and values.

use anyhow::{Result, bail, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::DType;

use crate::floats::expect_floats;

register_signature! {
    /// `q, k, v[, mask, offsets, lengths, sinks] → y[, scores]`: `softmax(scale q kᵀ + mask) v`.
    ///
    /// An optional input with no elements counts as left out. `mask` holds numbers, or flags that are
    /// set for visible keys; it hides the keys past its end. For each sample, `offsets` has the
    /// position of the first query among the keys, and `lengths` the number of keys that count.
    /// `sinks` has one more score for each head, which belongs to no value. A query that sees no key
    /// gives zeros.
    Attention = Attention::new, inputs: 3..=7, outputs: 1..=2, internal: true, keys: [
        ("heads", "The heads of a `q` of three dimensions. Default: 1."),
        ("kv_heads", "The same for `k` and `v`. Default: `heads`."),
        ("scale", "The factor of the scores. Default: one over the root of a head's width."),
        ("softcap", "If positive, a score `s` becomes `softcap tanh(s / softcap)`. Default: 0."),
        ("before", "How many keys before its own position a query sees. Default: all."),
        ("after", "The same for later keys; 0 is causal. Default: all."),
        ("scores", "What the second output holds: `scaled` (the default), `capped`, `masked` or `weights`."),
    ];
}

pub struct Attention {
    heads: usize,
    kv_heads: usize,
    pub scale: Option<f32>,
    pub softcap: f32,
    pub before: Option<i64>,
    pub after: Option<i64>,
    pub scores: Stage,
}

/// How far the scores have come on their way to being weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Scaled,
    Capped,
    Masked,
    Weights,
}

/// The sizes of one operand.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub batch: usize,
    pub count: usize,
    pub length: usize,
    pub width: usize,
    pub side_by_side: bool,
}

impl Heads {
    /// `count` matters only where the heads lie side by side.
    pub fn of(x: &ArgSpec, count: usize) -> Result<Self> {
        match *x.shape() {
            [batch, count, length, width] => {
                Ok(Self { batch, count, length, width, side_by_side: false })
            }
            [batch, length, all] if count > 0 && all.is_multiple_of(count) => {
                Ok(Self { batch, count, length, width: all / count, side_by_side: true })
            }
            _ => Err(x.mismatch(format_args!("4 dimensions, or 3 with {count} heads in the last"))),
        }
    }

    /// Where the vector of one head at one position starts.
    #[inline]
    pub fn start(&self, sample: usize, head: usize, position: usize) -> usize {
        self.width
            * match self.side_by_side {
                true => (sample * self.length + position) * self.count + head,
                false => (sample * self.count + head) * self.length + position,
            }
    }

    /// The step from one position to the next.
    #[inline]
    pub fn stride(&self) -> usize {
        if self.side_by_side { self.count * self.width } else { self.width }
    }
}

impl Attention {
    pub const MASK: usize = 3;
    pub const OFFSETS: usize = 4;
    pub const LENGTHS: usize = 5;
    pub const SINKS: usize = 6;

    fn new(config: &FuncConfig) -> Result<Self> {
        let heads = config.get_or("heads", 1)?;
        let window = |key| config.get_or(key, -1i64).map(|size| (size >= 0).then_some(size));
        let scale = config.get_or("scale", f32::NAN)?;
        let scores = match config.get_or("scores", String::from("scaled"))?.as_str() {
            "scaled" => Stage::Scaled,
            "capped" => Stage::Capped,
            "masked" => Stage::Masked,
            "weights" => Stage::Weights,
            other => bail!("`scores`: expected scaled, capped, masked or weights, found {other:?}"),
        };
        Ok(Self {
            heads,
            kv_heads: config.get_or("kv_heads", heads)?,
            scale: (!scale.is_nan()).then_some(scale),
            softcap: config.get_or("softcap", 0.0)?,
            before: window("before")?,
            after: window("after")?,
            scores,
        })
    }

    /// One of the optional inputs, unless it is left out.
    pub fn optional<'i, 'a>(
        inputs: &'i [BufferArg<'a>],
        index: usize,
    ) -> Option<&'i BufferArg<'a>> {
        inputs.get(index).filter(|input| !input.is_empty())
    }

    /// The sizes of `q`, `k` and `v`.
    pub fn operands(&self, inputs: &[BufferArg]) -> Result<[Heads; 3]> {
        let q = Heads::of(&inputs[0], self.heads)?;
        let k = Heads::of(&inputs[1], self.kv_heads)?;
        let v = Heads::of(&inputs[2], self.kv_heads)?;
        if [k.batch, k.width] != [q.batch, q.width] {
            let Heads { batch, width, .. } = q;
            return Err(inputs[1].mismatch(format_args!("{batch} samples, and heads of {width}")));
        }
        if [v.batch, v.count, v.length] != [k.batch, k.count, k.length] {
            return Err(inputs[2].mismatch("the samples, heads and length of the keys"));
        }
        ensure!(
            k.count > 0 && q.count.is_multiple_of(k.count),
            "{} heads of queries cannot share {} of keys",
            q.count,
            k.count
        );
        Ok([q, k, v])
    }

    /// The shape of a mask, with ones in front up to four dimensions.
    pub fn mask_shape(mask: &ArgSpec, [q, k]: [Heads; 2]) -> Result<[usize; 4]> {
        let whole = [q.batch, q.count, q.length, k.length];
        let refuse = || mask.mismatch(format_args!("a mask that broadcasts to {whole:?}"));
        let mut shape = [1; 4];
        shape[4usize.checked_sub(mask.rank()).ok_or_else(refuse)?..].copy_from_slice(mask.shape());
        let fits = (0..3).all(|axis| shape[axis] == 1 || shape[axis] == whole[axis]);
        if fits && shape[3] <= k.length { Ok(shape) } else { Err(refuse()) }
    }
}

impl Signature for Attention {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(&inputs[..3])?;
        let [q, k, v] = self.operands(inputs)?;
        if let Some(mask) = Self::optional(inputs, Self::MASK) {
            mask.expect_dtype(&[DType::F32, DType::Bool])?;
            Self::mask_shape(mask, [q, k])?;
        }
        for index in [Self::OFFSETS, Self::LENGTHS] {
            if let Some(integers) = Self::optional(inputs, index) {
                integers.expect_dtype(&[DType::I64])?;
                integers.expect_len(if integers.len() == 1 { 1 } else { q.batch })?;
            }
        }
        if let Some(sinks) = Self::optional(inputs, Self::SINKS) {
            sinks.expect_dtype(&[DType::F32])?;
            sinks.expect_len(q.count)?;
        }
        if q.side_by_side {
            outputs.set(0, DType::F32, &[q.batch, q.length, q.count.saturating_mul(v.width)]);
        } else {
            outputs.set(0, DType::F32, &[q.batch, q.count, q.length, v.width]);
        }
        outputs.set(1, DType::F32, &[q.batch, q.count, q.length, k.length]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        let Ok([q, k, v]) = self.operands(inputs) else { return 0 };
        let sizes = [q.batch, q.count, q.length, k.length, q.width.saturating_add(v.width)];
        sizes.iter().fold(2, |product, &size| product.saturating_mul(size as u64))
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let width = match inputs[2].ranked() {
            Some([_, _, _, width]) => width.clone(),
            Some([_, _, all]) => all.exact_div(&self.kv_heads.into()),
            _ => Dim::UNKNOWN,
        };
        let dims = match inputs[0].ranked() {
            Some([batch, length, _]) => {
                vec![batch.clone(), length.clone(), &width * &Dim::from(self.heads)]
            }
            Some([leading @ .., _]) => leading.iter().cloned().chain([width]).collect(),
            _ => return Some(Fact::of_type(DType::F32)),
        };
        Some(Fact::new(DType::F32, dims))
    }
}
