//! A convolution along a sequence that only looks ahead.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::paddle::{RowConv, RowConvGrad, sequence_rows};

use super::{accumulator, row, row_mut};

register_function!(RowConv, Cpu, forward, adds: true);
register_function!(RowConvGrad, Cpu, backward, adds: true);

/// Each (output row, filter row) that meets an input row, which is their sum.
fn taps(x: &BufferArg, filter: &BufferArg) -> Result<impl Iterator<Item = (usize, usize)>> {
    let length = if filter.is_empty() { 0 } else { filter.shape()[0] };
    Ok(sequence_rows(x)?.flat_map(move |(sequence, row)| {
        (0..length.min(sequence.end - row)).map(move |tap| (row, tap))
    }))
}

fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
    sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += a * b);
}

fn forward(_: &RowConv, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let x = inputs[0].data()?;
    let filter = inputs[1].data()?;
    let [_, width] = inputs[0].dims()?;
    let y = accumulator(&mut outputs[0])?;
    for (at, tap) in taps(&inputs[0], &inputs[1])? {
        add_products(row_mut(y, at, width), row(x, at + tap, width), row(filter, tap, width));
    }
    Ok(())
}

fn backward(_: &RowConvGrad, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let dy = inputs[0].data()?;
    let x = inputs[1].data()?;
    let filter = inputs[2].data()?;
    let [_, width] = inputs[1].dims()?;
    let [dx, dfilter] = outputs.get_disjoint_mut([0, 1])?;
    let dx = accumulator(dx)?;
    let dfilter = accumulator(dfilter)?;
    for (at, tap) in taps(&inputs[1], &inputs[2])? {
        if !dx.is_empty() {
            add_products(row_mut(dx, at + tap, width), row(dy, at, width), row(filter, tap, width));
        }
        if !dfilter.is_empty() {
            add_products(row_mut(dfilter, tap, width), row(dy, at, width), row(x, at + tap, width));
        }
    }
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use anyhow::Result;
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Input, OutputGrad};
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    use super::super::random_sequences;

    register_cases!(|| [(1, 1), (3, 5), (11, 2)].map(case).into());

    fn case((length, width): (usize, usize)) -> Case {
        Case::new("RowConv", [random_sequences(width), uniform(&[length, width])], reference)
            .backward("RowConvGrad", &[OutputGrad(0), Input(0), Input(1)], &[0, 1])
    }

    fn reference(inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<()> {
        let x = inputs[0].view::<f32>()?;
        let filter = inputs[1].view::<f32>()?;
        let starts = &inputs[0].offsets()[0];
        for (at, y) in outputs[0].view_mut::<f32>()?.indexed_iter_mut() {
            let end = starts[starts.partition_point(|&start| start <= at[0])];
            *y = (at[0]..end)
                .zip(0..filter.shape()[0])
                .map(|(row, tap)| x[[row, at[1]]] * filter[[tap, at[1]]])
                .sum();
        }
        Ok(())
    }
}
