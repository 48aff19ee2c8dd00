//! Extremes, sorting and distinct values. Among equal elements the first comes first.

use std::cmp::Ordering::{self, Greater, Less};

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::Input;
use doppio_tensor::{DType, Shape, Tensor};

use super::arithmetic::combined;
use super::elements::{each_index, position, stride, tabulate, widened};
use super::indexing::Selection;

/// Integers that are in the order of the elements, with NaN beyond all others on the `nan` side.
fn ranks(x: &Tensor, nan: Ordering) -> Result<Vec<i64>> {
    let wide = widened(x)?;
    if wide.dtype() == DType::I64 {
        return Ok(wide.data()?.to_vec());
    }
    let rank = |x: &f64| {
        let magnitude = x.abs().to_bits().cast_signed();
        match x {
            _ if x.is_nan() => i64::MAX * nan as i64,
            _ if *x < 0.0 => -magnitude,
            _ => magnitude,
        }
    };
    Ok(wide.data()?.iter().map(rank).collect())
}

/// The elements that lie furthest to one side along the axis `dim`, or of all, and their indices.
fn extremes(x: Input, keys: &FuncConfig, side: Ordering) -> Result<[Tensor; 2]> {
    let dim = keys.find("dim")?;
    let (mut shape, axis) = match dim {
        Some(dim) => (Shape::from_slice(x.shape()), x.axis(dim)?),
        None => (Shape::from_slice(&[x.len()]), 0),
    };
    let whole = shape.clone();
    let len = std::mem::replace(&mut shape[axis], 1);
    if len == 0 {
        return Err(x.mismatch("at least one element to choose from"));
    }
    let stride = stride(&whole, axis);
    let ranks = ranks(&x, side)?;
    let mut indices = tabulate(&shape, |index| {
        let rank = |along: usize| ranks[position(&whole, index) + along * stride];
        let better = |best, next| if rank(next).cmp(&rank(best)) == side { next } else { best };
        (1..len).fold(0, better) as i64
    })?;
    let chosen = indices.data::<i64>()?;
    let source = |index: &[usize]| {
        position(&whole, index) + chosen[position(&shape, index)] as usize * stride
    };
    let mut values = Selection::new(&shape, source).read(&x)?;
    match (keys.get_or("keepdim", false)?, dim) {
        (false, _) => _ = shape.remove(axis),
        (true, None) => shape = Shape::from_elem(1, x.rank()),
        (true, Some(_)) => {}
    }
    values.reshape(&shape)?;
    indices.reshape(&shape)?;
    Ok([values, indices])
}

fn furthest(inputs: &[Input], keys: &FuncConfig, side: Ordering) -> Result<Vec<Tensor>> {
    let [a, b] = inputs else { return Ok(extremes(inputs[0], keys, side)?.into()) };
    ensure!(!keys.contains("dim"), "give `dim` or a second input, not both");
    let floats = |a: f64, b: f64| if a.is_nan() || a.partial_cmp(&b) == Some(side) { a } else { b };
    Ok(vec![combined(a, b, floats, |a, b| if a.cmp(&b) == side { a } else { b })?])
}

pub(super) fn max(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    furthest(inputs, keys, Greater)
}

pub(super) fn min(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    furthest(inputs, keys, Less)
}

pub(super) fn argmax(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    extremes(inputs[0], keys, Greater).map(|[_, indices]| vec![indices])
}

pub(super) fn argmin(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    extremes(inputs[0], keys, Less).map(|[_, indices]| vec![indices])
}

pub(super) fn sort(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let x = inputs[0];
    let axis = x.axis(keys.get_or("dim", -1)?)?;
    let descending = keys.get_or("descending", false)?;
    let stride = stride(x.shape(), axis);
    let ranks = ranks(&x, Greater)?;
    let mut values = x.tensor().clone();
    let mut indices = Tensor::zeros(DType::I64, x.shape())?;
    let origins = indices.data_mut::<i64>()?;
    each_index(x.shape(), |start, index| {
        if index[axis] > 0 {
            return Ok(());
        }
        let at = |along: usize| start + along * stride;
        let mut order = Vec::from_iter(0..x.shape()[axis]);
        order.sort_by_key(|&along| if descending { !ranks[at(along)] } else { ranks[at(along)] });
        order.into_iter().enumerate().try_for_each(|(to, from)| {
            origins[at(to)] = from as i64;
            values.copy_range(at(to), &x, at(from), 1)
        })
    })?;
    Ok(vec![values, indices])
}

/// The distinct values in ascending order. If asked for, the further outputs say where each element
/// is among them, and how often each occurs.
pub(super) fn unique(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let x = inputs[0];
    let ranks = ranks(&x, Greater)?;
    let mut distinct = Vec::from_iter(0..ranks.len());
    distinct.sort_by_key(|&at| ranks[at]);
    distinct.dedup_by_key(|at| ranks[*at]);
    let values = Selection::new(&[distinct.len()], |index| distinct[index[0]]).read(&x)?;
    let place = |rank: i64| distinct.partition_point(|&at| ranks[at] < rank);
    let wants_counts = keys.get_or("return_counts", false)?;
    let wants_inverse = wants_counts || keys.get_or("return_inverse", false)?;
    let shape = if wants_inverse { x.shape() } else { &[0] };
    let inverse = tabulate(shape, |index| place(ranks[position(shape, index)]) as i64)?;
    let mut counts = Vec::<i64>::new();
    if wants_counts {
        counts.resize(distinct.len(), 0);
        ranks.iter().for_each(|&rank| counts[place(rank)] += 1);
    }
    Ok(vec![values, inverse, Tensor::from_slice(&[counts.len()], &counts)?])
}
