//! Scaled dot-product attention.

#[cfg(any(test, feature = "testing"))]
mod cases;
mod scores;
mod visibility;

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::attention::{self as kernel, Strides};
use doppio_signatures::attention::{Attention, Guard, Heads, Sizes};

use self::visibility::Visibility;
use crate::arguments::{floats, floats_mut};

register_function!(Attention, Cpu, attention);

fn attention(keys: &Attention, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let sizes @ Sizes { q, k, v, y, .. } = keys.sizes(inputs)?;
    let [results, scores] = floats_mut(outputs)?;
    if results.is_empty() && scores.is_empty() {
        return Ok(());
    }
    let [queries, key_rows, values] = floats(inputs)?;
    let attention = kernel::Attention {
        sizes: [y.batch, y.count, y.length],
        width: q.width,
        value_width: v.width,
        operands: [(queries, strides(q, y)), (key_rows, strides(k, y)), (values, strides(v, y))],
        scale: keys.scale_for(q.width),
        softcap: keys.softcap,
        sinks: Attention::optional(inputs, Attention::SINKS).map(BufferArg::data).transpose()?,
        guard: match keys.guard {
            // A product with no keys is zero, guarded or not.
            Guard::None if k.length > 0 => kernel::Guard::None,
            Guard::None | Guard::Blind => kernel::Guard::Blind,
            Guard::Nan => kernel::Guard::Nan,
        },
        visibility: &Visibility::new(keys, inputs, sizes)?,
    };
    attention.compute(results, y.side_by_side);
    if !scores.is_empty() {
        scores::report(&attention, k.length, keys.scores, scores);
    }
    Ok(())
}

fn strides(operand: Heads, y: Heads) -> Strides {
    Strides {
        sample: if operand.batch == 1 { 0 } else { operand.start(1, 0, 0) },
        head: operand.start(0, 1, 0),
        position: if operand.length == 1 { 0 } else { operand.stride() },
        group: y.count / operand.count,
    }
}
