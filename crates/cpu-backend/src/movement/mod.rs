//! Functions that move elements to other positions.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod gather;
mod join;
mod rearrange;
mod resample;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Function, Signature};

/// The least that is worth handing to another thread.
const TASK_BYTES: usize = 64 << 10;

type TableFunction<S, T> = fn(&S, &[BufferArg], &mut BufferMut, &mut Vec<T>) -> Result<()>;

/// A function of one output that keeps the memory of a lookup table between calls.
fn with_table<S: Signature, T: Send + 'static>(calc: TableFunction<S, T>) -> impl Function<S> {
    let mut table = Vec::new();
    move |signature: &S, inputs: &[BufferArg], outputs: &mut [BufferMut]| {
        calc(signature, inputs, &mut outputs[0], &mut table)
    }
}

/// Calls `$copy(.., from, to)` with bytes cast to unsigned integers as wide as `$dtype`.
macro_rules! by_width {
    ($dtype:expr, $copy:ident($($argument:expr),*; $from:expr, $to:expr)) => {{
        use bytemuck::{cast_slice, cast_slice_mut};
        let from: &[u8] = $from;
        let to: &mut [u8] = $to;
        match $dtype.size() {
            1 => $copy::<u8>($($argument,)* from, to),
            2 => $copy::<u16>($($argument,)* cast_slice(from), cast_slice_mut(to)),
            4 => $copy::<u32>($($argument,)* cast_slice(from), cast_slice_mut(to)),
            8 => $copy::<u64>($($argument,)* cast_slice(from), cast_slice_mut(to)),
            _ => $copy::<[u64; 2]>($($argument,)* cast_slice(from), cast_slice_mut(to)),
        }
    }};
}

use by_width;
