//! Einstein's notation for sums of products.
//!
//! Operands are contracted in pairs, from left to right. The labels of a pair fall into four sets:
//! those of both that are needed later, those of only the left or only the right that are, and those
//! of both that are not. Each operand is copied into that order, which makes the contraction a stack
//! of matrix products. The same copy takes diagonals, and sums over labels that nothing else has.

use std::borrow::Cow;
use std::collections::BTreeMap;

use doppio_signatures::linear::Product;
use doppio_signatures::movement::{Axis, Strided};
use doppio_tensor::element_count;

use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::ring::{Ring, with_ring};
use crate::support::sizes::shaped;

register_operator! {
    Einsum = import, inputs: 1.., widens_halves: true;
}

fn import(node: &mut Node) -> Result<Value> {
    let equation: String = node.attr("equation")?;
    let einsum = Einsum::parse(&equation).with_context(|| format!("equation {equation:?}"))?;
    let count = node.inputs()?.len();
    ensure!(einsum.inputs.len() == count, "equation {equation:?} does not have {count} operands");
    node.apply(einsum)
}

/// What a parsed term has in the place of an ellipsis.
const ELLIPSIS: char = '.';

/// The name of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Letter(char),
    /// One of an ellipsis, counted from its end.
    Elided(usize),
}

type Sizes = BTreeMap<Label, usize>;

#[derive(Debug)]
struct Einsum {
    inputs: Vec<String>,
    output: String,
}

impl Einsum {
    fn parse(equation: &str) -> Result<Self> {
        let equation = equation.replace(' ', "");
        let (left, right) =
            equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
        let term = |text: &str| {
            let is_valid = text.replacen("...", "", 1).chars().all(|c| c.is_ascii_alphabetic());
            ensure!(is_valid, "expected letters and at most one ellipsis, found {text:?}");
            Ok(text.replace("...", "."))
        };
        let inputs = left.split(',').map(term).collect::<Result<_>>()?;
        let output = match right {
            Some(right) => term(right)?,
            None => {
                let single = ('A'..='z').filter(|&letter| left.matches(letter).count() == 1);
                [ELLIPSIS].into_iter().chain(single).collect()
            }
        };
        for letter in output.chars().filter(|&letter| letter != ELLIPSIS) {
            ensure!(left.contains(letter), "no operand has `{letter}`");
            ensure!(output.matches(letter).count() == 1, "the result has `{letter}` twice");
        }
        Ok(Self { inputs, output })
    }

    /// The labels of each operand's axes, and of the result's.
    fn labels(&self, ranks: &[usize]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
        let expand = |term: &str, elided: usize| {
            let labels = |letter| match letter {
                ELLIPSIS => Vec::from_iter((0..elided).rev().map(Label::Elided)),
                _ => vec![Label::Letter(letter)],
            };
            Vec::from_iter(term.chars().flat_map(labels))
        };
        let mut most_elided = 0;
        let mut operands = Vec::new();
        for (index, (term, &rank)) in self.inputs.iter().zip(ranks).enumerate() {
            let elided = (rank + 1).saturating_sub(term.len());
            let labels = expand(term, elided);
            let count = labels.len();
            ensure!(count == rank, "input {index}: expected {count} dimensions, found {rank}");
            most_elided = most_elided.max(if term.contains(ELLIPSIS) { elided } else { 0 });
            operands.push(labels);
        }
        Ok((operands, expand(&self.output, most_elided)))
    }

    fn dims(&self, inputs: &[&Fact]) -> Option<Vec<Dim>> {
        let dims_of = |(fact, term): (&&Fact, &String)| match term.contains(ELLIPSIS) {
            true => fact.ranked().map(<[Dim]>::to_vec),
            false => fact.at_rank(term.len()),
        };
        let dims = inputs.iter().zip(&self.inputs).map(dims_of).collect::<Option<Vec<_>>>()?;
        let (operands, result) = self.labels(&Vec::from_iter(dims.iter().map(Vec::len))).ok()?;
        let size = |label: &Label| {
            let all = operands.iter().flatten().zip(dims.iter().flatten());
            let own = all.filter(|&(other, dim)| other == label && dim.number() != Some(1));
            // A symbol may turn out to be 1, and to broadcast.
            let agree = |a: Dim, b: Dim| match (a.number(), b.number()) {
                (_, Some(_)) => b,
                (None, None) if a != b => Dim::UNKNOWN,
                _ => a,
            };
            own.map(|(_, dim)| dim.clone()).reduce(agree).unwrap_or(1i64.into())
        };
        Some(result.iter().map(size).collect())
    }

