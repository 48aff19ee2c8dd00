//! The operators that Caffe2 adds to a step net as it runs it. doppio's own step nets need neither.

use anyhow::{Context, Result};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{Device, Tensor};

use super::rows;

register_operator! {
    /// `step, sequence → rows, sequence`: a copy of some rows of a sequence.
    rnn_internal_apply_link = apply_link, inputs: 2, outputs: 2,
        must_be_in_place: |input, output| (input, output) == (1, 1),
        args: [OFFSET, ("window", "How many rows there are.")];
    /// `step, terms, sums → sums`: adds the step's row of `terms` to a row of `sums`.
    rnn_internal_accumulate_gradient_input = accumulate, inputs: 3, outputs: 1,
        must_be_in_place: |input, output| (input, output) == (2, 0), args: [OFFSET];
}

const OFFSET: (&str, &str) = ("offset", "The first row, counted from the step's number.");

fn step(io: &Io) -> Result<usize> {
    usize::try_from(io.input(0)?.item::<i32>()?).ok().context("the step is negative")
}

fn apply_link(cx: &OpContext) -> Result<impl Operator + use<>> {
    let offset: usize = cx.required_arg("offset")?;
    let window: usize = cx.required_arg("window")?;
    Ok(move |io: &mut Io| {
        let first = step(io)?.saturating_add(offset);
        let device = io.device();
        io.peek(1)?;
        let [part, whole] = io.outputs();
        rows::extract(whole, first, window, device, part)
    })
}

fn accumulate(cx: &OpContext) -> Result<impl Operator + use<>> {
    let offset: usize = cx.required_arg("offset")?;
    let mut row = Tensor::default();
    Ok(move |io: &mut Io| {
        let step = step(io)?;
        rows::extract(io.input(1)?.tensor(), step, 1, Device::Cpu, &mut row)?;
        rows::add(&row, step.saturating_add(offset), 1, io.update(2, 0)?)
    })
}
