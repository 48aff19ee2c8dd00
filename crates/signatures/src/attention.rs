//! Scaled dot-product attention, as in "Attention Is All You Need" (Vaswani and others, 2017).
//!
//! The heads of an operand are either apart, as `[batch, heads, length, width]`, or side by side, as
//! `[batch, length, heads * width]` or `[batch, length, heads, width]`. Neighbouring query heads may
//! share one head of keys and values.

use anyhow::{Result, bail, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::DType;

use crate::elementwise::Broadcast;
use crate::floats::expect_floats;
use crate::linear::product_flops;

register_signature! {
    /// `q, k, v[, mask, offsets, lengths, sinks] → y[, scores]`: `softmax(scale q kᵀ + mask) v`.
    ///
    /// An optional input with no elements counts as left out. `mask` holds numbers, or flags that are
    /// set for visible keys; it hides the keys past its end. For each sample, `offsets` has the
    /// position of the first query among the keys, and `lengths` the number of keys that count.
    /// `sinks` has one more score for each head, which belongs to no value.
    Attention = Attention::new, inputs: 3..=7, outputs: 1..=2, internal: true, keys: [
        ("heads", "The heads of a `q` of three dimensions. Default: 1."),
        ("kv_heads", "The same for `k` and `v`. Default: `heads`."),
        ("scale", "The factor of the scores. Default: one over the root of a head's width."),
        ("softcap", "If positive, a score `s` becomes `softcap tanh(s / softcap)`. Default: 0."),
        ("before", "How many keys before its own position a query sees. Default: all."),
        ("after", "The same for later keys; 0 is causal. Default: all."),
        ("scores", "What the second output holds: `scaled` (the default), `capped`, `masked` or `weights`."),
        ("guard", "Which queries give zeros, not NaN: `none`, the `blind` (the default), or any with a `nan`."),
        ("length_first", "For `q`, `k`, `v` and `y` of four dimensions: whether the length precedes the heads."),
        ("broadcasts", "Whether the operands and the mask broadcast, as in NumPy's products. Default: no."),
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
    pub guard: Guard,
    pub length_first: [bool; 4],
    pub broadcasts: bool,
}

/// Which queries give zeros in place of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    None,
    /// Those that see no key.
    Blind,
    Nan,
}

/// The sizes of a call.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub q: Heads,
    pub k: Heads,
    pub v: Heads,
    pub y: Heads,
    /// With four dimensions. Without a mask, it is one row of all the keys.
    pub mask: [usize; 4],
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
    /// The factor of the scores, for heads of this width.
    pub fn scale_for(&self, width: usize) -> f32 {
        self.scale.unwrap_or_else(|| (width.max(1) as f32).sqrt().recip())
    }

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
        let guard = match config.get_or("guard", String::from("blind"))?.as_str() {
            "none" => Guard::None,
            "blind" => Guard::Blind,
            "nan" => Guard::Nan,
            other => bail!("`guard`: expected none, blind or nan, found {other:?}"),
        };
        Ok(Self {
            heads,
            kv_heads: config.get_or("kv_heads", heads)?,
            scale: (!scale.is_nan()).then_some(scale),
            softcap: config.get_or("softcap", 0.0)?,
            before: window("before")?,
            after: window("after")?,
            scores,
            guard,
            length_first: config.get_or("length_first", [false; 4])?,
            broadcasts: config.get_or("broadcasts", false)?,
        })
    }

    /// One of the optional inputs, unless it is left out.
    pub fn optional<'i, 'a>(
        inputs: &'i [BufferArg<'a>],
        index: usize,
    ) -> Option<&'i BufferArg<'a>> {
        inputs.get(index).filter(|input| !input.is_empty())
    }

    fn heads_of(&self, inputs: &[BufferArg], operand: usize) -> Result<Heads> {
        let count = if operand == 0 { self.heads } else { self.kv_heads };
        let heads = Heads::of(&inputs[operand], count)?;
        Ok(match self.length_first[operand] && !heads.side_by_side {
            true => Heads { count: heads.length, length: heads.count, side_by_side: true, ..heads },
            false => heads,
        })
    }

    /// Checks that the operands and the mask suit each other.
    pub fn sizes(&self, inputs: &[BufferArg]) -> Result<Sizes> {
        let q = self.heads_of(inputs, 0)?;
        let k = self.heads_of(inputs, 1)?;
        let v = self.heads_of(inputs, 2)?;
        let mask = self.mask(inputs);
        let mask_shape =
            mask.map_or(Ok([1, 1, 1, k.length]), |mask| self.mask_shape(inputs, mask))?;
        let [mask_batch, mask_heads, mask_queries, mask_keys] = mask_shape;

        let side_by_side = inputs[0].rank() == 3 || self.length_first[3];
        let mut y = Heads { width: v.width, side_by_side, ..q };
        if self.broadcasts {
            let common =
                |sizes: &[usize]| sizes.iter().copied().find(|&size| size != 1).unwrap_or(1);
            y.batch = common(&[q.batch, k.batch, v.batch, mask_batch]);
            y.count = common(&[q.count, k.count, v.count, mask_heads]);
            y.length = common(&[q.length, mask_queries]);
        }
        let has_samples = |of: Heads| of.batch == y.batch || (self.broadcasts && of.batch == 1);
        if !has_samples(k) || k.width != q.width {
            let Heads { batch, width, .. } = q;
            return Err(inputs[1].mismatch(format_args!("{batch} samples, and heads of {width}")));
        }
        if !has_samples(v) || v.length != k.length || (v.count != k.count && !self.broadcasts) {
            return Err(inputs[2].mismatch("the samples, heads and length of the keys"));
        }
        for shared in [k.count, v.count] {
            let divides = y.count.is_multiple_of(shared) && (shared > 0 || self.broadcasts);
            ensure!(divides, "{} heads of queries cannot share {shared} of keys", y.count);
        }
        let whole = [y.batch, y.count, y.length, k.length];
        let fits = (0..3).all(|axis| mask_shape[axis] == 1 || mask_shape[axis] == whole[axis]);
        if let Some(mask) =
            mask.filter(|_| !fits || mask_keys > k.length.max(self.broadcasts.into()))
        {
            return Err(mask.mismatch(format_args!("a mask that broadcasts to {whole:?}")));
        }
        Ok(Sizes { q, k, v, y, mask: mask_shape })
    }

    /// The mask, unless it is left out. One that broadcasts counts even if it has no elements.
    pub fn mask<'i, 'a>(&self, inputs: &'i [BufferArg<'a>]) -> Option<&'i BufferArg<'a>> {
        let is_given = |mask: &&BufferArg| self.broadcasts && mask.dtype() == DType::F32;
        Self::optional(inputs, Self::MASK).or(inputs.get(Self::MASK).filter(is_given))
    }

    fn mask_shape(&self, inputs: &[BufferArg], mask: &ArgSpec) -> Result<[usize; 4]> {
        let mut shape = [1; 4];
        let added =
            4usize.checked_sub(mask.rank()).ok_or_else(|| mask.mismatch("at most 4 dimensions"))?;
        shape[added..].copy_from_slice(mask.shape());
        // Scores of three dimensions have no axis for the heads.
        if self.broadcasts && inputs[0].rank() == 3 {
            shape.swap(0, 1);
        }
        Ok(shape)
    }

    /// The samples, heads, positions and width of an operand.
    fn dims_of(&self, fact: &Fact, operand: usize) -> Option<[Dim; 4]> {
        let count = Dim::from(if operand == 0 { self.heads } else { self.kv_heads });
        let dims = match fact.ranked()? {
            [batch, length, all] => [batch, &count, length, &all.exact_div(&count)].map(Dim::clone),
            [batch, length, heads, width] if self.length_first[operand] => {
                [batch, heads, length, width].map(Dim::clone)
            }
            dims => dims.to_vec().try_into().ok()?,
        };
        Some(dims)
    }

    fn result(&self, inputs: &[&Fact]) -> Option<Fact> {
        let [mut batch, mut heads, mut length, _] = self.dims_of(inputs[0], 0)?;
        let [value_batch, .., width] = self.dims_of(inputs[2], 2).unwrap_or([Dim::UNKNOWN; 4]);
        let rank = inputs[0].rank()?;
        if self.broadcasts {
            let common = |a: &Dim, b: &Dim| {
                let [a, b] = [a, b].map(|dim| Fact::new(None, [dim.clone()]));
                Broadcast::NumPy.fact(&a, &b)?.leading(1)?.pop()
            };
            batch = common(&common(&batch, &value_batch)?, &self.dims_of(inputs[1], 1)?[0])?;
            if let Some(mask) = inputs.get(Self::MASK) {
                let mask = mask.ranked()?;
                let from_end =
                    |axes: usize| mask.iter().nth_back(axes).cloned().unwrap_or(1usize.into());
                batch = common(&batch, &from_end(rank - 1))?;
                length = common(&length, &from_end(1))?;
            }
            if rank == 4 && heads.number().is_none_or(|count| count == 1) {
                heads = Dim::UNKNOWN;
            }
        }
        Some(match rank {
            3 => Fact::new(DType::F32, [batch, length, &heads * &width]),
            _ if self.length_first[3] => Fact::new(DType::F32, [batch, length, heads, width]),
            _ => Fact::new(DType::F32, [batch, heads, length, width]),
        })
    }
}

