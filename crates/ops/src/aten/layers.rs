//! Layers of `torch.nn`, on `float32`.

use anyhow::{Result, anyhow, bail, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::Input;
use doppio_tensor::{DType, Shape, Tensor};

use super::elements::{broadcast, each_index, position, stride, tabulate};

/// Gives each run of `run` elements mean 0 and variance 1. Then one of `parameters` weights and
/// biases applies to each element, changing to the next after `repeat` of them.
fn normalized(
    inputs: &[Input],
    keys: &FuncConfig,
    run: usize,
    [parameters, repeat]: [usize; 2],
) -> Result<Vec<Tensor>> {
    let epsilon: f64 = keys.get_or("eps", 1e-5)?;
    inputs[1..].iter().try_for_each(|input| input.expect_len(parameters))?;
    let weights = inputs[1].data::<f32>()?;
    let biases = inputs[2].data::<f32>()?;
    inputs[0].expect_dtype(&[DType::F32])?;
    let mut y = inputs[0].tensor().clone();
    for (index, group) in y.data_mut::<f32>()?.chunks_exact_mut(run.max(1)).enumerate() {
        let values = group.iter().copied().map(f64::from);
        let mean = values.clone().sum::<f64>() / run as f64;
        let variance = values.map(|x| (x - mean) * (x - mean)).sum::<f64>() / run as f64;
        let scale = (variance + epsilon).sqrt().recip();
        for (at, y) in (index * run..).zip(group) {
            let parameter = at / repeat % parameters;
            *y = ((f64::from(*y) - mean) * scale) as f32 * weights[parameter] + biases[parameter];
        }
    }
    Ok(vec![y])
}

pub(super) fn layer_norm(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let shape: Vec<usize> = keys.get("normalized_shape")?;
    if !inputs[0].shape().ends_with(&shape) {
        return Err(inputs[0].mismatch(format_args!("a shape that ends in {shape:?}")));
    }
    let run = shape.iter().product();
    normalized(inputs, keys, run, [run, 1])
}

pub(super) fn group_norm(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let groups: usize = keys.get("num_groups")?;
    match *inputs[0].shape() {
        [_, channels, ..] if channels.checked_rem(groups) == Some(0) => {
            let pixels = stride(inputs[0].shape(), 1);
            normalized(inputs, keys, channels / groups * pixels, [channels, pixels])
        }
        _ => Err(inputs[0].mismatch(format_args!("channels that make {groups} equal groups"))),
    }
}

/// The sums of products of two tensors that broadcast, over the axes on which `kept` is 1.
fn dot_products(a: Input, b: Input, shape: &[usize], kept: &[usize]) -> Result<Tensor> {
    let left = a.data::<f32>()?;
    let right = b.data::<f32>()?;
    let mut products = Tensor::zeros(DType::F64, kept)?;
    let sums = products.data_mut::<f64>()?;
    each_index(shape, |_, index| {
        sums[position(kept, index)] += f64::from(left[position(a.shape(), index)])
            * f64::from(right[position(b.shape(), index)]);
        Ok(())
    })?;
    Ok(products)
}

pub(super) fn cosine_similarity(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let [a, b] = [inputs[0], inputs[1]];
    let epsilon: f64 = keys.get_or("eps", 1e-8)?;
    let shape = broadcast(a.shape(), b.shape())?;
    let axis = doppio_tensor::resolve_axis(keys.get_or("dim", 1)?, shape.len())?;
    let mut kept = shape.clone();
    kept[axis] = 1;
    let [ab, aa, bb] = [[a, b], [a, a], [b, b]].map(|[x, y]| dot_products(x, y, &shape, &kept));
    let products = [ab?, aa?, bb?];
    let [ab, aa, bb] = [products[0].data::<f64>()?, products[1].data()?, products[2].data()?];
    kept.remove(axis);
    Ok(vec![tabulate(&kept, |index| {
        let at = position(&kept, index);
        (ab[at] / (aa[at] * bb[at]).sqrt().max(epsilon)) as f32
    })?])
}

/// `v, g`: scales each slice of `v` along `dim` to the length `g`. A `dim` of -1 means all of `v`.
pub(super) fn weight_norm(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let v = inputs[0];
    let mut kept = Shape::from_elem(1, v.rank());
    let dim = keys.get_or("dim", 0)?;
    if dim != -1 {
        let axis = v.axis(dim)?;
        kept[axis] = v.shape()[axis];
    }
    inputs[1].expect_len(kept.iter().product())?;
    let directions = v.data::<f32>()?;
    let lengths = inputs[1].data::<f32>()?;
    let squares = dot_products(v, v, v.shape(), &kept)?;
    let squares = squares.data::<f64>()?;
    Ok(vec![tabulate(v.shape(), |index| {
        let slice = position(&kept, index);
        directions[position(v.shape(), index)] * lengths[slice] / squares[slice].sqrt() as f32
    })?])
}

/// `x, filter, bias`: a convolution over time. The axes of `x` are time, batch and channel, and
/// those of the filter are time, input channel and output channel.
pub(super) fn conv_tbc(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let [steps, batch, channels] = inputs[0].dims()?;
    let [taps, _, filters] = inputs[1].dims()?;
    inputs[1].expect_shape(&[taps, channels, filters])?;
    inputs[2].expect_len(filters)?;
    let x = inputs[0].data::<f32>()?;
    let weights = inputs[1].data::<f32>()?;
    let biases = inputs[2].data::<f32>()?;
    let pad: usize = keys.get_or("pad", 0)?;
    let padded = steps.saturating_add(pad.saturating_mul(2));
    let fits = !weights.is_empty() && taps <= padded;
    ensure!(fits, "a filter of shape {:?} does not fit {padded} steps", inputs[1].shape());
    Ok(vec![tabulate(&[padded - taps + 1, batch, filters], |index| {
        let filter = index[2];
        let mut sum = biases[filter];
        for tap in 0..taps {
            if let Some(step) = (index[0] + tap).checked_sub(pad).filter(|&step| step < steps) {
                let row = &x[(step * batch + index[1]) * channels..][..channels];
                let column = weights[tap * channels * filters + filter..].iter().step_by(filters);
                sum += row.iter().zip(column).map(|(x, weight)| x * weight).sum::<f32>();
            }
        }
        sum
    })?])
}

pub(super) const BAG_PARAMETERS: &str =
    "mode include_last_offset padding_idx scale_grad_by_freq sparse";

/// How the rows of a bag are combined.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Sum,
    Mean,
    Max,
}

