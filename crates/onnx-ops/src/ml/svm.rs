//! Support vector machines, laid out as LIBSVM trains them.
//!
//! A classifier has one machine for each pair of classes, and the machines vote. Probabilities come
//! from Platt's sigmoid for each pair, joined by the second method of Wu, Lin and Weng's "Probability
//! Estimates for Multi-class Classification by Pairwise Coupling".

use std::ops::Range;

use super::scores::{SingleScore, Transform, classify, first_largest};
use super::{DOMAIN, numbers_attr, samples, table_fact, table_shape};
use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::choice::choice;
use crate::support::formulas::sigmoid;
use crate::support::lists::strings_or_integers;
use crate::support::numbers::{floats, store_floats};

register_operator! {
    SVMRegressor = regressor, domain: DOMAIN;
    SVMClassifier = classifier, domain: DOMAIN;
}

fn regressor(node: &mut Node) -> Result<Value> {
    let supports: usize = node.attr_or("n_supports", 0)?;
    let mut scores = match supports {
        0 => Kernel::against(node, "coefficients", 1)?,
        _ => {
            let similarities = Kernel::against(node, "support_vectors", supports)?;
            let weights = numbers_attr(node, "coefficients")?;
            ensure!(weights.len() == supports, "expected a coefficient for each support vector");
            let weights = node.constant(Tensor::from_slice(&[supports, 1], &weights)?);
            node.op("MatMul", &[similarities, weights])?
        }
    };
    scores = add_rho(node, scores)?;
    if node.attr_or("one_class", false)? {
        let [zero, inlier, outlier] = [0.0, 1.0, -1.0].map(|number| node.number(number, scores));
        let is_inside = node.op("Greater", &[scores, zero?])?;
        scores = node.op("Where", &[is_inside, inlier?, outlier?])?;
    }
    let scores = node.cast(scores, DType::F32)?;
    Ok(Transform::of(node)?.after(node, scores))
}

fn classifier(node: &mut Node) -> Result<[Value; 2]> {
    let labels = strings_or_integers(node, "classlabels_strings", "classlabels_ints")?;
    let counts: Vec<usize> = node.attr_or("vectors_per_class", Vec::new())?;
    if counts.iter().all(|&count| count == 0) {
        let products = Kernel::against(node, "coefficients", labels.len())?;
        let scores = add_rho(node, products)?;
        return classify(node, scores, labels, SingleScore::Margin);
    }
    ensure!(counts.len() == labels.len(), "expected a count of vectors for each label");
    let machines = Machines::new(node, &counts)?;
    let similarities = Kernel::against(node, "support_vectors", machines.supports)?;
    let results = node.run_many(machines, &[similarities], 2);
    let labels = node.constant(labels);
    Ok([node.op("Gather", &[labels, results[0]])?, Transform::of(node)?.after(node, results[1])])
}

fn add_rho(node: &mut Node, scores: Value) -> Result<Value> {
    let rho = *numbers_attr(node, "rho")?.first().context("attribute `rho` is missing")?;
    let rho = node.number(rho, scores)?;
    node.op("Add", &[scores, rho])
}

#[derive(Clone, Copy, Debug)]
enum KernelType {
    Linear,
    Polynomial,
    RadialBasis,
    Sigmoid,
}

/// `x → similarities`: a row for each sample, and a column for each vector.
#[derive(Debug)]
struct Kernel {
    kind: KernelType,
    gamma: f64,
    offset: f64,
    degree: f64,
    vectors: Vec<f64>,
    count: usize,
}

impl Kernel {
    /// Adds the similarities of the node's input to the `count` vectors in an attribute.
    fn against(node: &mut Node, attribute: &str, count: usize) -> Result<Value> {
        use KernelType::*;
        let kinds =
            [("LINEAR", Linear), ("POLY", Polynomial), ("RBF", RadialBasis), ("SIGMOID", Sigmoid)];
        let kind = choice(node, "kernel_type", &kinds)?;
        let parameters = numbers_attr(node, "kernel_params")?;
        let [gamma, offset, degree] =
            [0, 1, 2].map(|at| parameters.get(at).copied().unwrap_or(0.0));
        let vectors = numbers_attr(node, attribute)?;
        ensure!(
            !vectors.is_empty() && vectors.len().is_multiple_of(count),
            "attribute `{attribute}`: {} numbers are not {count} vectors",
            vectors.len()
        );
        node.apply(Self { kind, gamma, offset, degree, vectors, count })
    }

    fn similarity(&self, a: &[f64], b: &[f64]) -> f64 {
        let sum =
            |term: fn(f64, f64) -> f64| a.iter().zip(b).map(|(&a, &b)| term(a, b)).sum::<f64>();
        let dot = || sum(|a, b| a * b);
        match self.kind {
            KernelType::Linear => dot(),
            KernelType::Polynomial => (self.gamma * dot() + self.offset).powf(self.degree),
            KernelType::RadialBasis => (-self.gamma * sum(|a, b| (a - b) * (a - b))).exp(),
            KernelType::Sigmoid => (self.gamma * dot() + self.offset).tanh(),
        }
    }
}

impl Routine for Kernel {
    fn name(&self) -> &'static str {
        "SupportVectorKernel"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![table_fact(inputs[0], DType::F64, self.count)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let [samples, features] = table_shape(x)?;
        let expected = self.vectors.len() / self.count;
        ensure!(features == expected, "expected {expected} features, found {x}");
        let y = outputs[0].tensor_mut().resized::<f64>(&[samples, self.count])?;
        for (row, sample) in y.chunks_exact_mut(self.count).zip(floats(x)?.chunks_exact(features)) {
            for (similarity, vector) in row.iter_mut().zip(self.vectors.chunks_exact(features)) {
                cancellation_point(features + ELEMENT_WORK);
                *similarity = self.similarity(sample, vector);
            }
        }
        Ok(())
    }
}