    fn evaluate<T: Ring>(&self, tensors: &[&Tensor], output: &mut Blob) -> Result<()> {
        let (labels, result) = self.labels(&Vec::from_iter(tensors.iter().map(|x| x.rank())))?;
        let mut sizes = Sizes::new();
        for (&label, &size) in labels.iter().flatten().zip(tensors.iter().flat_map(|x| x.shape())) {
            let known = sizes.entry(label).or_insert(size);
            ensure!(
                *known == size || *known == 1 || size == 1,
                "sizes {known} and {size} share a label"
            );
            *known = if size == 1 { *known } else { size };
        }
        let y = resized(output, tensors[0].dtype(), &shape_of(&result, &sizes))?;
        if tensors.iter().any(|x| x.is_empty()) {
            return T::store(&T::zeros(y.shape())?, y);
        }
        let operand = |index: usize| {
            T::read(tensors[index])
                .map(|data| Operand::new(data, &labels[index], tensors[index].shape()))
        };
        let mut so_far = operand(0)?;
        for index in 1..tensors.len() {
            let is_needed = |label: &Label| {
                labels[index + 1..].iter().chain([&result]).any(|later| later.contains(label))
            };
            so_far = so_far.contract(&operand(index)?, &sizes, is_needed)?;
        }
        T::store(&so_far.arrange(&result, &sizes)?, y)
    }
}

impl Routine for Einsum {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![shaped(inputs[0].dtype, self.dims(inputs))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let tensors = (0..inputs.count()).map(|index| inputs.tensor(index));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        with_ring!(tensors[0].dtype(), T => self.evaluate::<T>(&tensors, &mut outputs[0]))
    }
}

fn shape_of(labels: &[Label], sizes: &Sizes) -> Shape {
    labels.iter().map(|label| sizes[label]).collect()
}

/// A tensor that is not empty, with the step along each of its labels.
struct Operand<'a, T: Ring> {
    data: Cow<'a, [T]>,
    strides: BTreeMap<Label, usize>,
}

impl<'a, T: Ring> Operand<'a, T> {
    /// A label that repeats steps along the diagonal, and one of size 1 stays.
    fn new(data: Cow<'a, [T]>, labels: &[Label], shape: &[usize]) -> Self {
        let mut strides = BTreeMap::new();
        for (&label, axis) in labels.iter().zip(Axis::of(shape)) {
            *strides.entry(label).or_default() += if axis.len == 1 { 0 } else { axis.stride };
        }
        Self { data, strides }
    }

    /// Its elements in the order of these labels, summed over its others.
    fn arrange(&self, order: &[Label], sizes: &Sizes) -> Result<Cow<'_, [T]>> {
        let axis = |label: &Label| Axis { len: sizes[label], stride: self.strides[label] };
        let shape = shape_of(order, sizes);
        let len = element_count(&shape)?;
        let others =
            Vec::from_iter(self.strides.keys().copied().filter(|label| !order.contains(label)));
        let term_count = element_count(&shape_of(&others, sizes))?;
        let mut kept = Strided::from_iter(order.iter().map(axis));
        let run = kept.pop();
        if term_count == 1 && run == (Axis { len, stride: 1 }) {
            return Ok(self.data[..len].into());
        }
        let mut arranged = T::zeros(&shape)?;
        for term in Strided::from_iter(others.iter().map(axis)).positions(0) {
            for (sums, start) in arranged.chunks_exact_mut(run.len).zip(kept.positions(0)) {
                cancellation_point(run.len * ELEMENT_WORK);
                for (step, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.plus(self.data[term + start + step * run.stride]);
                }
            }
        }
        Ok(arranged.into())
    }

    /// The product with `other`, summed over the labels that are not needed.
    fn contract(
        &self,
        other: &Self,
        sizes: &Sizes,
        is_needed: impl Fn(&Label) -> bool,
    ) -> Result<Self> {
        let labels = |left: bool, right: bool, needed: bool| {
            let fits = |label: &Label| {
                self.strides.contains_key(label) == left
                    && other.strides.contains_key(label) == right
                    && is_needed(label) == needed
            };
            Vec::from_iter(sizes.keys().copied().filter(fits))
        };
        let stack = &labels(true, true, true)[..];
        let of_rows = &labels(true, false, true)[..];
        let of_columns = &labels(false, true, true)[..];
        let summed = &labels(true, true, false)[..];
        let a = self.arrange(&[stack, of_rows, summed].concat(), sizes)?;
        let b = other.arrange(&[stack, summed, of_columns].concat(), sizes)?;
        let [rows, depth, columns] =
            [of_rows, summed, of_columns].map(|labels| shape_of(labels, sizes).iter().product());
        let product = Product { rows, depth, columns, transposed: [false; 2] };
        let labels = [stack, of_rows, of_columns].concat();
        let shape = shape_of(&labels, sizes);
        let mut results = T::zeros(&shape)?;
        for (index, c) in results.chunks_exact_mut(rows * columns).enumerate() {
            T::multiply(product, &a[index * rows * depth..], &b[index * depth * columns..], c);
        }
        Ok(Self::new(results.into(), &labels, &shape))
    }
}
