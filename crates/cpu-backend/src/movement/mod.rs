//! Functions that move elements to other positions. They copy bits, whatever the type.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod join;
mod rearrange;

/// The least that is worth handing to another thread.
const TASK_BYTES: usize = 64 << 10;

/// Calls `$copy(.., from, to)` with bytes cast to unsigned integers as wide as `$dtype`.
macro_rules! by_width {
    ($dtype:expr, $copy:ident($($argument:expr),*; $from:expr, $to:expr)) => {{
        use bytemuck::{cast_slice, cast_slice_mut};
        let (from, to): (&[u8], &mut [u8]) = ($from, $to);
        match $dtype.size() {
            1 => $copy::<u8>($($argument,)* from, to),
            2 => $copy::<u16>($($argument,)* cast_slice(from), cast_slice_mut(to)),
            4 => $copy::<u32>($($argument,)* cast_slice(from), cast_slice_mut(to)),
            _ => $copy::<u64>($($argument,)* cast_slice(from), cast_slice_mut(to)),
        }
    }};
}

use by_width;
