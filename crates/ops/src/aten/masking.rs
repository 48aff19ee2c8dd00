//! Masking elements, and reversing or rotating axes.

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::Input;
use doppio_tensor::{DType, Shape, Tensor};

use super::elements::{broadcast, converted, each_index, operand, position};
use super::indexing::Selection;

/// The shape that a tensor and its mask broadcast to, and the mask spread over that.
fn spread_mask(x: &Tensor, mask: &Tensor) -> Result<(Shape, Tensor)> {
    mask.dtype().check_one_of(&[DType::Bool, DType::U8])?;
    let shape = broadcast(x.shape(), mask.shape())?;
    let flags = spread(&converted(mask, DType::Bool)?, &shape)?;
    Ok((shape, flags))
}

fn spread(x: &Tensor, shape: &[usize]) -> Result<Tensor> {
    Selection::new(shape, |index| position(x.shape(), index)).read(x)
}

pub(super) fn masked_select(inputs: &[Input], _: &FuncConfig) -> Result<Vec<Tensor>> {
    let (shape, flags) = spread_mask(&inputs[0], &inputs[1])?;
    let flags = flags.data::<bool>()?;
    let chosen = Vec::from_iter((0..flags.len()).filter(|&at| flags[at]));
    let x = spread(&inputs[0], &shape)?;
    Ok(vec![Selection::new(&[chosen.len()], |index| chosen[index[0]]).read(&x)?])
}

pub(super) fn masked_fill(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let (shape, flags) = spread_mask(&inputs[0], &inputs[1])?;
    let value = converted(&operand(inputs, 2, keys, "value")?, inputs[0].dtype())?;
    ensure!(value.len() == 1, "expected one value, found {value}");
    let mut y = spread(&inputs[0], &shape)?;
    for (at, _) in flags.data::<bool>()?.iter().enumerate().filter(|&(_, &flag)| flag) {
        y.copy_range(at, &value, 0, 1)?;
    }
    Ok(vec![y])
}

/// Zeroes each matrix but where `keeps` holds for an element's diagonal and the argument.
fn triangle(x: Input, keys: &FuncConfig, keeps: fn(&i64, &i64) -> bool) -> Result<Vec<Tensor>> {
    let rows = x.axis(-2)?;
    let diagonal = keys.get_or("diagonal", 0)?;
    let mut y = Tensor::zeros(x.dtype(), x.shape())?;
    each_index(x.shape(), |at, index| {
        let is_kept = keeps(&(index[rows + 1] as i64 - index[rows] as i64), &diagonal);
        y.copy_range(at, &x, at, is_kept.into())
    })?;
    Ok(vec![y])
}

pub(super) fn triu(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    triangle(inputs[0], keys, i64::ge)
}

pub(super) fn tril(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    triangle(inputs[0], keys, i64::le)
}

/// Reorders one axis. `source` says where each of its slices comes from.
fn reorder(x: &Tensor, axis: usize, source: impl Fn(usize) -> usize) -> Result<Tensor> {
    let origin = |index: &[usize]| {
        let mut index = Shape::from_slice(index);
        index[axis] = source(index[axis]);
        position(x.shape(), &index)
    };
    Selection::new(x.shape(), origin).read(x)
}

pub(super) fn flip(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let x = inputs[0];
    let mut y = x.tensor().clone();
    for dim in keys.get::<Vec<i64>>("dims")? {
        let axis = x.axis(dim)?;
        y = reorder(&y, axis, |along| x.shape()[axis] - 1 - along)?;
    }
    Ok(vec![y])
}

/// Without `dims`, it rotates all the elements as one vector.
pub(super) fn roll(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let x = inputs[0];
    let shifts: Vec<i64> = keys.get("shifts")?;
    let dims: Vec<i64> = keys.get_or("dims", Vec::new())?;
    let mut axes = dims.iter().map(|&dim| x.axis(dim)).collect::<Result<Vec<_>>>()?;
    let mut y = x.tensor().clone();
    if axes.is_empty() {
        y.reshape(&[x.len()])?;
        axes.push(0);
    }
    ensure!(shifts.len() == axes.len(), "expected {} shifts, found {}", axes.len(), shifts.len());
    for (axis, shift) in axes.into_iter().zip(shifts) {
        let len = y.shape()[axis];
        y = reorder(&y, axis, |along| (along + len - shift.rem_euclid(len as i64) as usize) % len)?;
    }
    y.reshape(x.shape())?;
    Ok(vec![y])
}
