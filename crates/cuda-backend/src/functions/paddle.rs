//! Paddle's functions, apart from those that share a family with Caffe2's operators.

use anyhow::{Result, anyhow};
use doppio_function_registry::{
    ArgSpec, BufferArg, BufferMut, SparseFormat, Structure, register_function,
};
use doppio_signatures::movement::Axis;
use doppio_signatures::paddle::{
    ContextProjection, ContextProjectionBackward, ContextRow, CosSim, CosSimBackward, Inset, MulOp,
    RowConv, RowConvGrad, ScaleSubRegion, sequence_rows,
};
use doppio_tensor::DType;

use super::movement::copy_strided;
use crate::array::Array;
use crate::blas::Gemm;
use crate::call::Call;
use crate::generated::kernels;
use crate::parameters::Walk;

register_function!(MulOp, Cuda, multiply);
register_function!(CosSim, Cuda, cosine);
register_function!(CosSimBackward, Cuda, cosine_gradient);
register_function!(RowConv, Cuda, row_conv);
register_function!(RowConvGrad, Cuda, row_conv_gradient);
register_function!(ContextProjection, Cuda, project_context);
register_function!(ContextProjectionBackward, Cuda, project_context_gradient);
register_function!(Inset, Cuda, inset);
register_function!(ScaleSubRegion, Cuda, scale_sub_region);

/// If `matrix` is sparse: how many elements it stores, then the row and the column of each.
fn coordinates(
    gpu: &Call,
    matrix: &ArgSpec,
    transposed: bool,
) -> Result<Option<(usize, [Array; 2])>> {
    let Structure::Sparse(pattern) = matrix.structure() else { return Ok(None) };
    let lines = (0..).zip(pattern.starts().array_windows());
    let lines =
        gpu.upload(lines.flat_map(|(line, &[start, end])| (start..end).map(move |_| line)))?;
    let places = gpu.upload(pattern.indices().iter().map(|&index| index.into()))?;
    let by_row = (pattern.format() == SparseFormat::Csr) != transposed;
    Ok(Some((pattern.indices().len(), if by_row { [lines, places] } else { [places, lines] })))
}

fn multiply(how: &MulOp, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [m, k, n] = how.sizes(inputs)?;
    let ([a, b], [c]) = gpu.arrays();
    // The strides of the rows and of the columns, after transposing.
    let in_a = if how.transpose_a { [1, m] } else { [k, 1] };
    let in_b = if how.transpose_b { [1, k] } else { [n, 1] };
    let by_column = |[rows, columns]: [usize; 2]| [columns, rows];
    if let Some((stored, [rows, columns])) = coordinates(&gpu, &inputs[0], how.transpose_a)? {
        gpu.zero(c)?;
        kernels::sparse_product(&gpu, stored * n, n, columns, rows, a, b, in_b, c, [n, 1])
    } else if let Some((stored, [rows, columns])) = coordinates(&gpu, &inputs[1], how.transpose_b)?
    {
        gpu.zero(c)?;
        kernels::sparse_product(
            &gpu,
            stored * m,
            m,
            rows,
            columns,
            b,
            a,
            by_column(in_a),
            c,
            [1, n],
        )
    } else if let Some((stored, [rows, columns])) = coordinates(&gpu, &outputs[0], false)? {
        kernels::sampled_product(&gpu, stored, k, rows, columns, a, in_a, b, by_column(in_b), c)
    } else {
        Gemm::new([m, k, n], [how.transpose_a, how.transpose_b]).run(&gpu, a, b, c)
    }
}

/// The width of the rows of `b`, and the step between them, which is zero for only one.
fn row_steps(b: &BufferArg) -> Result<[usize; 2]> {
    let [rows, width] = b.dims()?;
    Ok([width, if rows == 1 { 0 } else { width }])
}

fn cosine(how: &CosSim, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([a, b], [y]) = gpu.arrays();
    let [width, b_stride] = row_steps(&inputs[1])?;
    kernels::cosine(&gpu, y.len(), a, b, width, b_stride, how.scale, y)
}

fn cosine_gradient(
    how: &CosSimBackward,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([dy, y, a, b], [da, db]) = gpu.arrays();
    gpu.zero(db)?;
    let [width, b_stride] = row_steps(&inputs[3])?;
    kernels::cosine_gradient(&gpu, y.len(), dy, y, a, b, width, b_stride, how.0.scale, da, db)
}

