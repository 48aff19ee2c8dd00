//! Pooled lookups. `lengths` cuts the lookups into consecutive segments.

use Pooling::{Max, Mean, Sum, WeightedSum};
use anyhow::Result;
use doppio_function_registry::{BufferArg, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape};

use super::RowFormat;
use crate::floats::{INDEX_TYPES, expect_floats, expect_vectors, rows_and_width, vector_len};

register_signature! {
    /// `table, indices, lengths → y`: the sum of each segment's rows of a `float32` or `float16`
    /// table. `lengths` cuts `indices` into consecutive segments. The table's gradient is sparse.
    SparseLengthsSum = |_| Ok(Lookup::sparse(Sum)), inputs: 3;
    /// `table, indices, lengths → y`: like `SparseLengthsSum`, but the mean, which is zero for an
    /// empty segment.
    SparseLengthsMean = |_| Ok(Lookup::sparse(Mean)), inputs: 3;
    /// `table, weights, indices, lengths → y`: like `SparseLengthsSum`, with a weight for each index.
    SparseLengthsWeightedSum = |_| Ok(Lookup::sparse(WeightedSum)), inputs: 4;
    /// `table, weights, indices, lengths → y`: like `SparseLengthsWeightedSum`, with one weight for
    /// each position in a segment.
    SparseLengthsPositionalWeightedSum =
        |_| Ok(Lookup { positional: true, ..Lookup::sparse(WeightedSum) }), inputs: 4;
    /// `table, indices, lengths → y`: like `SparseLengthsSum`, but the largest of each column, which
    /// is zero for an empty segment.
    SparseLengthsMax = |_| Ok(Lookup::sparse(Max)), inputs: 3;
    /// `codes, indices, lengths, scales → y`: `SparseLengthsSum` of a table from
    /// `FloatToRowwiseQuantized8Bits`.
    SparseLengthsSum8BitsRowwise = |_| Ok(Lookup::scaled(Sum)), inputs: 4;
    /// `codes, indices, lengths, scales → y`: the mean in place of that sum.
    SparseLengthsMean8BitsRowwise = |_| Ok(Lookup::scaled(Mean)), inputs: 4;
    /// `codes, weights, indices, lengths, scales → y`: `SparseLengthsSum8BitsRowwise`, with a weight
    /// for each index.
    SparseLengthsWeightedSum8BitsRowwise = |_| Ok(Lookup::scaled(WeightedSum)), inputs: 5;
    /// `codes, weights, indices, lengths, scales → y`: that weighted sum, over the segment's length.
    SparseLengthsWeightedMean8BitsRowwise =
        |_| Ok(Lookup { weighted: true, ..Lookup::scaled(Mean) }), inputs: 5;
    /// `x, weights, lengths → y`: the weighted sum of each segment of consecutive rows.
    LengthsWeightedSum = |_| Ok(Lookup::dense(WeightedSum)), inputs: 3;
    /// `x, lengths → y`: the largest of each column in each segment of consecutive rows, or zero if
    /// it is empty.
    LengthsMax = |_| Ok(Lookup::dense(Max)), inputs: 2;
    /// `x, lengths → y`: the sum of each segment of consecutive rows.
    LengthsSum = |_| Ok(Lookup::dense(Sum)), inputs: 2;
    /// `x, lengths → y`: the mean of each segment of consecutive rows, or zero if it is empty.
    LengthsMean = |_| Ok(Lookup::dense(Mean)), inputs: 2;
    /// `dy, lengths, indices → rows`: the gradient of each row that went into a sum. Of `indices`,
    /// only the first dimension is used.
    SparseLengthsIndicesInGradientSumGradient = |_| Ok(LookupGradient(Sum)), inputs: 3;
    /// `dy, lengths, indices → rows`: the same for a mean.
    SparseLengthsIndicesInGradientMeanGradient = |_| Ok(LookupGradient(Mean)), inputs: 3;
    /// `weights, dy, lengths, indices → rows` of `SparseLengthsWeightedSum`.
    SparseLengthsIndicesInGradientWeightedSumGradient = |_| Ok(LookupGradient(WeightedSum)), inputs: 4;
    /// `weights, dy, lengths, table, indices → rows, dweights` of `SparseLengthsWeightedSum`.
    SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient =
        |_| Ok(LookupGradient(WeightedSum)), inputs: 5, outputs: 2;
}

macro_rules! fused_lookups {
    ($($bits:literal, $pooling:ident, $inputs:literal: $whole:ident, $pruned:ident;)+) => {
        register_signature! {$(
            #[doc = concat!(" `SparseLengths", stringify!($pooling), "` of a table from `FloatToFused",
                $bits, "BitRowwiseQuantized`.")]
            $whole = |_| Ok(Lookup::fused($pooling, $bits)), inputs: $inputs;
            #[doc = concat!(" `", stringify!($whole), "` of a pruned table. A last input maps each index")]
            /// to its row, or to -1 for a row of zeros. The map `[0]` changes no index.
            $pruned = |_| Ok(Lookup { pruned: true, ..Lookup::fused($pooling, $bits) }),
                inputs: $inputs + 1;
        )+}
    };
}

