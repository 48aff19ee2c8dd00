//! Joining each row of a sequence with its neighbours.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_portable::formulas::add_scaled;
use doppio_signatures::paddle::{
    ContextProjection, ContextProjectionBackward, ContextRow, sequence_rows,
};

use super::{accumulator, row, row_mut};

register_function!(ContextProjection, Cpu, forward, adds: true);
register_function!(ContextProjectionBackward, Cpu, backward, adds: true);

/// The source of each part of each output row, in the output's order.
fn sources(
    context: ContextProjection,
    input: &BufferArg,
) -> Result<impl Iterator<Item = ContextRow>> {
    Ok(sequence_rows(input)?.flat_map(move |(sequence, row)| {
        (0..context.length).map(move |part| context.source(&sequence, row, part))
    }))
}

fn forward(
    &context: &ContextProjection,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let x = inputs[0].data()?;
    let [_, width] = inputs[0].dims()?;
    let padding =
        inputs.get(1).filter(|padding| !padding.is_empty()).map(BufferArg::data).transpose()?;
    let y = accumulator(&mut outputs[0])?;
    for (part, source) in sources(context, &inputs[0])?.enumerate() {
        match (source, padding) {
            (ContextRow::Data(index), _) => {
                add_scaled(row_mut(y, part, width), 1.0, row(x, index, width))
            }
            (ContextRow::Padding(index), Some(padding)) => {
                add_scaled(row_mut(y, part, width), 1.0, row(padding, index, width))
            }
            (ContextRow::Padding(_), None) => {}
        }
    }
    Ok(())
}

fn backward(
    signature: &ContextProjectionBackward,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let dy = inputs[0].data()?;
    let width = inputs[0].shape()[1] / signature.forward.length;
    for (index, output) in outputs.iter_mut().enumerate().filter(|(_, output)| !output.is_empty()) {
        let of_data = signature.data_output == Some(index);
        let gradient = accumulator(output)?;
        for (part, source) in sources(signature.forward, &inputs[0])?.enumerate() {
            let target = match source {
                ContextRow::Data(target) if of_data => target,
                ContextRow::Padding(target) if !of_data && signature.uses_padding => target,
                _ => continue,
            };
            add_scaled(row_mut(gradient, target, width), 1.0, row(dy, part, width));
        }
    }
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::OutputGrad;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    use super::super::random_sequences;

    const WIDTH: usize = 3;

    register_cases!(|| {
        let windows = [(-1, 3), (-3, 2), (0, 1), (2, 2), (-2, 5)];
        windows
            .into_iter()
            .flat_map(|(start, length)| [false, true].map(|padded| case(start, length, padded)))
            .collect()
    });

    fn case(start: i32, length: i32, padded: bool) -> Case {
        let before = (-start).max(0) as usize;
        let after = (start + length - 1).max(0) as usize;
        // Lays each sequence between its padding, and slides a window along that.
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let zeros = vec![0.0; (before + after) * WIDTH];
            let (head, tail) =
                inputs.get(1).map_or(Ok(&zeros[..]), Tensor::data::<f32>)?.split_at(before * WIDTH);
            let mut joined = Vec::new();
            for &[first, end] in inputs[0].offsets()[0].array_windows() {
                let framed = [head, &inputs[0].data()?[first * WIDTH..end * WIDTH], tail].concat();
                for row in 0..end - first {
                    joined.extend(
                        &framed[(row + start.max(0) as usize) * WIDTH..][..length as usize * WIDTH],
                    );
                }
            }
            outputs[0].data_mut::<f32>()?.copy_from_slice(&joined);
            Ok(())
        };
        let mut inputs = vec![random_sequences(WIDTH)];
        inputs.extend(padded.then(|| uniform(&[before + after, WIDTH])));
        let case = Case::new("ContextProjectionForward", inputs, reference)
            .key("context_start", start)
            .key("context_length", length)
            .key("begin_pad", before)
            .key("total_pad", before + after)
            .key("is_padding", padded)
            .backward("ContextProjectionBackwardData", &[OutputGrad(0)], &[0])
            .backward(
                "ContextProjectionBackward",
                &[OutputGrad(0)],
                if padded { &[0, 1] } else { &[0] },
            );
        if padded {
            case.backward("ContextProjectionBackwardWeight", &[OutputGrad(0)], &[1])
        } else {
            case
        }
    }
}