fn sequence_bounds(gpu: &Call, x: &BufferArg) -> Result<Array> {
    gpu.upload(sequence_rows(x)?.flat_map(|(rows, _)| [rows.start as i64, rows.end as i64]))
}

fn row_conv(_: &RowConv, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [taps, width] = inputs[1].dims()?;
    let ([x, filter], [y]) = gpu.arrays();
    let bounds = sequence_bounds(&gpu, &inputs[0])?;
    kernels::row_conv(&gpu, y.len(), x, filter, width, taps, bounds, false, y)
}

fn row_conv_gradient(
    _: &RowConvGrad,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [taps, width] = inputs[2].dims()?;
    let ([dy, x, filter], [dx, dfilter]) = gpu.arrays();
    let bounds = sequence_bounds(&gpu, &inputs[1])?;
    kernels::row_conv(&gpu, dx.len(), dy, filter, width, taps, bounds, true, dx)?;
    let rows = inputs[1].shape()[0];
    kernels::row_conv_filter_gradient(&gpu, dfilter.len(), dy, x, width, rows, bounds, dfilter)
}

/// For each part of each output row, a row of the data or the complement of a row of the padding.
fn context_sources(gpu: &Call, context: &ContextProjection, input: &BufferArg) -> Result<Array> {
    gpu.upload(sequence_rows(input)?.flat_map(|(rows, row)| {
        (0..context.length).map(move |part| match context.source(&rows, row, part) {
            ContextRow::Data(row) => row as i64,
            ContextRow::Padding(row) => !i64::try_from(row).unwrap_or(i64::MAX),
        })
    }))
}

fn project_context(
    context: &ContextProjection,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let [_, width] = inputs[0].dims()?;
    let ([x, padding], [y]) = gpu.arrays();
    let sources = context_sources(&gpu, context, &inputs[0])?;
    kernels::project_context(&gpu, y.len(), x, padding, width, sources, y)
}

fn project_context_gradient(
    how: &ContextProjectionBackward,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let width = inputs[0].shape()[1] / how.forward.length;
    let dy = gpu.inputs[0];
    let sources = context_sources(&gpu, &how.forward, &inputs[0])?;
    gpu.outputs.iter().try_for_each(|&gradient| gpu.zero(gradient))?;
    let [dx, dpadding] =
        [how.data_output, how.uses_padding.then_some(how.padding_output)].map(|output| {
            output.and_then(|output| gpu.outputs.get(output).copied()).unwrap_or_default()
        });
    kernels::project_context_gradient(&gpu, dy.len(), dy, width, sources, dx, dpadding)
}

fn inset(how: &Inset, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x], [y]) = gpu.arrays();
    let (inner, outer) =
        if how.embeds { (*inputs[0], *outputs[0]) } else { (*outputs[0], *inputs[0]) };
    let axes = Axis::of(outer.shape());
    let start = how.corner.iter().zip(&axes[1..]).map(|(at, axis)| at * axis.stride).sum();
    let in_box =
        Walk::over(start, inner.shape().iter().zip(&axes).map(|(&len, axis)| (len, axis.stride)))?;
    let [in_x, in_y] = if how.embeds { [Walk::DENSE, in_box] } else { [in_box, Walk::DENSE] };
    if how.embeds {
        gpu.zero(y)?;
    }
    copy_strided(&gpu, DType::F32, inner.len(), (x, in_x), (y, in_y))
}

fn scale_sub_region(
    how: &ScaleSubRegion,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let [batch, sizes @ ..] = inputs[0].dims::<4>()?;
    let mut downloaded = vec![[[[0; 4]; 2]; 3]; batch];
    let bytes = downloaded.as_flattened_mut().as_flattened_mut().as_flattened_mut();
    inputs[1].device_buffer()?.download(0, bytes)?;
    for bounds in downloaded {
        let bounds = bounds.map(|ends| ends.map(f32::from_ne_bytes));
        let fits = |(&[first, last], size): (&[f32; 2], usize)| {
            first >= 1.0 && last >= 0.0 && last as usize <= size
        };
        if !bounds.iter().zip(sizes).all(fits) {
            let bounds = bounds.as_flattened();
            return Err(inputs[1]
                .error(anyhow!("the box {bounds:?}, counted from 1, is not within {sizes:?}")));
        }
    }
    let gpu = Call::new(inputs, outputs)?;
    let ([x, boxes], [y]) = gpu.arrays();
    let [channels, height, width] = sizes;
    kernels::scale_sub_region(&gpu, y.len(), x, channels, height, width, boxes, how.value, y)
}
