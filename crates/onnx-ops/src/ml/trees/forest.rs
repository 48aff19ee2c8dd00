//! Running an ensemble of decision trees.
//!
//! Samples go in blocks, and a whole block passes one tree before the next, which keeps the tree in
//! the cache. Every comparison is the same test of a bit mask, so only a path's length is a branch
//! for the processor to guess.

use std::ops::Range;

use doppio_threads::parallel_chunks;

use crate::ml::{table_fact, table_shape};
use crate::prelude::*;
use crate::support::buffers::{resized, zeros};
use crate::support::numbers::{floats, store_floats};

const BLOCK_SAMPLES: usize = 128;
/// Walks down a tree that are worth handing to another thread.
const MIN_TASK_WALKS: usize = 4096;

/// A branch or a leaf, by its index among its kind.
#[derive(Clone, Copy, Debug)]
pub(super) enum Child {
    Branch(u32),
    Leaf(u32),
}

/// The outcomes of comparing a feature with a threshold, as bits.
pub(super) mod outcome {
    pub(crate) const LESS: u8 = 1;
    pub(crate) const EQUAL: u8 = 2;
    pub(crate) const GREATER: u8 = 4;
    pub(crate) const MISSING: u8 = 8;
}

#[derive(Debug)]
pub(super) struct Branch {
    pub(super) feature: usize,
    pub(super) threshold: f64,
    /// If there are any, a feature is *equal* when it is one of these, and the threshold is NaN.
    pub(super) members: Box<[f64]>,
    /// The outcomes that make it true.
    pub(super) accepted: u8,
    /// Where false leads, and then where true does.
    pub(super) children: [Child; 2],
}

impl Branch {
    fn follow(&self, sample: &[f64]) -> Child {
        let value = sample[self.feature];
        let is_equal = (value == self.threshold) | self.members.contains(&value);
        let found = (u8::from(value < self.threshold) * outcome::LESS)
            | (u8::from(is_equal) * outcome::EQUAL)
            | (u8::from(value > self.threshold) * outcome::GREATER)
            | (u8::from(value.is_nan()) * outcome::MISSING);
        self.children[usize::from(found & self.accepted != 0)]
    }
}

/// What a leaf adds to one target.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vote {
    pub(super) target: usize,
    pub(super) weight: f64,
}

/// How the votes for a target combine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

/// `x → scores`, with a column for each target.
#[derive(Debug)]
pub(super) struct Forest {
    pub(super) roots: Vec<Child>,
    pub(super) branches: Vec<Branch>,
    /// The votes of each leaf.
    pub(super) leaves: Vec<Range<usize>>,
    pub(super) votes: Vec<Vote>,
    pub(super) targets: usize,
    pub(super) aggregate: Aggregate,
    /// Added to each target's score. It may be empty.
    pub(super) base: Vec<f64>,
    pub(super) dtype: DType,
}

impl Forest {
    /// Adds a run on the node's input, after checking that every walk ends at a leaf that exists.
    pub(super) fn add_to(self, node: &mut Node) -> Result<Value> {
        let targets = self.targets;
        ensure!(targets > 0, "expected at least one target");
        ensure!(
            self.votes.iter().all(|vote| vote.target < targets),
            "a leaf's target is not among the {targets}"
        );
        ensure!([0, targets].contains(&self.base.len()), "expected a base value for each target");
        for &child in self.branches.iter().flat_map(|branch| &branch.children).chain(&self.roots) {
            let exists = match child {
                Child::Branch(index) => (index as usize) < self.branches.len(),
                Child::Leaf(index) => (index as usize) < self.leaves.len(),
            };
            ensure!(exists, "a tree leads to a node that does not exist");
        }
        ensure!(self.is_acyclic(), "a tree has a cycle");
        let features = self.branches.iter().map(|branch| branch.feature + 1).max().unwrap_or(0);
        node.apply(TreeEnsemble { forest: self, features })
    }

    /// Kahn's algorithm: removing branches that have no parent left removes them all.
    fn is_acyclic(&self) -> bool {
        let below = |parent: usize| {
            self.branches[parent].children.into_iter().filter_map(|child| match child {
                Child::Branch(index) => Some(index as usize),
                Child::Leaf(_) => None,
            })
        };
        let all = 0..self.branches.len();
        let mut parents = vec![0usize; all.len()];
        all.clone().flat_map(below).for_each(|child| parents[child] += 1);
        let mut orphans = Vec::from_iter(all.filter(|&branch| parents[branch] == 0));
        while let Some(orphan) = orphans.pop() {
            for child in below(orphan) {
                parents[child] -= 1;
                orphans.extend((parents[child] == 0).then_some(child));
            }
        }
        parents.iter().all(|&count| count == 0)
    }

    fn votes_for(&self, mut node: Child, sample: &[f64]) -> &[Vote] {
        loop {
            match node {
                Child::Branch(index) => node = self.branches[index as usize].follow(sample),
                Child::Leaf(index) => return &self.votes[self.leaves[index as usize].clone()],
            }
        }
    }

    /// `x` starts at the block's first sample.
    fn score_block(&self, x: &[f64], features: usize, scores: &mut [f64]) {
        // The least or largest of no votes is NaN here, and zero in the end.
        let is_extreme = matches!(self.aggregate, Aggregate::Min | Aggregate::Max);
        scores.fill(if is_extreme { f64::NAN } else { 0.0 });
        for &root in &self.roots {
            for (sample, scores) in scores.chunks_exact_mut(self.targets).enumerate() {
                for &Vote { target, weight } in self.votes_for(root, &x[sample * features..]) {
                    scores[target] = match self.aggregate {
                        Aggregate::Average | Aggregate::Sum => scores[target] + weight,
                        Aggregate::Min => scores[target].min(weight),
                        Aggregate::Max => scores[target].max(weight),
                    };
                }
            }
        }
        for scores in scores.chunks_exact_mut(self.targets) {
            for (target, score) in scores.iter_mut().enumerate() {
                if self.aggregate == Aggregate::Average {
                    *score /= self.roots.len().max(1) as f64;
                } else if is_extreme && score.is_nan() {
                    *score = 0.0;
                }
                *score += self.base.get(target).unwrap_or(&0.0);
            }
        }
    }
}

/// A forest that has been checked.
#[derive(Debug)]
struct TreeEnsemble {
    forest: Forest,
    /// How many features its branches need.
    features: usize,
}

impl Routine for TreeEnsemble {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![table_fact(inputs[0], self.forest.dtype, self.forest.targets)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let forest = &self.forest;
        let x = inputs.tensor(0)?;
        let [samples, features] = table_shape(x)?;
        ensure!(features >= self.features, "expected {} features, found {x}", self.features);
        let y = resized(&mut outputs[0], forest.dtype, &[samples, forest.targets])?;
        let x = floats(x)?;
        let mut scores = zeros::<f64>(y.len())?;
        let min_samples = MIN_TASK_WALKS.div_ceil(forest.roots.len().max(1));
        parallel_chunks(&mut scores, forest.targets, min_samples, |first, scores| {
            for (block, scores) in scores.chunks_mut(BLOCK_SAMPLES * forest.targets).enumerate() {
                let start = (first + block * BLOCK_SAMPLES) * features;
                forest.score_block(&x[start..], features, scores);
            }
        });
        store_floats(&scores, y)
    }
}
