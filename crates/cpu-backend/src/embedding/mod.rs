//! Sums of a table's rows, by segment.

#[cfg(any(test, feature = "testing"))]
mod cases;

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::distance::dot;
use doppio_kernels::embedding::{self as kernel, Table};
use doppio_kernels::with_scratch;
use doppio_signatures::embedding::{DequantizeRows, Lookup, LookupGradient, Pooling, QuantizeRows};
use doppio_tensor::DType;

use crate::arguments::{floats_mut, indices_below};

register_function!(Lookup, Cpu, lookup);
register_function!(LookupGradient, Cpu, lookup_gradient);
register_function!(QuantizeRows, Cpu, quantize);
register_function!(DequantizeRows, Cpu, dequantize);

fn lookup(lookup: &Lookup, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (table, lengths, looked_up) =
        (&inputs[0], &inputs[inputs.len() - 1], &inputs[inputs.len() - 2]);
    let indices =
        lookup.indexed.then(|| indices_below(looked_up, table.shape()[0], "rows")).transpose()?;
    let weights = (lookup.pooling == Pooling::WeightedSum).then(|| inputs[1].data()).transpose()?;
    let table = match table.dtype() {
        DType::F16 => Table::F16(table.data()?),
        DType::U8 => Table::Quantized(table.data()?),
        _ => Table::F32(table.data()?),
    };
    let (width, mean) = (outputs[0].shape()[1..].iter().product(), lookup.pooling == Pooling::Mean);
    with_starts(lengths, looked_up.shape()[0], |starts| {
        kernel::Lookup { width, indices, weights, starts, mean }.sum(table, outputs[0].data_mut()?);
        Ok(())
    })
}

fn lookup_gradient(
    gradient: &LookupGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (dy, lengths) = (inputs[gradient.dy()].data()?, &inputs[gradient.dy() + 1]);
    let weights = (gradient.0 == Pooling::WeightedSum).then(|| inputs[0].data()).transpose()?;
    let (width, mean) = (outputs[0].shape()[1..].iter().product(), gradient.0 == Pooling::Mean);
    with_starts(lengths, outputs[0].shape()[0], |starts| {
        let [rows, dweights] = floats_mut(outputs)?;
        let mut lookup = kernel::Lookup { width, indices: None, weights, starts, mean };
        lookup.spread(dy, rows);
        if let [_, _, _, table, indices] = inputs {
            lookup.indices = Some(indices_below(indices, table.shape()[0], "rows")?);
            let table = table.data()?;
            for segment in 0..lengths.len() {
                for position in lookup.positions(segment) {
                    let row = &table[lookup.row(position) * width..][..width];
                    dweights[position] = dot(row, &dy[segment * width..][..width]);
                }
            }
        }
        Ok(())
    })
}

/// Lends where each segment starts, and then their end, which must be `total`.
fn with_starts(
    lengths: &BufferArg,
    total: usize,
    work: impl FnOnce(&[usize]) -> Result<()>,
) -> Result<()> {
    with_scratch(lengths.len() + 1, |starts: &mut [usize]| {
        starts[0] = 0;
        for (segment, &length) in lengths.data::<i32>()?.iter().enumerate() {
            let length = usize::try_from(length).map_err(|_| {
                lengths.error(anyhow!("element {segment} is a negative length, {length}"))
            })?;
            starts[segment + 1] = starts[segment].saturating_add(length);
        }
        match starts[lengths.len()] {
            sum if sum == total => work(starts),
            sum => {
                Err(lengths.error(anyhow!("expected lengths that add up to {total}, found {sum}")))
            }
        }
    })
}

fn quantize(_: &QuantizeRows, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    kernel::quantize_rows(
        inputs[0].data()?,
        QuantizeRows::width(&inputs[0])?,
        outputs[0].data_mut()?,
    );
    Ok(())
}

fn dequantize(_: &DequantizeRows, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    kernel::dequantize_rows(
        inputs[0].data()?,
        DequantizeRows::width(&inputs[0])?,
        outputs[0].data_mut()?,
    );
    Ok(())
}
