//! From a model's raw scores to probabilities and labels.

use std::f64::consts::SQRT_2;

use super::{samples, table_fact, table_shape};
use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::choice::choice;
use crate::support::formulas::sigmoid;
use crate::support::numbers::{floats, store_floats};

/// What is applied to each sample's scores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax that leaves out the scores that are zero.
    SoftmaxZero,
    /// The quantile function of the normal distribution.
    Probit,
}

impl Transform {
    /// In the order of their codes.
    pub(super) const ALL: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub(super) fn of(node: &Node) -> Result<Self> {
        choice(node, "post_transform", &Self::ALL)
    }

    /// Adds this transform of a table of scores.
    pub(super) fn after(self, node: &mut Node, scores: Value) -> Value {
        if self == Self::None { scores } else { node.run(self, &[scores]) }
    }

    pub(super) fn apply(self, scores: &mut [f64]) {
        match self {
            Self::None => {}
            Self::Softmax => softmax(scores, |_| true),
            Self::SoftmaxZero => softmax(scores, |score| score.abs() > 1e-7),
            Self::Logistic => scores.iter_mut().for_each(|score| *score = sigmoid(*score)),
            Self::Probit => scores.iter_mut().for_each(|score| *score = probit(*score)),
        }
    }
}

impl Routine for Transform {
    fn name(&self) -> &'static str {
        "TransformScores"
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let [_, columns] = table_shape(x)?;
        let mut scores = floats(x)?;
        scores.chunks_exact_mut(columns.max(1)).for_each(|row| self.apply(row));
        store_floats(&scores, resized(&mut outputs[0], x.dtype(), x.shape())?)
    }
}

fn softmax(scores: &mut [f64], counts: fn(f64) -> bool) {
    let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    for score in &mut *scores {
        *score = if counts(*score) { (*score - max).exp() } else { 0.0 };
    }
    let total = scores.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    scores.iter_mut().for_each(|score| *score /= total);
}

/// Inverts the normal distribution function by bisection.
fn probit(probability: f64) -> f64 {
    /// Beyond this many deviations, the function is 0 or 1 in 64 bits.
    const BOUND: f64 = 40.0;
    if !(probability > 0.0 && probability < 1.0) {
        // Zero and one give the infinities, and all else NaN.
        return (probability / (1.0 - probability)).ln();
    }
    let mut quantile = 0.0;
    let mut step = BOUND;
    for _ in 0..f64::MANTISSA_DIGITS {
        step /= 2.0;
        let below = libm::erfc(-quantile / SQRT_2) / 2.0;
        if below != probability {
            quantile += step.copysign(probability - below);
        }
    }
    quantile
}

/// What it means when a model of two classes gives a single score.
#[derive(Clone, Copy, Debug)]
pub(super) enum SingleScore {
    /// The probability of the second class.
    Probability,
    /// How far the second class is ahead.
    Margin,
}

/// Adds the label of each sample's best class, and its transformed scores.
pub(super) fn classify(
    node: &mut Node,
    scores: Value,
    labels: Tensor,
    single: SingleScore,
) -> Result<[Value; 2]> {
    let best = node.run_many(BestClass { classes: labels.len(), single }, &[scores], 2);
    let labels = node.constant(labels);
    Ok([node.op("Gather", &[labels, best[0]])?, Transform::of(node)?.after(node, best[1])])
}

/// `scores → classes, scores`, of which the latter have a column for every class.
#[derive(Debug)]
struct BestClass {
    classes: usize,
    single: SingleScore,
}

impl Routine for BestClass {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let scores = table_fact(inputs[0], DType::F32, self.classes);
        vec![Fact::new(DType::I64, [samples(inputs[0])]), scores]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let [samples, columns] = table_shape(x)?;
        let mut scores = floats(x)?;
        if columns == 1 && self.classes == 2 {
            let both = |&score: &f64| match self.single {
                SingleScore::Probability => [1.0 - score, score],
                SingleScore::Margin => [-score, score],
            };
            scores = scores.iter().flat_map(both).collect();
        } else {
            ensure!(columns == self.classes, "{} labels for {columns} scores", self.classes);
        }
        let best = outputs[0].tensor_mut().resized::<i64>(&[samples])?;
        for (best, row) in best.iter_mut().zip(scores.chunks_exact(self.classes)) {
            *best = first_largest(row) as i64;
        }
        store_floats(&scores, resized(&mut outputs[1], DType::F32, &[samples, self.classes])?)
    }
}

pub(super) fn first_largest<T: PartialOrd>(values: &[T]) -> usize {
    (0..values.len()).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}