impl Signature for Attention {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(&inputs[..3])?;
        let Sizes { k, y, .. } = self.sizes(inputs)?;
        if let Some(mask) = self.mask(inputs) {
            mask.expect_dtype(&[DType::F32, DType::Bool])?;
        }
        for index in [Self::OFFSETS, Self::LENGTHS] {
            if let Some(integers) = Self::optional(inputs, index) {
                integers.expect_dtype(&[DType::I64])?;
                integers.expect_len(if integers.len() == 1 { 1 } else { y.batch })?;
            }
        }
        if let Some(sinks) = Self::optional(inputs, Self::SINKS) {
            sinks.expect_dtype(&[DType::F32])?;
            sinks.expect_len(y.count)?;
        }
        let shape: &[usize] = match inputs[0].rank() {
            3 => &[y.batch, y.length, y.count.saturating_mul(y.width)],
            _ if y.side_by_side => &[y.batch, y.length, y.count, y.width],
            _ => &[y.batch, y.count, y.length, y.width],
        };
        outputs.set(0, DType::F32, shape);
        outputs.set(1, DType::F32, &[y.batch, y.count, y.length, k.length]);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        let Ok(Sizes { k, y, .. }) = self.sizes(inputs) else { return 0 };
        product_flops(&[y.batch, y.count, y.length, k.length, k.width.saturating_add(y.width)])
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        Some(self.result(inputs).unwrap_or(Fact::of_type(DType::F32)))
    }
}