fused_lookups! {
    8, Sum, 3: SparseLengthsSumFused8BitRowwise, SparseLengthsSum8BitRowwiseSparse;
    8, Mean, 3: SparseLengthsMeanFused8BitRowwise, SparseLengthsMean8BitRowwiseSparse;
    8, WeightedSum, 4: SparseLengthsWeightedSumFused8BitRowwise, SparseLengthsWeightedSum8BitRowwiseSparse;
    4, Sum, 3: SparseLengthsSumFused4BitRowwise, SparseLengthsSum4BitRowwiseSparse;
    4, Mean, 3: SparseLengthsMeanFused4BitRowwise, SparseLengthsMean4BitRowwiseSparse;
    4, WeightedSum, 4: SparseLengthsWeightedSumFused4BitRowwise, SparseLengthsWeightedSum4BitRowwiseSparse;
    2, Sum, 3: SparseLengthsSumFused2BitRowwise, SparseLengthsSum2BitRowwiseSparse;
    2, Mean, 3: SparseLengthsMeanFused2BitRowwise, SparseLengthsMean2BitRowwiseSparse;
    2, WeightedSum, 4: SparseLengthsWeightedSumFused2BitRowwise, SparseLengthsWeightedSum2BitRowwiseSparse;
}

/// How a segment's rows are combined. That of an empty segment is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Sum,
    Mean,
    WeightedSum,
    Max,
}

/// How a table holds its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Floats,
    /// As codes, with the scale and offset at the end of each row.
    Fused(RowFormat),
    /// As bytes, with the scales and offsets in the last input.
    Scaled,
}

/// Its inputs are the table, any weights, any indices, the lengths, and any scales or map of rows.
pub struct Lookup {
    pub pooling: Pooling,
    pub indexed: bool,
    pub weighted: bool,
    /// Whether the weights belong to positions in a segment, not to lookups.
    pub positional: bool,
    /// Whether the indices go through a map of rows.
    pub pruned: bool,
    pub storage: Storage,
}

/// Its inputs are any weights, `dy`, the lengths, the table if the weights need a gradient, and
/// the indices.
pub struct LookupGradient(pub Pooling);

impl Lookup {
    fn dense(pooling: Pooling) -> Self {
        Self {
            pooling,
            indexed: false,
            weighted: pooling == WeightedSum,
            positional: false,
            pruned: false,
            storage: Storage::Floats,
        }
    }

    fn sparse(pooling: Pooling) -> Self {
        Self { indexed: true, ..Self::dense(pooling) }
    }

    fn fused(pooling: Pooling, bits: usize) -> Self {
        let format = RowFormat { bits, half_scales: bits < 8 };
        Self { storage: Storage::Fused(format), ..Self::sparse(pooling) }
    }

    fn scaled(pooling: Pooling) -> Self {
        Self { storage: Storage::Scaled, ..Self::sparse(pooling) }
    }

    /// The position of the lengths among the inputs.
    pub fn lengths(&self) -> usize {
        1 + usize::from(self.weighted) + usize::from(self.indexed)
    }

    /// The position of the input that has a row for each lookup: the indices, or else the table.
    pub fn looked_up(&self) -> usize {
        if self.indexed { self.lengths() - 1 } else { 0 }
    }
}

impl LookupGradient {
    /// The position of `dy` among the inputs. The lengths follow it.
    pub fn dy(&self) -> usize {
        usize::from(self.0 == WeightedSum)
    }
}

impl Signature for Lookup {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let table = &inputs[0];
        let last = &inputs[inputs.len() - 1];
        let mut shape = Shape::from_slice(table.shape());
        let [rows, _] = rows_and_width(table)?;
        match self.storage {
            Storage::Floats if self.pooling == Max => table.expect_dtype(&[DType::F32])?,
            Storage::Floats => table.expect_dtype(&[DType::F32, DType::F16])?,
            Storage::Fused(format) => {
                table.dims::<2>()?;
                shape[1] = format.width(table)?;
            }
            Storage::Scaled => {
                table.expect_dtype(&[DType::U8])?;
                last.expect_dtype(&[DType::F32])?;
                last.expect_shape(&[rows, 2])?;
            }
        }
        let lookups =
            if self.indexed { vector_len(&inputs[self.looked_up()], INDEX_TYPES)? } else { rows };
        if self.positional {
            vector_len(&inputs[1], &[DType::F32])?;
        } else if self.weighted {
            expect_vectors(&inputs[1..2], lookups)?;
        }
        if self.pruned {
            vector_len(last, &[DType::I32])?;
        }
        shape[0] = vector_len(&inputs[self.lengths()], &[DType::I32])?;
        outputs.set(0, DType::F32, &shape);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        let width: usize = outputs.shape(0)[1..].iter().product();
        (inputs[self.looked_up()].shape()[0] as u64).saturating_mul(width as u64)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let row =
            inputs[0].ranked().filter(|_| !matches!(self.storage, Storage::Fused(_)))?.get(1..)?;
        let segments = inputs[self.lengths()].at_rank(1)?;
        Some(Fact::new(DType::F32, segments.into_iter().chain(row.iter().cloned())))
    }
}

impl Signature for LookupGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(&inputs[..=self.dy()])?;
        let dy = &inputs[self.dy()];
        let lengths = &inputs[self.dy() + 1];
        let indices = &inputs[inputs.len() - 1];
        let segments = vector_len(lengths, &[DType::I32])?;
        if rows_and_width(dy)?[0] != segments {
            return Err(dy.mismatch(format_args!("a row for each of {segments} segments")));
        }
        let mut shape = Shape::from_slice(dy.shape());
        shape[0] = rows_and_width(indices)?[0];
        outputs.set(0, DType::F32, &shape);
        if self.0 == WeightedSum {
            inputs[0].expect_len(shape[0])?;
        }
        if let [weights, _, _, table, _] = inputs {
            vector_len(indices, INDEX_TYPES)?;
            table.expect_dtype(&[DType::F32])?;
            shape[0] = rows_and_width(table)?[0];
            table.expect_shape(&shape)?;
            outputs.set_like(1, weights);
        }
        Ok(())
    }
}
