//! Comparisons of two tensors.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::elementwise::Operand::{self, Scalar, Slice};
use doppio_signatures::elementwise::{Compare, Comparison};
use doppio_tensor::with_dtype;

use super::loops::{Kernel, LIGHT, map_inputs};

register_function!(Compare, Cpu, compare);

fn compare(signature: &Compare, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let flags = outputs[0].data_mut()?;
    with_dtype!(inputs[0].dtype(), T in [f32, f64, i32, i64, bool] => {
        map_inputs(signature.broadcast, inputs, flags, LIGHT, kernel::<T>(signature.comparison))
    })
}

fn kernel<T: Copy + PartialOrd>(comparison: Comparison) -> Kernel<T, bool> {
    match comparison {
        Comparison::Equal => |&[a, b], flags| test(a, b, flags, T::eq),
        Comparison::NotEqual => |&[a, b], flags| test(a, b, flags, T::ne),
        Comparison::Less => |&[a, b], flags| test(a, b, flags, T::lt),
        Comparison::LessOrEqual => |&[a, b], flags| test(a, b, flags, T::le),
        Comparison::Greater => |&[a, b], flags| test(b, a, flags, T::lt),
        Comparison::GreaterOrEqual => |&[a, b], flags| test(b, a, flags, T::le),
    }
}

fn test<T>(a: Operand<T>, b: Operand<T>, flags: &mut [bool], holds: impl Fn(&T, &T) -> bool) {
    let flags = flags.iter_mut();
    match (a, b) {
        (Slice(a), Slice(b)) => flags.zip(a).zip(b).for_each(|((flag, a), b)| *flag = holds(a, b)),
        (Slice(a), Scalar(b)) => flags.zip(a).for_each(|(flag, a)| *flag = holds(a, &b)),
        (Scalar(a), Slice(b)) => flags.zip(b).for_each(|(flag, b)| *flag = holds(&a, b)),
        _ => unreachable!("comparisons do not work in place, and at most one operand repeats"),
    }
}
