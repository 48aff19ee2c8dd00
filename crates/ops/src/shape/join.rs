//! Joining tensors along an axis, and cutting them apart.

use anyhow::{Context, Result, ensure};
use doppio_function_registry::__private::Call;
use doppio_net::gradient::Backward;
use doppio_net::{Io, OpContext, Operator};
use doppio_signatures::movement::Joint;
use doppio_tensor::Shape;

use super::{MovementOp, integers, unused_dims};
use crate::lengths::Lengths;
use crate::meaning::{Meaning, register_meaning};
use crate::{config_from_args, register_function_operator};

register_function_operator! {
    /// `parts... → whole, sizes`: joins tensors along an axis, and lists their sizes as `int32`.
    Concat | DepthConcat = Concat, outputs: 2, create: concat, places_outputs: true,
        gradient: concat_gradient;
    /// `whole, sizes? → parts...`: cuts a tensor along an axis. The sizes may be an input, in place
    /// of `split`.
    Split | DepthSplit = Split, inputs: 1..=2, moves_strings: true, otherwise: split,
        gradient: split_gradient;
    /// `whole, lengths → parts...`: `Split`, where each part takes as many of `lengths` as the
    /// others, and their sum is its size.
    SplitByLengths = Split, inputs: 2, supplies: ["split", "add_axis"], create: split_by_lengths,
        gradient: split_gradient, args: [
            ("use_scaling_lengths", "Multiplies the lengths by what makes them fill the axis. Default: no."),
        ];
}

register_meaning! {
    Concat | DepthConcat = |def| Call::new("Concat", config_from_args(def)?).map(Meaning::FirstOutput);
}

fn concat(cx: &OpContext) -> Result<impl Operator + use<>> {
    let config = config_from_args(cx.def())?;
    let joint = Joint::new(&config)?;
    let mut function = MovementOp::with_config(cx, "Concat", &config)?;
    let mut sizes = Vec::<i32>::new();
    Ok(move |io: &mut Io| {
        function.call(io, 1)?;
        sizes.clear();
        for part in 0..io.input_count() {
            let size = joint.extent(io.input(part)?.shape())?;
            sizes.push(size.try_into().context("a part's size does not fit int32")?);
        }
        io.output(1).assign(&[sizes.len()], &sizes)
    })
}

fn split(cx: &OpContext) -> Result<MovementOp> {
    ensure!(
        cx.arg_or("split", Vec::<i64>::new())?.is_empty(),
        "give the sizes once: as the argument `split` or as a second input"
    );
    Ok(MovementOp::configured(cx, "Split", 1..2, |def, settings| {
        if settings[0].len() != def.output.len() {
            return Err(settings[0].mismatch(format_args!("{} sizes", def.output.len())));
        }
        def.set_arg("split", &integers(settings[0])?[..]);
        Ok(())
    }))
}

fn split_by_lengths(cx: &OpContext) -> Result<impl Operator + use<>> {
    let joint = Joint::new(&config_from_args(cx.def())?)?;
    let scales = cx.arg_or("use_scaling_lengths", false)?;
    Ok(move |io: &mut Io| {
        let [whole, input] = io.inputs()?;
        let axis = joint.existing_axis(whole.rank());
        let axis = axis.ok_or_else(|| whole.mismatch("a tensor that has the axis"))?;
        let extent = whole.shape()[axis];
        let lengths = Lengths::of(input)?;
        let parts = io.output_count();
        if !lengths.count().is_multiple_of(parts) {
            return Err(input.mismatch(format_args!("a multiple of {parts} lengths")));
        }
        let scale = if scales { extent.checked_div(lengths.total()).unwrap_or(0) } else { 1 };
        if lengths.total().saturating_mul(scale) != extent {
            return Err(input.mismatch(format_args!("lengths that fill an axis of {extent}")));
        }
        let inner: usize = whole.shape()[axis + 1..].iter().product();
        let mut shape = Shape::from_slice(whole.shape());
        let mut sizes = lengths.iter().map(|len| len * scale);
        let mut start = 0;
        for part in io.all_outputs() {
            shape[axis] = sizes.by_ref().take(lengths.count() / parts).sum();
            part.resize(whole.dtype(), &shape)?;
            let run = shape[axis] * inner;
            for row in 0..part.len() / run.max(1) {
                part.copy_range(row * run, &whole, (row * extent + start) * inner, run)?;
            }
            start += shape[axis];
        }
        Ok(())
    })
}

fn concat_gradient(backward: &mut Backward) -> Result<()> {
    if backward.find_output_grad(0).is_none() {
        return Ok(());
    }
    let inputs = [backward.output_grad(0)?, backward.output(1)];
    let parts = 0..backward.forward().input.len();
    let gradients: Vec<_> = parts.map(|part| backward.input_grad(part)).collect();
    backward.call("Split", &inputs, &gradients);
    Ok(())
}

fn split_gradient(backward: &mut Backward) -> Result<()> {
    let parts = 0..backward.forward().output.len();
    if parts.clone().all(|part| backward.find_output_grad(part).is_none()) {
        return Ok(());
    }
    let gradient_or_zeros = |part| {
        if backward.find_output_grad(part).is_some() {
            return backward.output_grad(part).map(str::to_owned);
        }
        let unused = backward.output(part);
        let zeros = format!("_{}_zeros", backward.output(part));
        backward.call_without_args("ConstantFill", &[unused], &[&zeros]);
        Ok(zeros)
    };
    let gradients = parts.map(gradient_or_zeros).collect::<Result<Vec<_>>>()?;
    let whole = backward.input_grad(0);
    backward.call("Concat", &gradients, &[&whole, &unused_dims(&whole)]);
    Ok(())
}
