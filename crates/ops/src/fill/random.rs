//! Tensors of random numbers.

use std::fmt::Display;

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::{FromArgument, OperatorDef};
use doppio_tensor::{DType, Scalar, Shape, Tensor, element_count, f16};
use rand::RngExt;
use rand::distr::uniform::SampleUniform;
use rand::distr::{Distribution, Uniform};
use rand::rngs::SmallRng;
use rand_distr::Normal;

use super::shape::{FillShape, SHAPE_ARGS};
use super::{generator, on_host};
use crate::meaning::{Meaning, register_meaning};

const LIMIT_ARGS: [(&str, &str); 2] = [
    ("min", "The lower limit. Default: 0."),
    ("max", "The upper limit, which is included. Default: 1."),
];

register_operator! {
    /// `[like], [min, max] → y`: uniform floats. Limits from inputs that cross give no rows.
    UniformFill = uniform::<f32>, inputs: 0..=3, gradient: none,
        args: LIMIT_ARGS, args: SHAPE_ARGS;
    /// `[like], [min, max] → y`: uniform `int32`. Limits from inputs that cross give no rows.
    UniformIntFill = uniform::<i32>, inputs: 0..=3, gradient: none,
        args: LIMIT_ARGS, args: SHAPE_ARGS;
    /// `[like] → y`: `UniformFill`, rounded to `float16`.
    Float16UniformFill = uniform_halves, inputs: 0..=1, gradient: none,
        args: LIMIT_ARGS, args: SHAPE_ARGS;
    /// `[like] → y`: normally distributed floats.
    GaussianFill = gaussian, inputs: 0..=1, gradient: none,
        args: [("mean", "The mean. Default: 0."), ("std", "The standard deviation. Default: 1.")],
        args: SHAPE_ARGS;
    /// `[like] → y`: uniform floats within `±√(3 / n)`, where `n` is the product of all dimensions
    /// but the first.
    XavierFill = xavier, inputs: 0..=1, gradient: none, args: SHAPE_ARGS;
    /// `[like] → y`: normal floats of variance `2 / n`, where `n` is the product of all dimensions
    /// but the second.
    MSRAFill = msra, inputs: 0..=1, gradient: none, args: SHAPE_ARGS;
}

register_meaning! {
    GaussianFill | XavierFill | MSRAFill = |def| FillShape::meaning(def, DType::F32);
    UniformFill = |def| uniform_meaning(def, DType::F32);
    Float16UniformFill = |def| FillShape::meaning(def, DType::F16);
    UniformIntFill = |def| uniform_meaning(def, DType::I32);
}

fn uniform_meaning(def: &OperatorDef, dtype: DType) -> Result<Meaning> {
    // Limits from inputs decide whether there are any rows.
    if def.input.len() > 1 { Ok(Meaning::shaped(|_| None)) } else { FillShape::meaning(def, dtype) }
}

/// An operator that draws from the distribution that `choose` gives for the output's shape.
fn drawing<T: Scalar, D: Distribution<T>, F: Fn(&[usize]) -> Result<D> + Send + 'static>(
    cx: &OpContext,
    choose: F,
) -> Result<impl Operator + use<T, D, F>> {
    let mut shape = FillShape::new(cx)?;
    let mut rng = generator(cx);
    Ok(move |io: &mut Io| {
        let shape = shape.get(io)?;
        let distribution = choose(shape)?;
        on_host(io, |y| draw(&mut rng, distribution, shape, y))
    })
}

fn draw<T: Scalar>(
    rng: &mut SmallRng,
    distribution: impl Distribution<T>,
    shape: &[usize],
    y: &mut Tensor,
) -> Result<()> {
    y.resized(shape)?.fill_with(|| rng.sample(&distribution));
    Ok(())
}

fn uniform_halves(cx: &OpContext) -> Result<impl Operator + use<>> {
    let floats = between(cx.arg_or("min", 0f32)?, cx.arg_or("max", 1f32)?)?;
    drawing(cx, move |_| Ok(floats.map(f16::from_f32)))
}

fn gaussian(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mean = cx.arg_or("mean", 0f32)?;
    let std = cx.arg_or("std", 1f32)?;
    let normal = Normal::new(mean, std).with_context(|| format!("argument `std` is {std}"))?;
    drawing(cx, move |_| Ok(normal))
}

/// The product of all dimensions but one, and at least 1.
fn fan(shape: &[usize], without: usize) -> Result<f32> {
    let size =
        shape.get(without).with_context(|| format!("shape {shape:?} has no axis {without}"))?;
    Ok(element_count(shape)?.checked_div(*size).unwrap_or(0).max(1) as f32)
}

fn xavier(cx: &OpContext) -> Result<impl Operator + use<>> {
    drawing(cx, |shape| {
        let limit = (3.0 / fan(shape, 0)?).sqrt();
        between(-limit, limit)
    })
}

fn msra(cx: &OpContext) -> Result<impl Operator + use<>> {
    drawing(cx, |shape| Ok(Normal::new(0.0, (2.0 / fan(shape, 1)?).sqrt())?))
}

fn between<T: SampleUniform + Copy + Display>(min: T, max: T) -> Result<Uniform<T>> {
    Uniform::new_inclusive(min, max).with_context(|| format!("cannot draw between {min} and {max}"))
}

fn uniform<T>(cx: &OpContext) -> Result<impl Operator + use<T>>
where
    T: Scalar + SampleUniform + FromArgument + From<bool> + Display,
{
    let min = cx.arg::<T>("min")?;
    let max = cx.arg::<T>("max")?;
    let from_inputs = cx.inputs().len() == 3;
    ensure!(cx.inputs().len() != 2, "expected both limits as inputs, or neither");
    ensure!(!from_inputs || min.or(max).is_none(), "limits cannot be both arguments and inputs");
    let min = min.unwrap_or(false.into());
    let max = max.unwrap_or(true.into());
    ensure!(min < max, "expected `min` below `max`, found {min} and {max}");

    let mut shape = FillShape::new(cx)?;
    let mut rng = generator(cx);
    Ok(move |io: &mut Io| {
        let shape = shape.get(io)?;
        let (min, max) =
            if from_inputs { (io.input(1)?.item()?, io.input(2)?.item()?) } else { (min, max) };
        on_host(io, |y| {
            if min > max {
                let no_rows =
                    Shape::from_iter([0].into_iter().chain(shape.iter().copied().skip(1)));
                return y.resized::<T>(&no_rows).map(drop);
            }
            draw(&mut rng, between(min, max)?, shape, y)
        })
    })
}
