//! Pooled lookups. `lengths` cuts the lookups into consecutive segments.

use Pooling::{Mean, Sum, WeightedSum};
use anyhow::Result;
use doppio_function_registry::{ArgSpec, BufferArg, OutputSpecs, Signature, register_signature};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape};

use super::DequantizeRows;
use crate::floats::{INDEX_TYPES, expect_floats};

register_signature! {
    /// `table, indices, lengths → y`: the sum of each segment's rows of a `float32` or `float16`
    /// table. `lengths` cuts `indices` into consecutive segments. The table's gradient is sparse.
    SparseLengthsSum = |_| Ok(Lookup::sparse(Sum)), inputs: 3;
    /// `table, indices, lengths → y`: like `SparseLengthsSum`, but the mean, which is zero for an
    /// empty segment.
    SparseLengthsMean = |_| Ok(Lookup::sparse(Mean)), inputs: 3;
    /// `table, weights, indices, lengths → y`: like `SparseLengthsSum`, with a weight for each index.
    SparseLengthsWeightedSum = |_| Ok(Lookup::sparse(WeightedSum)), inputs: 4;
    /// `SparseLengthsSum` of a table of quantised rows.
    SparseLengthsSumFused8BitRowwise = |_| Ok(Lookup::quantized(Sum)), inputs: 3;
    /// `SparseLengthsMean` of a table of quantised rows.
    SparseLengthsMeanFused8BitRowwise = |_| Ok(Lookup::quantized(Mean)), inputs: 3;
    /// `table, weights, indices, lengths → y`: `SparseLengthsWeightedSum` of a table from
    /// `FloatToFused8BitRowwiseQuantized`.
    SparseLengthsWeightedSumFused8BitRowwise = |_| Ok(Lookup::quantized(WeightedSum)), inputs: 4;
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

/// How a segment's rows are combined. That of an empty segment is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Sum,
    Mean,
    WeightedSum,
}

/// Its inputs are the table, any weights, any indices, and the lengths.
pub struct Lookup {
    pub pooling: Pooling,
    pub indexed: bool,
    quantized: bool,
}

/// Its inputs are any weights, `dy`, the lengths, the table if the weights need a gradient, and
/// the indices.
pub struct LookupGradient(pub Pooling);

impl Lookup {
    fn dense(pooling: Pooling) -> Self {
        Self { pooling, indexed: false, quantized: false }
    }

    fn sparse(pooling: Pooling) -> Self {
        Self { indexed: true, ..Self::dense(pooling) }
    }

    fn quantized(pooling: Pooling) -> Self {
        Self { quantized: true, ..Self::sparse(pooling) }
    }
}

impl LookupGradient {
    /// The position of `dy` among the inputs. The lengths follow it.
    pub fn dy(&self) -> usize {
        usize::from(self.0 == WeightedSum)
    }
}

fn row_count(argument: &ArgSpec) -> Result<usize> {
    argument.shape().first().copied().ok_or_else(|| argument.mismatch("at least one dimension"))
}

/// The length of a vector of one of these types.
fn vector_len(argument: &ArgSpec, types: &[DType]) -> Result<usize> {
    argument.expect_dtype(types)?;
    Ok(argument.dims::<1>()?[0])
}

impl Signature for Lookup {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let table = &inputs[0];
        let last = inputs.len() - 1;
        let mut shape = Shape::from_slice(table.shape());
        if self.quantized {
            table.dims::<2>()?;
            shape[1] = DequantizeRows::width(table)?;
        } else {
            table.expect_dtype(&[DType::F32, DType::F16])?;
            row_count(table)?;
        }
        if self.indexed {
            let lookups = vector_len(&inputs[last - 1], INDEX_TYPES)?;
            if self.pooling == WeightedSum {
                inputs[1].expect_dtype(&[DType::F32])?;
                inputs[1].expect_len(lookups)?;
            }
        }
        shape[0] = vector_len(&inputs[last], &[DType::I32])?;
        outputs.set(0, DType::F32, &shape);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        let width: usize = outputs.shape(0)[1..].iter().product();
        (inputs[inputs.len() - 2].shape()[0] as u64).saturating_mul(width as u64)
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let row = inputs[0].ranked().filter(|_| !self.quantized)?.get(1..)?;
        let segments = inputs[inputs.len() - 1].at_rank(1)?;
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
        if row_count(dy)? != segments {
            return Err(dy.mismatch(format_args!("a row for each of {segments} segments")));
        }
        let mut shape = Shape::from_slice(dy.shape());
        shape[0] = row_count(indices)?;
        outputs.set(0, DType::F32, &shape);
        if self.0 == WeightedSum {
            inputs[0].expect_len(shape[0])?;
        }
        if let [weights, _, _, table, _] = inputs {
            vector_len(indices, INDEX_TYPES)?;
            table.expect_dtype(&[DType::F32])?;
            shape[0] = row_count(table)?;
            table.expect_shape(&shape)?;
            outputs.set_like(1, weights);
        }
        Ok(())
    }
}
