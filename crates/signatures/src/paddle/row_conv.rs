//! A convolution along a sequence that only looks ahead.

use anyhow::Result;
use doppio_function_registry::{BufferArg, OutputSpecs, Signature, register_signature};

use super::{float_dims, set_unless_declined};

register_signature! {
    /// `x, w → y`: for the sequences `x` `[n, d]` and the filter `w` `[k, d]`, row `t` of `y` sums
    /// `x[t + i] · w[i]`, stopping at the end of the sequence.
    RowConv = |_| Ok(RowConv), inputs: 2, outputs: 1;
    /// `dy, x, w → dx, dw`. Either may be empty.
    RowConvGrad = |_| Ok(RowConvGrad), inputs: 3, outputs: 2;
}

pub struct RowConv;

pub struct RowConvGrad;

fn check(x: &BufferArg, filter: &BufferArg) -> Result<()> {
    let [_, width] = float_dims(x)?;
    let [_, filter_width] = float_dims(filter)?;
    x.starts()?;
    if filter_width == width {
        Ok(())
    } else {
        Err(filter.mismatch(format_args!("{width} columns")))
    }
}

impl Signature for RowConv {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        check(&inputs[0], &inputs[1])?;
        outputs.set_like(0, &inputs[0]);
        outputs.keep_sequences(0, 0);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        2 * inputs[0].len() as u64 * inputs[1].shape()[0] as u64
    }
}

impl Signature for RowConvGrad {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        check(&inputs[1], &inputs[2])?;
        inputs[0].expect_like(&inputs[1])?;
        set_unless_declined(outputs, 0, inputs[1].shape());
        set_unless_declined(outputs, 1, inputs[2].shape());
        outputs.keep_sequences(0, 1);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        2 * RowConv.flops(&inputs[1..], outputs)
    }
}
