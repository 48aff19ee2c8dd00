//! Arithmetic and logic on two tensors.

use std::ops::{BitAnd, BitOr, BitXor};

use anyhow::{Result, anyhow};
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise as kernels;
use doppio_signatures::elementwise::{Binary, BinaryOp};
use doppio_tensor::{Scalar, with_dtype};

use super::loops::{HEAVY, Kernel, LIGHT, each_pair, map_inputs, operand};
use super::number::{Number, divides_by_zero};

register_function!(Binary, Cpu, binary, in_place: true);

fn binary(signature: &Binary, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (dtype, y) = (inputs[0].dtype(), &mut outputs[0]);
    match signature.op {
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div => {
            with_dtype!(dtype, T in [f32, f64, i32, i64] => {
                arithmetic::<T>(signature, inputs, y.data_mut()?)
            })
        }
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => {
            with_dtype!(dtype, T in [bool, i32, i64] => {
                logic::<T>(signature, inputs, y.data_mut()?)
            })
        }
        BinaryOp::Pow => {
            let power: Kernel<f32> = |operands, y| each_pair(operands, y, f32::powf);
            map_inputs(signature.broadcast, inputs, y.data_mut()?, HEAVY, power)
        }
        BinaryOp::PRelu => {
            map_inputs(signature.broadcast, inputs, y.data_mut()?, LIGHT, kernels::prelu)
        }
    }
}

#[inline]
fn arithmetic<T: Number>(signature: &Binary, inputs: &[BufferArg], y: &mut [T]) -> Result<()> {
    let kernel = match signature.op {
        BinaryOp::Add => T::ADD,
        BinaryOp::Sub => T::SUB,
        BinaryOp::Mul => T::MUL,
        _ => {
            check_divisor(&inputs[1], y)?;
            T::DIV
        }
    };
    map_inputs(signature.broadcast, inputs, y, LIGHT, kernel)
}

pub(super) fn check_divisor<T: Number>(divisor: &BufferArg, result: &[T]) -> Result<()> {
    if divides_by_zero(operand(divisor)?, result) {
        return Err(divisor.error(anyhow!("integer division by zero")));
    }
    Ok(())
}

fn logic<T>(signature: &Binary, inputs: &[BufferArg], y: &mut [T]) -> Result<()>
where
    T: Scalar + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
{
    let kernel: Kernel<T> = match signature.op {
        BinaryOp::And => |operands, y| each_pair(operands, y, T::bitand),
        BinaryOp::Or => |operands, y| each_pair(operands, y, T::bitor),
        _ => |operands, y| each_pair(operands, y, T::bitxor),
    };
    map_inputs(signature.broadcast, inputs, y, LIGHT, kernel)
}
