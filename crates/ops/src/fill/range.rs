//! Tensors that count.

use anyhow::{Result, anyhow, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{Scalar, with_dtype};

use super::on_host;
use super::shape::{FillShape, SHAPE_ARGS};

register_operator! {
    /// `[start], stop, [step] → y`: the numbers from `start`, or 0, that come before `stop`.
    Range = |_| Ok(range), inputs: 1..=3, pure: true, gradient: none;
    /// `[like] → y`: the floats 0, 1, 2, ... in row-major order.
    RangeFill = range_fill, inputs: 0..=1, pure: true, gradient: none, args: SHAPE_ARGS;
    /// `lengths → y`: for each `int32` length, the integers from 0 that come before it.
    LengthsRangeFill = |_| Ok(lengths_range_fill), pure: true, gradient: none;
}

fn range(io: &mut Io) -> Result<()> {
    let dtype = io.input(0)?.dtype();
    if dtype.is_float() {
        with_dtype!(dtype, T in [f32, f64] => {
            let [start, stop, step] = limits::<T>(io)?;
            let len = ((stop - start) / step).ceil();
            ensure!(!len.is_nan(), "cannot count from {start} to {stop} in steps of {step}");
            count(io, len as usize, |index| start + index as T * step)
        })
    } else {
        with_dtype!(dtype, T in [i32, i64] => {
            let [start, stop, step] = limits::<T>(io)?.map(i128::from);
            let len = ((stop - start + step - step.signum()) / step).max(0);
            count(io, len as usize, |index| (start + index as i128 * step) as T)
        })
    }
}

/// The start, the stop and the step.
fn limits<T: Scalar + From<bool>>(io: &Io) -> Result<[T; 3]> {
    let mut limits = [false, false, true].map(T::from);
    let first = usize::from(io.input_count() == 1);
    for index in 0..io.input_count() {
        limits[first + index] = io.input(index)?.item()?;
    }
    ensure!(limits[2] != T::default(), "`{}`: the step must not be 0", io.input_name(2));
    Ok(limits)
}

fn count<T: Scalar>(io: &mut Io, len: usize, element: impl Fn(usize) -> T) -> Result<()> {
    on_host(io, |y| {
        y.resized(&[len])?.iter_mut().enumerate().for_each(|(index, y)| *y = element(index));
        Ok(())
    })
}

fn range_fill(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut shape = FillShape::new(cx)?;
    Ok(move |io: &mut Io| {
        let shape = shape.get(io)?;
        count(io, doppio_tensor::element_count(shape)?, |index| index as f32)?;
        io.output(0).reshape(shape)
    })
}

fn lengths_range_fill(io: &mut Io) -> Result<()> {
    let input = io.input(0)?;
    input.dims::<1>()?;
    let lengths = input.data::<i32>()?;
    if let Some(negative) = lengths.iter().find(|&&length| length < 0) {
        return Err(input.error(anyhow!("expected lengths, found {negative}")));
    }
    let total =
        lengths.iter().fold(0, |total: usize, &length| total.saturating_add(length as usize));
    on_host(io, |y| {
        let positions = lengths.iter().flat_map(|&length| 0..length);
        y.resized(&[total])?.iter_mut().zip(positions).for_each(|(y, position)| *y = position);
        Ok(())
    })
}