/// `similarities → classes, scores`, by one machine for each pair of classes.
#[derive(Debug)]
struct Machines {
    /// The support vectors of each class.
    classes: Vec<Range<usize>>,
    supports: usize,
    /// A row for each class but one, and a column for each support vector.
    coefficients: Vec<f64>,
    rho: Vec<f64>,
    /// The slope and offset of each pair's sigmoid, if there are probabilities.
    sigmoids: Vec<(f64, f64)>,
}

impl Machines {
    fn new(node: &Node, counts: &[usize]) -> Result<Self> {
        ensure!(counts.len() >= 2, "expected at least two classes");
        let mut supports = 0usize;
        let mut classes = Vec::new();
        for &count in counts {
            let start = supports;
            supports = start.saturating_add(count);
            classes.push(start..supports);
        }
        let pairs = counts.len() * (counts.len() - 1) / 2;
        let read = |name: &str, expected: usize| {
            let numbers = numbers_attr(node, name)?;
            let found = numbers.len();
            ensure!(
                found == expected,
                "attribute `{name}`: expected {expected} numbers, found {found}"
            );
            Ok(numbers)
        };
        let coefficients = read("coefficients", supports.saturating_mul(counts.len() - 1))?;
        let sigmoids = if numbers_attr(node, "prob_a")?.is_empty() { 0 } else { pairs };
        let sigmoids =
            read("prob_a", sigmoids)?.into_iter().zip(read("prob_b", sigmoids)?).collect();
        Ok(Self { classes, supports, coefficients, rho: read("rho", pairs)?, sigmoids })
    }

    fn pairs(&self) -> impl Iterator<Item = [usize; 2]> {
        let count = self.classes.len();
        (0..count).flat_map(move |first| (first + 1..count).map(move |second| [first, second]))
    }

    /// Without probabilities, a score for each pair. A single one is also given negated.
    fn columns(&self) -> usize {
        if self.sigmoids.is_empty() { self.rho.len().max(2) } else { self.classes.len() }
    }

    /// For each pair, how far its first class is ahead.
    fn margins(&self, similarities: &[f64]) -> Vec<f64> {
        let support = |class: usize, row: usize| {
            let coefficients = &self.coefficients[row * self.supports..];
            self.classes[class].clone().map(|at| coefficients[at] * similarities[at]).sum::<f64>()
        };
        let margin = |([first, second], rho): ([usize; 2], &f64)| {
            support(first, second - 1) + support(second, first) + rho
        };
        self.pairs().zip(&self.rho).map(margin).collect()
    }

    /// Minimises `pᵀQp` over the probabilities `p`, one coordinate at a time.
    fn probabilities(&self, margins: &[f64]) -> Vec<f64> {
        const MAX_SWEEPS: usize = 100;
        const LEAST: f64 = 1e-7;
        let count = self.classes.len();
        let mut q = vec![vec![0.0; count]; count];
        for (([first, second], margin), (slope, offset)) in
            self.pairs().zip(margins).zip(&self.sigmoids)
        {
            let wins = sigmoid(-(slope * margin + offset)).clamp(LEAST, 1.0 - LEAST);
            let loses = 1.0 - wins;
            q[first][first] += loses * loses;
            q[second][second] += wins * wins;
            q[first][second] = -wins * loses;
            q[second][first] = -wins * loses;
        }
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let tolerance = 0.005 / count as f64;
        let mut p = vec![1.0 / count as f64; count];
        let mut gradient = Vec::from_iter(q.iter().map(|row| dot(row, &p)));
        for _ in 0..MAX_SWEEPS {
            let objective = dot(&p, &gradient);
            if gradient.iter().all(|slope| (slope - objective).abs() < tolerance) {
                break;
            }
            for (class, row) in q.iter().enumerate() {
                let step = (dot(&p, &gradient) - gradient[class]) / row[class];
                p[class] += step;
                for other in 0..count {
                    p[other] /= 1.0 + step;
                    gradient[other] = (gradient[other] + step * row[other]) / (1.0 + step);
                }
            }
        }
        p
    }
}

impl Routine for Machines {
    fn name(&self) -> &'static str {
        "SVMClassifier"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let scores = table_fact(inputs[0], DType::F32, self.columns());
        vec![Fact::new(DType::I64, [samples(inputs[0])]), scores]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let similarities = inputs.tensor(0)?;
        let [samples, _] = table_shape(similarities)?;
        let winners = outputs[0].tensor_mut().resized::<i64>(&[samples])?;
        let mut scores = Vec::new();
        scores.try_reserve_exact(samples.saturating_mul(self.columns()))?;
        for (winner, row) in
            winners.iter_mut().zip(similarities.data()?.chunks_exact(self.supports))
        {
            let margins = self.margins(row);
            let mut votes = vec![0usize; self.classes.len()];
            for ([first, second], &margin) in self.pairs().zip(&margins) {
                votes[if margin > 0.0 { first } else { second }] += 1;
            }
            *winner = first_largest(&votes) as i64;
            match margins[..] {
                _ if !self.sigmoids.is_empty() => scores.extend(self.probabilities(&margins)),
                [margin] => scores.extend([-margin, margin]),
                _ => scores.extend(margins),
            }
        }
        store_floats(&scores, resized(&mut outputs[1], DType::F32, &[samples, self.columns()])?)
    }
}
