//! Sums of a table's rows, by segment.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::embedding::{Lookup, LookupGradient, Pooling};
use doppio_tensor::DType;

use crate::array::Array;
use crate::call::Call;
use crate::checks::Requirement;
use crate::generated::kernels;
use crate::parameters::Indices;

register_function!(Lookup, Cuda, lookup, only: [
    "SparseLengthsSum", "SparseLengthsMean", "SparseLengthsWeightedSum", "LengthsSum", "LengthsMean",
]);
register_function!(LookupGradient, Cuda, lookup_gradient);

/// Where each segment starts, and then their end, for lengths that must add up to `total`.
fn starts(gpu: &Call, inputs: &[BufferArg], index: usize, total: usize) -> Result<Array> {
    let lengths = &inputs[index];
    let segments = inputs[index].len();
    let starts = gpu.scratch(&[segments + 1, size_of::<i64>()])?;
    let add_up = |sum| kernels::segment_starts(gpu, 1, gpu.inputs[index], segments, starts, sum);
    if Requirement::AddsUpTo(total).known_to_hold_for(lengths) {
        return add_up(Array::NONE).map(|()| starts);
    }
    match gpu.report(add_up)? {
        -1 => Err(lengths.error(anyhow!("a length is negative"))),
        sum if sum as usize == total => Ok(starts),
        sum => Err(lengths.error(anyhow!("expected lengths that add up to {total}, found {sum}"))),
    }
}

fn lookup(how: &Lookup, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let last = inputs.len() - 1;
    let ([table, second], [y]) = gpu.arrays();
    let indices = if how.indexed {
        gpu.indices_below(inputs, last - 1, inputs[0].shape()[0], "rows")?
    } else {
        Indices::default()
    };
    let starts = starts(&gpu, inputs, last, inputs[last - 1].shape()[0])?;
    let weights = if how.pooling == Pooling::WeightedSum { second } else { Array::NONE };
    let width: usize = outputs[0].shape()[1..].iter().product();
    let halves = inputs[0].dtype() == DType::F16;
    let mean = how.pooling == Pooling::Mean;
    kernels::lookup(&gpu, y.len(), table, halves, width, indices, weights, starts, mean, y)
}

fn lookup_gradient(
    how: &LookupGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([first, _, _, table], [rows, dweights]) = gpu.arrays();
    let dy = gpu.inputs[how.dy()];
    let starts = starts(&gpu, inputs, how.dy() + 1, outputs[0].shape()[0])?;
    let weights = if how.0 == Pooling::WeightedSum { first } else { Array::NONE };
    let width: usize = outputs[0].shape()[1..].iter().product();
    if let [_, _, lengths, looked_up, _] = inputs {
        let indices = gpu.indices_below(inputs, 4, looked_up.shape()[0], "rows")?;
        kernels::lookup_weight_gradient(
            &gpu,
            lengths.len(),
            dy,
            table,
            width,
            indices,
            starts,
            dweights,
        )?;
    }
    kernels::lookup_gradient(
        &gpu,
        dy.len(),
        dy,
        width,
        weights,
        starts,
        how.0 == Pooling::Mean,
        rows,
    )
}
