//! Decoding the output of a net that was trained by connectionist temporal classification.
//!
//! The net scores each class at each step, and class 0 is the blank. A path of classes stands for
//! the labels that remain once its repeats are merged and its blanks dropped. The search is that of
//! Hannun et al., "First-Pass Large Vocabulary Continuous Speech Recognition using Bi-Directional
//! Recurrent DNNs" (2014): it keeps the likeliest prefixes, each with the sum over its paths.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use doppio_net::{Io, OpContext, Operator, register_operator};

use super::viterbi::best;
use crate::lengths::Lengths;

register_operator! {
    /// `scores[, lengths] → lengths, labels`: the labels of the best path through
    /// `[steps, sequences, classes]`, as a flat batch. Class 0 is the blank.
    CTCGreedyDecoder = greedy, inputs: 1..=2, outputs: 2, pure: true,
        args: [("merge_repeated", "Count a run of one class once. Default: true.")];
    /// `probabilities[, lengths] → lengths, labels[, probabilities]`: the likeliest labellings of
    /// each sequence of `[steps, sequences, classes]`, as a flat batch. Class 0 is the blank.
    CTCBeamSearchDecoder = BeamSearch::new, inputs: 1..=2, outputs: 2..=3, pure: true, args: [
        ("beam_width", "How many prefixes go on to the next step. Default: 10."),
        ("num_candidates", "How many labellings each sequence gets. Default: 1."),
        ("prune_threshold", "A class must be likelier than this, unless none is. Default: 0.001."),
    ];
}

const BLANK: usize = 0;

/// For each sequence, the scores of each of its steps.
fn sequences<'a>(
    io: &Io<'a>,
) -> Result<impl ExactSizeIterator<Item = impl Iterator<Item = &'a [f32]> + use<'a>> + use<'a>> {
    let input = io.input(0)?;
    let [steps, count, classes] = input.dims()?;
    if classes == 0 {
        return Err(input.mismatch("at least one class"));
    }
    let scores = input.data::<f32>()?;
    let lengths = io.optional_input(1)?.map(|given| Lengths::within(given, count, steps));
    let lengths = lengths.transpose()?;
    let steps_of = move |sequence: usize| {
        let len = lengths.map_or(steps, |lengths| lengths.at(sequence));
        scores.chunks(classes).skip(sequence).step_by(count).take(len)
    };
    Ok((0..count).map(steps_of))
}

fn greedy(cx: &OpContext) -> Result<impl Operator + use<>> {
    let merges = cx.arg_or("merge_repeated", true)?;
    Ok(move |io: &mut Io| {
        let sequences = sequences(io)?;
        let [lengths, output] = io.outputs();
        let mut labels = Vec::new();
        for (len, steps) in lengths.resized::<i32>(&[sequences.len()])?.iter_mut().zip(sequences) {
            let start = labels.len();
            let mut previous = BLANK;
            for class in steps.map(|scores| best(scores.iter().copied()).0) {
                if class != BLANK && !(merges && class == previous) {
                    labels.push(class as i32);
                }
                previous = class;
            }
            *len = (labels.len() - start) as i32;
        }
        output.assign(&[labels.len()], &labels)
    })
}

struct BeamSearch {
    width: usize,
    candidates: usize,
    threshold: f32,
}

/// The probability of a prefix, by how its paths end. That of a long one is too small for `f32`.
#[derive(Clone, Copy, Default)]
struct Paths {
    in_blank: f64,
    in_label: f64,
}

impl Paths {
    fn total(self) -> f64 {
        self.in_blank + self.in_label
    }
}

type Prefixes = BTreeMap<Vec<i32>, Paths>;

/// The `count` likeliest, in order.
fn likeliest(prefixes: &Prefixes, count: usize) -> Vec<(&Vec<i32>, &Paths)> {
    let mut ranked = Vec::from_iter(prefixes);
    ranked.sort_by(|(_, a), (_, b)| b.total().total_cmp(&a.total()));
    ranked.truncate(count);
    ranked
}

impl BeamSearch {
    fn new(cx: &OpContext) -> Result<Self> {
        let width = cx.arg_or("beam_width", 10)?;
        ensure!(width > 0, "argument `beam_width` must be positive");
        Ok(Self {
            width,
            candidates: cx.arg_or("num_candidates", 1)?,
            threshold: cx.arg_or("prune_threshold", 0.001)?,
        })
    }

    fn advance(&self, prefixes: &Prefixes, step: &[f32]) -> Prefixes {
        let prunes = step.iter().any(|&probability| probability > self.threshold);
        let classes = (0..step.len()).filter(|&class| !prunes || step[class] > self.threshold);
        let beam = BTreeMap::from_iter(likeliest(prefixes, self.width));
        let mut next = Prefixes::new();
        for (&prefix, paths) in &beam {
            for class in classes.clone() {
                let probability = f64::from(step[class]);
                if class == BLANK {
                    next.entry(prefix.clone()).or_default().in_blank += probability * paths.total();
                    continue;
                }
                let repeats = prefix.last() == Some(&(class as i32));
                if repeats {
                    next.entry(prefix.clone()).or_default().in_label +=
                        probability * paths.in_label;
                }
                let longer = [prefix, &[class as i32][..]].concat();
                // A prefix that has just left the beam and returns brings its paths with it.
                let returning = prefixes.get(&longer).filter(|_| !beam.contains_key(&longer));
                let returning = returning.copied().unwrap_or_default();
                let extended = if repeats { paths.in_blank } else { paths.total() };
                let sums = next.entry(longer).or_default();
                sums.in_label += probability * (extended + returning.in_label);
                sums.in_blank += f64::from(step[BLANK]) * returning.total();
            }
        }
        next
    }
}

impl Operator for BeamSearch {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let sequences = sequences(io)?;
        let count = sequences.len().saturating_mul(self.candidates);
        io.output(0).resized(&[count])?.fill(0i32);
        if io.output_count() > 2 {
            io.output(2).resized(&[count])?.fill(0.0f32);
        }
        let mut labels = Vec::<i32>::new();
        for (sequence, steps) in sequences.enumerate() {
            let mut prefixes =
                Prefixes::from([(Vec::new(), Paths { in_blank: 1.0, in_label: 0.0 })]);
            for step in steps {
                io.context().cancel_token().check()?;
                prefixes = self.advance(&prefixes, step);
            }
            let slots = sequence * self.candidates..;
            for ((prefix, paths), slot) in
                likeliest(&prefixes, self.candidates).into_iter().zip(slots)
            {
                labels.extend(prefix);
                io.output(0).data_mut()?[slot] = prefix.len() as i32;
                if io.output_count() > 2 {
                    io.output(2).data_mut()?[slot] = paths.total() as f32;
                }
            }
        }
        io.output(1).assign(&[labels.len()], &labels)
    }
}
