//! Operators that put elements in order.
//!
//! Elements of any type first become `u64` keys in the same order, so each sort is compiled once.

use crate::movement::masks::{along_axis_or_flat, take_slices};
use crate::prelude::*;
use crate::support::buffers::{collect, resized, zeros};
use crate::support::moving::gather;
use crate::support::numbers::{SIGN, float_key, floats, integers, is_integer};
use crate::support::sizes::{around, only_element, replaced, with_size};

register_operator! {
    TopK = top_k, inputs: 1..=2;
    Unique = unique;
}

fn sort_keys(x: &Tensor) -> Result<Vec<u64>> {
    match x.dtype() {
        DType::F32 => collect(x.data::<f32>()?.iter().map(|&value| float_key(value.into()))),
        DType::U64 => collect(x.data()?.iter().copied()),
        DType::String => {
            let texts = x.data::<ByteString>()?;
            let mut sorted = collect(texts.iter())?;
            sorted.sort_unstable();
            collect(texts.iter().map(|text| sorted.partition_point(|&other| other < text) as u64))
        }
        dtype if is_integer(dtype) => {
            collect(integers(x)?.into_iter().map(|value| value as u64 ^ SIGN))
        }
        _ => collect(floats(x)?.into_iter().map(float_key)),
    }
}

fn top_k(node: &mut Node) -> Result<Vec<Value>> {
    let count = match node.find_attr("k")? {
        Some(count) => node.integers(&[count])?,
        None => node.input(1)?,
    };
    let routine =
        TopK { axis: node.attr_or("axis", -1)?, takes_largest: node.attr_or("largest", true)? };
    Ok(node.run_many(routine, &[node.input(0)?, count], 2))
}

/// `x, count → values, indices`. They are always sorted, and the first of equal elements leads.
#[derive(Debug)]
struct TopK {
    axis: i64,
    takes_largest: bool,
}

impl Routine for TopK {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let values = with_size(inputs[0], self.axis, |_| only_element(inputs[1]));
        vec![values.clone(), values.retyped(DType::I64)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let axis = x.axis(self.axis)?;
        let [_, len, inner] = around(x.shape(), axis);
        let count = inputs.integer(1)?.context("input 1 is missing")?;
        ensure!(
            (0..=len as i64).contains(&count),
            "cannot take {count} elements from axis {axis} of {x}"
        );
        let count = count as usize;
        let shape = replaced(x.shape(), axis, count);

        let keys = sort_keys(x)?;
        let flip = if self.takes_largest { u64::MAX } else { 0 };
        let indices = outputs[1].tensor_mut().resized::<i64>(&shape)?;
        let mut offsets = zeros(indices.len())?;
        let mut lane = Vec::new();
        for number in 0..indices.len() / count.max(1) {
            cancellation_point(len * ELEMENT_WORK);
            let start = |len: usize| number / inner * len * inner + number % inner;
            lane.clear();
            lane.extend(keys[start(len)..].iter().step_by(inner).map(|key| key ^ flip).zip(0..len));
            lane.select_nth_unstable(count - 1);
            lane[..count].sort_unstable();
            for (at, &(_, index)) in (start(count)..).step_by(inner).zip(&lane[..count]) {
                indices[at] = index as i64;
                offsets[at] = start(len) + index * inner;
            }
        }
        gather(x, &offsets, 1, resized(&mut outputs[0], x.dtype(), &shape)?)
    }
}

fn unique(node: &mut Node) -> Result<Vec<Value>> {
    let (x, axis) = along_axis_or_flat(node)?;
    Ok(node.run_many(Unique { axis, is_sorted: node.attr_or("sorted", true)? }, &[x], 4))
}

/// `x → distinct slices, where each first occurs, which of them each slice is, how often each occurs`.
#[derive(Debug)]
struct Unique {
    axis: i64,
    /// Otherwise they are in the order in which they first occur.
    is_sorted: bool,
}

impl Routine for Unique {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let mut facts = vec![Fact::new(DType::I64, [Dim::UNKNOWN]); 4];
        facts[0] = with_size(inputs[0], self.axis, |_| Dim::UNKNOWN);
        facts
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let axis = x.axis(self.axis)?;
        let [_, len, inner] = around(x.shape(), axis);
        let keys = sort_keys(x)?;
        let slice = |position: usize| {
            cancellation_point(ELEMENT_WORK);
            keys.chunks((len * inner).max(1))
                .flat_map(move |block| &block[position * inner..][..inner])
        };
        let mut order = collect(0..len)?;
        order.sort_by(|&a, &b| slice(a).cmp(slice(b)));
        let mut groups = Vec::from_iter(order.chunk_by(|&a, &b| slice(a).eq(slice(b))));
        if !self.is_sorted {
            groups.sort_unstable_by_key(|group| group[0]);
        }

        let firsts = Vec::from_iter(groups.iter().map(|group| group[0]));
        let counts = Vec::from_iter(groups.iter().map(|group| group.len()));
        let mut inverse = vec![0; len];
        for (number, group) in groups.iter().enumerate() {
            group.iter().for_each(|&position| inverse[position] = number);
        }
        for (output, list) in outputs[1..].iter_mut().zip([&firsts, &inverse, &counts]) {
            let integers = output.tensor_mut().resized::<i64>(&[list.len()])?;
            integers.iter_mut().zip(list).for_each(|(integer, &size)| *integer = size as i64);
        }
        take_slices(x, axis, &firsts, &mut outputs[0])
    }
}
