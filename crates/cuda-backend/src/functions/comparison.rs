//! Comparisons and logic, with broadcasting.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::elementwise::{Binary, BinaryOp, Compare, Comparison};
use doppio_tensor::DType;

use super::elementwise::operand_walks;
use super::movement::produce;
use crate::call::Call;
use crate::generated::enums::{Comparison as Test, Logic, Number};
use crate::generated::kernels;

register_function!(Compare, Cuda, compare, adds: true);
register_function!(Binary, Cuda, logic, adds: true, in_place: true,
    only: ["And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]);

fn compare(how: &Compare, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let walks = operand_walks(how.broadcast, inputs)?;
    let (test, order) = match how.comparison {
        Comparison::Equal => (Test::Equal, [0, 1]),
        Comparison::NotEqual => (Test::NotEqual, [0, 1]),
        Comparison::Less => (Test::Less, [0, 1]),
        Comparison::LessOrEqual => (Test::LessOrEqual, [0, 1]),
        Comparison::Greater => (Test::Less, [1, 0]),
        Comparison::GreaterOrEqual => (Test::LessOrEqual, [1, 0]),
    };
    let [(a, in_a), (b, in_b)] = order.map(|side| (gpu.inputs[side], walks[side]));
    let are_flags = inputs[0].dtype() == DType::Bool;
    let number = if are_flags { Number::I32 } else { Number::of(inputs[0].dtype())? };
    produce(&gpu, outputs, 0, |y| {
        kernels::compare(&gpu, y.bytes(), number, are_flags, test, a, in_a, b, in_b, y)
    })
}

fn logic(how: &Binary, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let ([a, b], []) = gpu.arrays();
    let [in_a, in_b] = operand_walks(how.broadcast, inputs)?;
    let op = match how.op {
        BinaryOp::And => Logic::And,
        BinaryOp::Or => Logic::Or,
        _ => Logic::Xor,
    };
    let size = inputs[0].dtype().size();
    produce(&gpu, outputs, 0, |y| kernels::logic(&gpu, y.bytes(), op, size, a, in_a, b, in_b, y))
}
