//! Merging groups of features into one, example by example.
//!
//! A *single* group is one feature, which each example has or lacks. A *multi* group has a list of
//! features for each example, each with its key. A feature's value is a scalar, a list, or a map,
//! which is a list with a key for each element. The result is always a multi group.

use std::ops::Range;

use Value::{List, Map, Scalar};
use anyhow::{Result, ensure};
use doppio_net::gradient::{Backward, none};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use smallvec::SmallVec;

use crate::lengths::{Lengths, write_counts};
use crate::rows::{clear, collect};

const IDS: [(&str, &str); 1] = [("feature_ids", "The key of each feature.")];

register_operator! {
    /// `values, present → lengths, keys, values`: the elements of each row of a matrix that are present.
    MergeDenseFeatureTensors = merge_dense, inputs: 2, outputs: 3, pure: true, gradient: none, args: IDS;

    /// `(values, present)... → lengths, keys, values`: each example's features that are present.
    MergeSingleScalarFeatureTensors = |cx| merge(cx, single(Scalar)), inputs: 2.., outputs: 3,
        pure: true, args: IDS, gradient: gradient(single(Scalar));
    /// `(sizes, values, present)... → lengths, keys, sizes, values`: the same for lists.
    MergeSingleListFeatureTensors = |cx| merge(cx, single(List)), inputs: 3.., outputs: 4,
        pure: true, args: IDS, gradient: gradient(single(List));
    /// `(sizes, map_keys, values, present)... → lengths, keys, sizes, map_keys, values`: the same for maps.
    MergeSingleMapFeatureTensors = |cx| merge(cx, single(Map)), inputs: 4.., outputs: 5,
        pure: true, args: IDS, gradient: gradient(single(Map));
    /// `(lengths, keys, values)... → lengths, keys, values`: each example's features of all groups.
    MergeMultiScalarFeatureTensors = |cx| merge(cx, multi(Scalar)), inputs: 3.., outputs: 3,
        pure: true, gradient: gradient(multi(Scalar));
    /// `(lengths, keys, sizes, values)... → lengths, keys, sizes, values`: the same for lists.
    MergeMultiListFeatureTensors = |cx| merge(cx, multi(List)), inputs: 4.., outputs: 4,
        pure: true, gradient: gradient(multi(List));
    /// `(lengths, keys, sizes, map_keys, values)... →` one such group: the same for maps.
    MergeMultiMapFeatureTensors = |cx| merge(cx, multi(Map)), inputs: 5.., outputs: 5,
        pure: true, gradient: gradient(multi(Map));

    /// `present..., dmerged → dvalues...` of `MergeSingleScalarFeatureTensors`.
    MergeSingleScalarFeatureTensorsGradient = |cx| unmerge(cx, single(Scalar)), inputs: 2..,
        outputs: 1.., pure: true;
    /// `(sizes, present)..., dmerged → dvalues...` of the operator that it is named after.
    MergeSingleListFeatureTensorsGradient | MergeSingleMapFeatureTensorsGradient =
        |cx| unmerge(cx, single(List)), inputs: 3.., outputs: 1.., pure: true;
    /// `lengths..., dmerged → dvalues...` of `MergeMultiScalarFeatureTensors`.
    MergeMultiScalarFeatureTensorsGradient = |cx| unmerge(cx, multi(Scalar)), inputs: 2..,
        outputs: 1.., pure: true;
    /// `(lengths, sizes)..., dmerged → dvalues...` of the operator that it is named after.
    MergeMultiListFeatureTensorsGradient | MergeMultiMapFeatureTensorsGradient =
        |cx| unmerge(cx, multi(List)), inputs: 3.., outputs: 1.., pure: true;
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Scalar,
    List,
    Map,
}

#[derive(Clone, Copy)]
struct Format {
    is_multi: bool,
    value: Value,
}

const fn single(value: Value) -> Format {
    Format { is_multi: false, value }
}

const fn multi(value: Value) -> Format {
    Format { is_multi: true, value }
}

impl Format {
    /// The number of inputs of a group.
    fn inputs(self) -> usize {
        self.outputs() - usize::from(!self.is_multi)
    }

    fn outputs(self) -> usize {
        self.columns().end + if self.is_multi { 0 } else { 2 }
    }

