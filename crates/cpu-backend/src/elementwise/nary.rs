//! Functions of any number of tensors of one shape.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise as kernels;
use doppio_kernels::elementwise::Operand::{self, Output, Scalar, Slice};
use doppio_kernels::threads::in_pieces;
use doppio_signatures::elementwise::{Nary, NaryGradient, NaryOp};
use doppio_tensor::with_dtype;
use smallvec::SmallVec;

use super::loops::{Kernel, LIGHT, map, operand, single};
use super::number::{Number, sum};

register_function!(Nary, Cpu, nary, in_place: true);
register_function!(NaryGradient, Cpu, nary_gradient);

/// Partial results are kept for this many elements at a time, so that they stay in the cache.
const BLOCK: usize = 512;

type Operands<'a, T> = SmallVec<[Operand<'a, T>; 16]>;

fn nary(&Nary(op): &Nary, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let y = &mut outputs[0];
    match op {
        NaryOp::Sum => with_dtype!(y.dtype(), T in [f32, f64, i32, i64] => {
            combine(inputs, y.data_mut()?, T::ADD)
        }),
        NaryOp::Mean => with_dtype!(y.dtype(), T in [f32, f64] => {
            combine(inputs, y.data_mut()?, T::ADD)?;
            map(&[Output, Scalar(inputs.len() as T)], y.data_mut()?, LIGHT, T::DIV);
            Ok(())
        }),
        NaryOp::Max => combine(inputs, y.data_mut()?, kernels::max),
        NaryOp::Min => combine(inputs, y.data_mut()?, kernels::min),
        NaryOp::WeightedSum => weighted_sum(inputs, y.data_mut()?),
    }
}

fn combine<T: Number>(inputs: &[BufferArg], y: &mut [T], kernel: Kernel<T>) -> Result<()> {
    match inputs {
        [only] if only.held_by().is_some() => {}
        [only] => y.copy_from_slice(only.data()?),
        [a, b] => map(&[operand(a)?, operand(b)?], y, LIGHT, kernel),
        _ => {
            let operands = inputs.iter().map(operand).collect::<Result<Operands<T>>>()?;
            fold(&operands, y, &|_, pair, result| kernel(pair, result));
        }
    }
    Ok(())
}

fn weighted_sum(inputs: &[BufferArg], y: &mut [f32]) -> Result<()> {
    let (mut terms, mut weights) = (Operands::new(), SmallVec::<[f32; 16]>::new());
    for [term, weight] in inputs.as_chunks().0 {
        terms.push(operand(term)?);
        weights.push(single(weight, y)?);
    }
    if let [only] = terms[..] {
        map(&[only], y, LIGHT, |x, y| kernels::scale(x, y, weights[0]));
    } else {
        fold(&terms, y, &|index, pair, result| {
            kernels::weighted_sum(
                pair,
                result,
                if index == 1 { weights[0] } else { 1.0 },
                weights[index],
            );
        });
    }
    Ok(())
}

/// Combines the result so far with the operand that has this index.
type Step<'a, T> = &'a (dyn Fn(usize, &[Operand<T>; 2], &mut [T]) + Sync);

/// Combines two or more operands from the left. `y` is written last, so it may hold any of them.
fn fold<T: Number>(operands: &[Operand<T>], y: &mut [T], step: Step<T>) {
    let last = operands.len() - 1;
    if let [a, b] = *operands {
        return map(&[a, b], y, LIGHT, |pair, y| step(last, pair, y));
    }
    in_pieces(y, LIGHT, |start, piece| {
        let mut partial = [T::default(); BLOCK];
        for (y, start) in piece.chunks_mut(BLOCK).zip((start..).step_by(BLOCK)) {
            let partial = &mut partial[..y.len()];
            let read = |index: usize| match operands[index] {
                Output => Slice(&*y),
                other => other.skip(start),
            };
            step(1, &[read(0), read(1)], partial);
            (2..last).for_each(|index| step(index, &[Output, read(index)], partial));
            step(last, &[Slice(partial), operands[last].skip(start)], y);
        }
    });
}

fn nary_gradient(
    signature: &NaryGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let count = outputs.len();
    match signature {
        NaryGradient::Mean => outputs.iter_mut().try_for_each(|dx| {
            with_dtype!(dx.dtype(), T in [f32, f64] => {
                map(&[operand(&inputs[0])?, Scalar(count as T)], dx.data_mut()?, LIGHT, T::DIV);
                Ok(())
            })
        }),
        NaryGradient::Choice => inputs[2..].iter().zip(outputs).try_for_each(|(x, dx)| {
            let operands = [operand(x)?, operand(&inputs[0])?, operand(&inputs[1])?];
            map(&operands, dx.data_mut()?, LIGHT, kernels::choice_gradient);
            Ok(())
        }),
        NaryGradient::WeightedSum { .. } => {
            let (dy, pairs) = (operand(&inputs[0])?, inputs[1..].as_chunks().0);
            let (term_grads, weight_grads) = outputs.split_at_mut(pairs.len());
            for (index, ([x, weight], dx)) in pairs.iter().zip(term_grads).enumerate() {
                let dx = dx.data_mut()?;
                if let Some(dw) = weight_grads.get_mut(index) {
                    map(&[dy, operand(x)?], dx, LIGHT, f32::MUL);
                    dw.data_mut()?[0] = sum(dx);
                }
                map(&[dy, Scalar(weight.data()?[0])], dx, LIGHT, f32::MUL);
            }
            Ok(())
        }
    }
}
