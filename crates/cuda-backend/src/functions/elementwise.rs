//! Functions of several tensors, with broadcasting.

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::elementwise::{
    Binary, BinaryGradient, BinaryOp, Broadcast, Layout, Nary, NaryOp, RotateHalves, SumReduceLike,
    SwiGlu,
};
use doppio_signatures::movement::Axis;
use doppio_tensor::__private::NeedsHost;

use crate::array::Array;
use crate::call::Call;
use crate::checks::Requirement;
use crate::generated::enums::{Binary as Op, Number, Unary};
use crate::generated::kernels;
use crate::parameters::{Groups, Indices, Walk};

register_function!(Binary, Cuda, binary, in_place: true, only: ["Add", "Sub", "Mul", "Div", "Pow", "PRelu"]);
register_function!(BinaryGradient, Cuda, binary_gradient);
register_function!(SumReduceLike, Cuda, sum_reduce_like);
register_function!(Nary, Cuda, nary);
register_function!(SwiGlu, Cuda, swi_glu, in_place: true);
register_function!(RotateHalves, Cuda, rotate_halves);

fn operation(op: BinaryOp) -> Result<Op> {
    Ok(match op {
        BinaryOp::Add => Op::Add,
        BinaryOp::Sub => Op::Sub,
        BinaryOp::Mul => Op::Mul,
        BinaryOp::Div => Op::Div,
        BinaryOp::Pow => Op::Pow,
        BinaryOp::PRelu => Op::PRelu,
        other => return Err(NeedsHost::because(format_args!("CUDA has no {other:?}"))),
    })
}

fn walks(layout: &Layout) -> Result<[Walk; 2]> {
    let walk = |side: usize| {
        Walk::over(0, layout.dims.iter().copied().zip(layout.strides[side].iter().copied()))
    };
    Ok([walk(0)?, walk(1)?])
}

/// Where each element of the result finds those of the first two inputs.
pub(super) fn operand_walks(broadcast: Broadcast, inputs: &[BufferArg]) -> Result<[Walk; 2]> {
    if broadcast.is_trivial(&inputs[0], &inputs[1]) {
        return Ok([Walk::DENSE; 2]);
    }
    walks(&broadcast.layout(&inputs[0], &inputs[1])?)
}

/// `y = a op b`, for arrays of `len` elements each.
pub(super) fn combine(
    gpu: &Call,
    number: Number,
    op: Op,
    len: usize,
    [a, b, y]: [Array; 3],
) -> Result<()> {
    kernels::binary(gpu, len, number, op, a, Walk::DENSE, b, Walk::DENSE, y)
}

/// Fails if `results` elements would come from dividing integers by zero.
fn check_divisor(gpu: &Call, op: Op, b: &BufferArg, array: Array, results: usize) -> Result<()> {
    if op != Op::Div
        || b.dtype().is_float()
        || results == 0
        || Requirement::NoZero.known_to_hold_for(b)
    {
        return Ok(());
    }
    let values = Indices { array, size: b.dtype().size() };
    match gpu.report(|report| kernels::find_zero(gpu, b.len(), values, report))? {
        0 => Ok(()),
        _ => Err(b.error(anyhow!("integer division by zero"))),
    }
}

fn binary(how: &Binary, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let op = operation(how.op)?;
    let ([a, b], [y]) = gpu.arrays();
    let len = outputs[0].len();
    let [in_a, in_b] = operand_walks(how.broadcast, inputs)?;
    check_divisor(&gpu, op, &inputs[1], b, len)?;
    kernels::binary(&gpu, len, Number::of(inputs[0].dtype())?, op, a, in_a, b, in_b, y)
}

fn swi_glu(_: &SwiGlu, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([gate, x], [y]) = gpu.arrays();
    let [in_gate, in_x] = operand_walks(Broadcast::NumPy, inputs)?;
    kernels::binary(&gpu, y.len(), Number::F32, Op::SwiGlu, gate, in_gate, x, in_x, y)
}

