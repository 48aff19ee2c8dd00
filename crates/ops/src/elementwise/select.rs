//! Choosing between two tensors.

use anyhow::Result;
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{Element, with_dtype};

register_operator! {
    /// `flags, a, b → y`: `a` where the flag is set, and `b` elsewhere, for any type.
    Where = select, inputs: 3, pure: true,
        args: [("broadcast_on_rows", "There is one flag for each row. Default: false.")];

    /// `condition, a, b → y`: each row of `a` where a `bool` vector is true, and of `b` elsewhere.
    Conditional = |_| Ok(conditional), inputs: 3, outputs: 1, pure: true, gradient: none;
}

fn select(cx: &OpContext) -> Result<impl Operator + use<>> {
    let by_rows = cx.arg_or("broadcast_on_rows", false)?;
    Ok(move |io: &mut Io| {
        let [flags, a, b] = io.inputs()?;
        b.expect_shape(a.shape())?;
        flags.expect_shape(if by_rows { &a.shape()[..=a.axis(0)?] } else { a.shape() })?;
        with_dtype!(a.dtype(), T in every => {
            choose::<T>(flags.data()?, a.data()?, b.data()?, io.output(0).resized(a.shape())?);
            Ok(())
        })
    })
}

fn choose<T: Element>(flags: &[bool], a: &[T], b: &[T], y: &mut [T]) {
    if flags.len() == y.len() {
        for ((y, &flag), (a, b)) in y.iter_mut().zip(flags).zip(a.iter().zip(b)) {
            y.clone_from(std::hint::select_unpredictable(flag, a, b));
        }
        return;
    }
    let width = y.len() / flags.len();
    for (row, &flag) in flags.iter().enumerate() {
        y[row * width..][..width]
            .clone_from_slice(&(if flag { a } else { b })[row * width..][..width]);
    }
}

fn conditional(io: &mut Io) -> Result<()> {
    let [condition, if_true, if_false] = io.inputs()?;
    let [rows] = condition.dims()?;
    let choices = condition.data::<bool>()?;
    if if_true.shape().first() != Some(&rows) {
        return Err(if_true.mismatch(format_args!("{rows} rows, as the condition has")));
    }
    if_false.expect_dtype(&[if_true.dtype()])?;
    if_false.expect_shape(if_true.shape())?;
    let output = io.output(0);
    let width = if_true.len() / rows.max(1);
    output.resize_on(if_true.device(), if_true.dtype(), if_true.shape())?;
    choices.iter().enumerate().try_for_each(|(row, &choice)| {
        let source = if choice { &if_true } else { &if_false };
        output.copy_range(row * width, source, row * width, width)
    })
}
