//! Choosing between two tensors.

use anyhow::Result;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{Element, with_dtype};

register_operator! {
    /// `flags, a, b → y`: `a` where the flag is set, and `b` elsewhere, for any type.
    Where = select, inputs: 3, pure: true,
        args: [("broadcast_on_rows", "There is one flag for each row. Default: false.")];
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
