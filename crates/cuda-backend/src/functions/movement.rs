//! Moving elements of any type to other positions.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Mode, register_function};
use doppio_signatures::movement::{Concat, Gather, Lookup, Rearrange, SliceGradient, Split};
use doppio_tensor::DType;

use super::cast::convert;
use super::elementwise::combine;
use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::{Binary as Op, Logic, Number};
use crate::generated::kernels;
use crate::parameters::{Walk, movable_size};

register_function!(Rearrange, Cuda, rearrange, adds: true);
register_function!(SliceGradient, Cuda, slice_gradient, adds: true);
register_function!(Concat, Cuda, concat, adds: true);
register_function!(Split, Cuda, split, adds: true);
register_function!(Gather, Cuda, gather, adds: true);

/// Has `assign` fill an array, and assigns or adds that to output `index`. The registry's own way
/// of adding knows only the types of `Add`.
pub(super) fn produce(
    gpu: &Call,
    outputs: &[BufferMut],
    index: usize,
    assign: impl FnOnce(Array) -> Result<()>,
) -> Result<()> {
    let output = &outputs[index];
    let y = gpu.outputs[index];
    if output.mode() == Mode::Assign {
        return assign(y);
    }
    let terms = gpu.scratch(&[y.bytes()])?;
    assign(terms)?;
    let len = output.len();
    let number = match output.dtype() {
        DType::Bool => {
            return kernels::logic(
                gpu,
                len,
                Logic::Or,
                1usize,
                y,
                Walk::DENSE,
                terms,
                Walk::DENSE,
                y,
            );
        }
        DType::F16 => {
            let wide @ [sums, wide_terms] = [gpu.scratch_floats(len)?, gpu.scratch_floats(len)?];
            for (narrow, wide) in [y, terms].into_iter().zip(wide) {
                convert(gpu, len, (DType::F16, narrow), (DType::F32, wide))?;
            }
            combine(gpu, Number::F32, Op::Add, len, [sums, wide_terms, sums])?;
            return convert(gpu, len, (DType::F32, sums), (DType::F16, y));
        }
        small @ (DType::I8 | DType::U8 | DType::I16 | DType::U16) => {
            return kernels::add_small_integers(gpu, len, small.size(), terms, y);
        }
        DType::U32 => Number::I32,
        DType::U64 => Number::I64,
        other => Number::of(other)?,
    };
    combine(gpu, number, Op::Add, len, [y, terms, y])
}

/// Copies `len` elements of type `dtype`.
pub(super) fn copy_strided(
    gpu: &Call,
    dtype: DType,
    len: usize,
    from: (Array, Walk),
    to: (Array, Walk),
) -> Result<()> {
    kernels::copy_strided(gpu, len, movable_size(dtype)?, from.0, from.1, to.0, to.1)
}

fn rearrange(how: &Rearrange, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let x = (gpu.inputs[0], Walk::new(&how.view(&inputs[0])?.1)?);
    produce(&gpu, outputs, 0, |y| {
        copy_strided(&gpu, inputs[0].dtype(), outputs[0].len(), x, (y, Walk::DENSE))
    })
}

fn slice_gradient(
    how: &SliceGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let walk = Walk::new(&how.0.view(&inputs[0])?.1)?;
    produce(&gpu, outputs, 0, |dx| {
        gpu.zero(dx)?;
        copy_strided(
            &gpu,
            inputs[1].dtype(),
            inputs[1].len(),
            (gpu.inputs[1], Walk::DENSE),
            (dx, walk),
        )
    })
}

/// Given the length of each part in turn, walks its place in a whole of `rows` and `len` elements.
fn places(rows: usize, len: usize) -> impl FnMut(usize) -> Result<Walk> {
    let rows = rows.max(1);
    let mut next = 0;
    move |part| {
        let start = next;
        let width = part / rows;
        next += width;
        Walk::over(start, [(rows, len / rows), (width, 1)])
    }
}

fn concat(how: &Concat, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let mut place = places(how.0.rows(&outputs[0])?, outputs[0].len());
    produce(&gpu, outputs, 0, |whole| {
        inputs.iter().zip(&gpu.inputs).try_for_each(|(part, &x)| {
            copy_strided(
                &gpu,
                part.dtype(),
                part.len(),
                (x, Walk::DENSE),
                (whole, place(part.len())?),
            )
        })
    })
}

fn split(how: &Split, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let mut place = places(how.joint.rows(&inputs[0])?, inputs[0].len());
    outputs.iter().enumerate().try_for_each(|(index, part)| {
        let whole = (gpu.inputs[0], place(part.len())?);
        produce(&gpu, outputs, index, |y| {
            copy_strided(&gpu, part.dtype(), part.len(), whole, (y, Walk::DENSE))
        })
    })
}

fn gather(how: &Gather, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (_, Lookup { len, picked, inner, list_stride, wrap }) =
        how.lookup(&inputs[0], &inputs[1])?;
    if len == 0 {
        return Ok(());
    }
    let gpu = Call::new(inputs, outputs)?;
    let indices = gpu.indices(inputs, 1, -wrap..len as i64, format_args!("an axis of {len}"))?;
    let size = movable_size(inputs[0].dtype())?;
    let x = gpu.inputs[0];
    produce(&gpu, outputs, 0, |y| {
        kernels::gather(
            &gpu,
            outputs[0].len(),
            size,
            x,
            len,
            inner,
            indices,
            picked,
            list_stride,
            y,
        )
    })
}