fn rotate_halves(_: &RotateHalves, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([x, cosines, sines], [y]) = gpu.arrays();
    let [in_x, in_angles] = operand_walks(Broadcast::NumPy, inputs)?;
    let width = inputs[0].shape()[inputs[0].rank() - 1];
    kernels::rotate_halves(&gpu, y.len(), x, in_x, cosines, sines, in_angles, width, y)
}

/// For each of the `len` elements of operand `side`, the elements of the result that repeat it.
fn repeats(layout: &Layout, side: usize, len: usize) -> Result<Groups> {
    let axes = |repeating: bool| {
        let pairs = Axis::of(&layout.dims).into_iter().zip(&layout.strides[side]);
        pairs.filter(|&(_, &stride)| (stride == 0) == repeating).map(|(axis, _)| axis).collect()
    };
    Groups::new(len, &axes(false), &axes(true))
}

fn binary_gradient(
    how: &BinaryGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let operands = how.operands(inputs).map(|operand| *operand);
    let gpu = Call::new(&operands, outputs)?;
    let op = operation(how.0.op)?;
    let ([dy, a, b, y], []) = gpu.arrays();
    let len = operands[0].len();
    let layout = how.0.broadcast.layout(&operands[1], &operands[2])?;
    let number = Number::of(operands[0].dtype())?;
    let [in_a, in_b] = walks(&layout)?;
    check_divisor(&gpu, op, &operands[2], b, len)?;
    for (side, (output, &gradient)) in outputs.iter().zip(&gpu.outputs).enumerate() {
        let terms = if output.len() == len { gradient } else { gpu.scratch(&[dy.bytes()])? };
        kernels::binary_terms(&gpu, len, number, op, side, dy, a, in_a, b, in_b, y, terms)?;
        if output.len() != len {
            repeats(&layout, side, output.len())?.sum(&gpu, number, terms, gradient)?;
        }
    }
    Ok(())
}

fn sum_reduce_like(
    how: &SumReduceLike,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(&inputs[..1], outputs)?;
    let groups = repeats(&how.0.layout(&inputs[0], &inputs[1])?, 1, inputs[1].len())?;
    groups.sum(&gpu, Number::of(inputs[0].dtype())?, gpu.inputs[0], gpu.outputs[0])
}

fn nary(&Nary(kind): &Nary, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let y = gpu.outputs[0];
    let len = inputs[0].len();
    let number = Number::of(inputs[0].dtype())?;
    let op = match kind {
        NaryOp::Sum | NaryOp::Mean => Op::Add,
        NaryOp::Max => Op::Max,
        NaryOp::Min => Op::Min,
        NaryOp::WeightedSum => {
            return gpu.inputs.as_chunks().0.iter().enumerate().try_for_each(
                |(term, &[x, weight])| {
                    let before = if term == 0 { Array::NONE } else { y };
                    kernels::add_weighted(&gpu, len, before, x, weight, y)
                },
            );
        }
    };
    let mut so_far = gpu.inputs[0];
    if inputs.len() == 1 {
        return gpu.copy(so_far, y);
    }
    for &x in &gpu.inputs[1..] {
        combine(&gpu, number, op, len, [so_far, x, y])?;
        so_far = y;
    }
    if kind == NaryOp::Mean {
        kernels::unary_of_any_type(
            &gpu,
            len,
            number,
            Unary::Scale,
            1.0 / inputs.len() as f64,
            y,
            y,
        )?;
    }
    Ok(())
}

/// Adds any `bias` to the channels of `y`, which is `[.., channels, inner]`, and limits the sums.
pub(super) fn add_bias(
    gpu: &Call,
    bias: Array,
    inner: usize,
    limits: [f32; 2],
    y: Array,
) -> Result<()> {
    if bias.len() == 0 && limits == NO_LIMITS {
        return Ok(());
    }
    let [low, high] = limits;
    kernels::add_bias(gpu, y.len(), bias, bias.len(), inner, low, high, y)
}

pub(super) const NO_LIMITS: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];
