//! Sums of a table's rows, by segment.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod quantize;

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::distance::dot;
use doppio_kernels::embedding::{self as kernel, Indices, Packed, Table};
use doppio_kernels::with_scratch;
use doppio_signatures::embedding::{Lookup, LookupGradient, Pooling, RowFormat, Storage};
use doppio_tensor::DType;

use crate::arguments::{floats_mut, indices_below};

register_function!(Lookup, Cpu, lookup);
register_function!(LookupGradient, Cpu, lookup_gradient);

fn lookup(how: &Lookup, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let rows = inputs[0].shape()[0];
    let looked_up = &inputs[how.looked_up()];
    let last = &inputs[inputs.len() - 1];
    let map = (how.pruned && last.data::<i32>()? != [0]).then_some(last);
    let end = map.map_or(rows, |map| map.len());
    let indices = how.indexed.then(|| indices_below(looked_up, end, "rows")).transpose()?;
    let weights = how.weighted.then(|| inputs[1].data()).transpose()?;
    let table = table(how.storage, inputs)?;
    let width = outputs[0].shape()[1..].iter().product();
    let mean = how.pooling == Pooling::Mean;
    let y = outputs[0].data_mut()?;
    with_starts(&inputs[how.lengths()], looked_up.shape()[0], |starts| {
        let lookup = kernel::Lookup { width, indices, weights, starts, mean };
        match map {
            Some(map) => return sum_pruned(lookup, map, rows, table, y),
            None if how.positional => return sum_by_position(lookup, &inputs[1], table, y),
            None if how.pooling == Pooling::Max => lookup.max(inputs[0].data()?, y),
            None => lookup.sum(table, y),
        }
        Ok(())
    })
}

fn table<'a>(storage: Storage, inputs: &[BufferArg<'a>]) -> Result<Table<'a>> {
    let table = &inputs[0];
    Ok(match storage {
        Storage::Floats if table.dtype() == DType::F16 => Table::F16(table.data()?),
        Storage::Floats => Table::F32(table.data()?),
        Storage::Fused(RowFormat { half_scales: false, .. }) => Table::Quantized(table.data()?),
        Storage::Fused(RowFormat { bits, .. }) => {
            Table::Packed(Packed { bytes: table.data()?, bits, scales: None })
        }
        Storage::Scaled => {
            let scales = Some(inputs[inputs.len() - 1].data::<f32>()?.as_chunks().0);
            Table::Packed(Packed { bytes: table.data()?, bits: 8, scales })
        }
    })
}

/// Sums the lookups whose rows `map` keeps. Those that it drops still count towards a mean.
fn sum_pruned(
    all: kernel::Lookup,
    map: &BufferArg,
    rows: usize,
    table: Table,
    y: &mut [f32],
) -> Result<()> {
    let targets = map.data::<i32>()?;
    let segments = all.starts.len() - 1;
    with_scratch(segments + 1, |starts: &mut [usize]| {
        with_scratch(all.starts[segments], |indices: &mut [i32]| {
            with_scratch(indices.len(), |weights: &mut [f32]| {
                let mut kept = 0;
                starts[0] = 0;
                for segment in 0..segments {
                    let scale = all.scale(segment);
                    // Overwriting what is dropped needs no branch that pruning would make random.
                    for position in all.positions(segment) {
                        indices[kept] = targets[all.row(position)];
                        weights[kept] = all.weight(position) * scale;
                        kept += usize::from(indices[kept] != -1);
                    }
                    starts[segment + 1] = kept;
                }
                let indices = Indices::I32(&indices[..kept]);
                if let Some((_, row)) = indices.find_outside(rows) {
                    return Err(map.error(anyhow!("{row} is neither -1 nor one of {rows} rows")));
                }
                let indices = Some(indices);
                let weights = Some(&*weights);
                kernel::Lookup { indices, weights, starts, mean: false, ..all }.sum(table, y);
                Ok(())
            })
        })
    })
}

/// Sums with the weight of each lookup's position in its segment.
fn sum_by_position(
    lookup: kernel::Lookup,
    by_position: &BufferArg,
    table: Table,
    y: &mut [f32],
) -> Result<()> {
    let segments = lookup.starts.len() - 1;
    with_scratch(lookup.starts[segments], |weights: &mut [f32]| {
        for positions in (0..segments).map(|segment| lookup.positions(segment)) {
            let len = positions.len();
            let Some(leading) = by_position.data::<f32>()?.get(..len) else {
                return Err(by_position.mismatch(format_args!("weights for a segment of {len}")));
            };
            weights[positions].copy_from_slice(leading);
        }
        kernel::Lookup { weights: Some(weights), ..lookup }.sum(table, y);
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