    /// The inputs of a group that have an element for each value: any map keys, and the values.
    fn columns(self) -> Range<usize> {
        let first = 2 * usize::from(self.is_multi) + usize::from(self.value != Scalar);
        first..first + 1 + usize::from(self.value == Map)
    }

    /// The inputs of a group that say where its features and values lie.
    fn structure(self) -> SmallVec<[usize; 2]> {
        let sizes = (self.value != Scalar).then(|| self.columns().start - 1);
        match self.is_multi {
            true => [0].into_iter().chain(sizes).collect(),
            false => sizes.into_iter().chain([self.inputs() - 1]).collect(),
        }
    }
}

/// One feature of one example.
struct Entry {
    example: usize,
    group: usize,
    /// Its position among the group's keys and sizes.
    feature: usize,
    values: Range<usize>,
}

/// Where the features of all groups go.
#[derive(Default)]
struct Plan {
    examples: usize,
    /// In the merged order.
    entries: Vec<Entry>,
    /// The number of values in each group.
    totals: Vec<usize>,
}

impl Plan {
    /// `input(group, n)` is the `n`th of a group's [structure](Format::structure).
    fn make<'a>(
        &mut self,
        format: Format,
        groups: usize,
        input: impl Fn(usize, usize) -> Result<Input<'a>>,
    ) -> Result<()> {
        self.examples = input(0, 0)?.len();
        self.entries.clear();
        self.totals.clear();
        for group in 0..groups {
            let is_scalar = format.value == Scalar;
            let sizes = (!is_scalar).then(|| input(group, format.is_multi.into())).transpose()?;
            let owners = input(group, usize::from(!is_scalar && !format.is_multi))?;
            owners.expect_shape(&[self.examples])?;
            let total = if format.is_multi {
                let lengths = Lengths::of(owners)?;
                let features = lengths.ranges().enumerate();
                let features = features.flat_map(|(example, own)| own.map(move |at| (example, at)));
                // The caller has checked that there is an element for each feature.
                self.add(group, lengths.total(), features, sizes)?
            } else {
                let present = owners.data::<bool>()?;
                let features = (0..self.examples).filter(|&at| present[at]).map(|at| (at, at));
                self.add(group, self.examples, features, sizes)?
            };
            self.totals.push(total);
        }
        self.entries.sort_unstable_by_key(|entry| (entry.example, entry.group, entry.feature));
        Ok(())
    }

    /// Adds pairs of an example and one of `count` features, and gives the group's number of values.
    fn add(
        &mut self,
        group: usize,
        count: usize,
        features: impl Iterator<Item = (usize, usize)>,
        sizes: Option<Input>,
    ) -> Result<usize> {
        let sizes =
            sizes.map(|sizes| Lengths::within(sizes, count, i32::MAX as usize)).transpose()?;
        self.entries.try_reserve(count)?;
        let mut end = 0;
        for (example, feature) in features {
            let values = match sizes {
                Some(sizes) => end..end + sizes.at(feature),
                None => feature..feature + 1,
            };
            end = values.end;
            self.entries.push(Entry { example, group, feature, values });
        }
        Ok(if sizes.is_some() { end } else { count })
    }

    fn merged_len(&self) -> usize {
        self.entries.iter().map(|entry| entry.values.len()).sum()
    }

    /// Each entry, with the start of its values among the merged ones.
    fn placed(&self) -> impl Iterator<Item = (&Entry, usize)> {
        self.entries.iter().scan(0, |end, entry| {
            *end += entry.values.len();
            Some((entry, *end - entry.values.len()))
        })
    }
}