/// Where each bag starts among `count` indices, and then where the last one ends.
fn bag_bounds(offsets: Input, count: usize, has_end: bool) -> Result<Vec<usize>> {
    offsets.dims::<1>()?;
    let starts = offsets.indices()?.iter().map(|start| start.try_into().unwrap_or(usize::MAX));
    let bounds = Vec::from_iter(starts.chain((!has_end).then_some(count)));
    if bounds.first() != Some(&0) || !bounds.is_sorted() || bounds.last() > Some(&count) {
        return Err(offsets.error(anyhow!("offsets must rise from 0 to at most {count}")));
    }
    Ok(bounds)
}

/// `table, indices, offsets, weights?`: combines bags of rows. The further outputs give the bag of
/// each index, the size of each bag, and the row of each maximum, or else the sizes again.
pub(super) fn embedding_bag(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let mode = match keys.get_or("mode", 0)? {
        0 => Mode::Sum,
        1 => Mode::Mean,
        2 => Mode::Max,
        other => bail!("`mode`: expected 0 (sum), 1 (mean) or 2 (max), found {other}"),
    };
    let [rows, width] = inputs[0].dims()?;
    let [count] = inputs[1].dims()?;
    let table = inputs[0].data::<f32>()?;
    let indices = inputs[1].indices()?;
    if let Some(bad) = indices.iter().find(|&row| !(0..rows as i64).contains(&row)) {
        return Err(inputs[1].error(anyhow!("index {bad} is out of range for {rows} rows")));
    }
    let padding = keys.find::<i64>("padding_idx")?;
    let padding = padding.map(|row| if row < 0 { row + rows as i64 } else { row });
    let bounds = bag_bounds(inputs[2], count, keys.get_or("include_last_offset", false)?)?;
    let weights = inputs.get(3).map(|weights| weights.expect_len(count).and(weights.data::<f32>()));
    let weights = weights.transpose()?;
    ensure!(weights.is_none() || mode == Mode::Sum, "only sums take weights");

    let bags = bounds.len() - 1;
    let mut combined = Tensor::zeros(DType::F32, &[bags, width])?;
    let mut maxima = Tensor::zeros(DType::I64, &[if mode == Mode::Max { bags } else { 0 }, width])?;
    let mut owners = vec![0; count];
    let mut sizes = vec![0i64; bags];
    for (bag, size) in sizes.iter_mut().enumerate() {
        let members = bounds[bag]..bounds[bag + 1];
        owners[members.clone()].fill(bag as i64);
        let y = &mut combined.data_mut::<f32>()?[bag * width..][..width];
        for at in members.filter(|&at| Some(indices.at(at)) != padding) {
            let row = &table[indices.at(at) as usize * width..][..width];
            if mode == Mode::Max {
                let sources = &mut maxima.data_mut::<i64>()?[bag * width..];
                for ((y, source), &x) in y.iter_mut().zip(sources).zip(row) {
                    if *size == 0 || x > *y {
                        *y = x;
                        *source = indices.at(at);
                    }
                }
            } else {
                let weight = weights.map_or(1.0, |weights| weights[at]);
                y.iter_mut().zip(row).for_each(|(y, x)| *y += weight * x);
            }
            *size += 1;
        }
        if mode == Mode::Mean && *size > 0 {
            y.iter_mut().for_each(|y| *y /= *size as f32);
        }
    }
    let sizes = Tensor::from_slice(&[bags], &sizes)?;
    let last = if mode == Mode::Max { maxima } else { sizes.clone() };
    Ok(vec![combined, Tensor::from_slice(&[count], &owners)?, sizes, last])
}