fn merge(cx: &OpContext, format: Format) -> Result<impl Operator + use<>> {
    let stride = format.inputs();
    ensure!(cx.inputs().len().is_multiple_of(stride), "each group needs {stride} inputs");
    let groups = cx.inputs().len() / stride;
    let ids: Vec<i64> = cx.arg_or(IDS[0].0, Vec::new())?;
    ensure!(
        format.is_multi || ids.len() >= groups,
        "argument `feature_ids`: expected {groups} keys"
    );
    let structure = format.structure();
    let mut plan = Plan::default();
    Ok(move |io: &mut Io| {
        let mut keys = SmallVec::<[_; 8]>::new();
        for first in (0..groups).map(|group| group * stride).filter(|_| format.is_multi) {
            let own = io.input(first + 1)?;
            own.dims::<1>()?;
            Lengths::splitting(io.input(first)?, own)?;
            keys.push(own.indices()?);
        }
        plan.make(format, groups, |group, n| io.input(group * stride + structure[n]))?;

        let lengths = io.output(0).resized::<i32>(&[plan.examples])?;
        lengths.fill(0);
        plan.entries.iter().for_each(|entry| lengths[entry.example] += 1);
        let key = |entry: &Entry| match keys.get(entry.group) {
            Some(keys) => keys.at(entry.feature),
            None => ids[entry.group],
        };
        collect(io.output(1), plan.entries.iter().map(key))?;
        if format.value != Scalar {
            let sizes = plan.entries.iter().map(|entry| entry.values.len());
            write_counts(io.output(2), &[plan.entries.len()], sizes)?;
        }
        for (column, output) in format.columns().rev().zip((0..format.outputs()).rev()) {
            let dtype = io.input(column)?.dtype();
            let mut sources = SmallVec::<[_; 8]>::new();
            for (group, &values) in plan.totals.iter().enumerate() {
                let source = io.input(group * stride + column)?;
                source.expect_dtype(&[dtype])?;
                source.expect_len(values)?;
                sources.push(source);
            }
            let merged = io.output(output);
            merged.resize(dtype, &[plan.merged_len()])?;
            for (Entry { group, values, .. }, start) in plan.placed() {
                merged.copy_range(start, &sources[*group], values.start, values.len())?;
            }
        }
        Ok(())
    })
}

fn unmerge(cx: &OpContext, format: Format) -> Result<impl Operator + use<>> {
    let stride = format.structure().len();
    let groups = cx.outputs().len();
    ensure!(cx.inputs().len() == groups * stride + 1, "each output needs {stride} of the inputs");
    let mut plan = Plan::default();
    Ok(move |io: &mut Io| {
        let merged = io.input(groups * stride)?;
        for group in (0..groups).filter(|_| format.is_multi && format.value == Scalar) {
            let features = Lengths::of(io.input(group)?)?.total();
            ensure!(features <= merged.len(), merged.mismatch("an element for each feature"));
        }
        plan.make(format, groups, |group, n| io.input(group * stride + n))?;
        merged.expect_len(plan.merged_len())?;
        for (output, &values) in io.all_outputs().zip(&plan.totals) {
            clear(output, merged.dtype(), &[values], &[])?;
        }
        plan.placed().try_for_each(|(Entry { group, values, .. }, start)| {
            io.output(*group).copy_range(values.start, &merged, start, values.len())
        })
    })
}

fn gradient(format: Format) -> impl Fn(&mut Backward) -> Result<()> {
    move |backward| {
        let forward = backward.forward();
        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        for (group, names) in forward.input.chunks_exact(format.inputs()).enumerate() {
            inputs.extend(format.structure().iter().map(|&index| names[index].as_str()));
            outputs.push(backward.input_grad(group * format.inputs() + format.columns().end - 1));
        }
        inputs.push(backward.output_grad(format.outputs() - 1)?);
        backward.call(&format!("{}Gradient", forward.r#type()), &inputs, &outputs);
        Ok(())
    }
}

fn merge_dense(cx: &OpContext) -> Result<impl Operator + use<>> {
    let ids: Vec<i64> = cx.required_arg(IDS[0].0)?;
    Ok(move |io: &mut Io| {
        let [values, present] = io.inputs()?;
        let [examples, _] = values.dims()?;
        values.expect_shape(&[examples, ids.len()])?;
        present.expect_shape(values.shape())?;
        let present = present.data::<bool>()?;
        let cells = |rows: Range<usize>| {
            (rows.start * ids.len()..rows.end * ids.len()).filter(|&cell| present[cell])
        };
        let [lengths, keys, merged] = io.outputs();
        write_counts(lengths, &[examples], (0..examples).map(|row| cells(row..row + 1).count()))?;
        collect(keys, cells(0..examples).map(|cell| ids[cell % ids.len()]))?;
        merged.resize(values.dtype(), keys.shape())?;
        cells(0..examples)
            .enumerate()
            .try_for_each(|(to, from)| merged.copy_range(to, &values, from, 1))
    })
}
