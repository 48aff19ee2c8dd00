//! Features of fixed lengths, which lie in ranges of one vector.

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};

use crate::lengths::ranges_within;
use crate::rows::clear;

register_operator! {
    /// `x, ranges, keys? → features...`: a matrix for each feature, whose rows are the pieces of `x`
    /// that `GatherRanges` would give, each sorted by `keys`. A piece of another length gives zeros.
    GatherRangesToDense = Gatherer::new, inputs: 2..=3, outputs: 1.., gradient: none, args: [
        ("lengths", "The length of each feature."),
        ("max_mismatched_ratio", "Fails once a larger share of a feature's pieces had a wrong length. Default: 0.01."),
        ("max_empty_ratio", "The same for empty pieces, which count separately. Default: 1."),
        ("min_observation", "Those shares are of at least so many examples. Default: 10000."),
    ];
}

/// What one output has met in all runs.
struct Feature {
    len: usize,
    mismatched: u64,
    empty: u64,
}

struct Gatherer {
    features: Vec<Feature>,
    examples: u64,
    min_examples: u64,
    max_mismatched: f32,
    max_empty: f32,
    order: Vec<usize>,
}

impl Gatherer {
    fn new(cx: &OpContext) -> Result<Self> {
        let lengths: Vec<usize> = cx.required_arg("lengths")?;
        let min_examples: usize = cx.arg_or("min_observation", 10000)?;
        ensure!(
            lengths.len() == cx.outputs().len() && !lengths.contains(&0),
            "argument `lengths`: expected a positive length for each output"
        );
        ensure!(min_examples > 0, "`min_observation` must be positive");
        Ok(Self {
            features: lengths.iter().map(|&len| Feature { len, mismatched: 0, empty: 0 }).collect(),
            examples: 0,
            min_examples: min_examples as u64,
            max_mismatched: cx.arg_or("max_mismatched_ratio", 0.01)?,
            max_empty: cx.arg_or("max_empty_ratio", 1.0)?,
            order: Vec::new(),
        })
    }

    fn check_shares(&self) -> Result<()> {
        let observed = self.examples.max(self.min_examples) as f32;
        for (index, feature) in self.features.iter().enumerate() {
            for (count, limit, fault, name) in [
                (
                    feature.mismatched,
                    self.max_mismatched,
                    "had a wrong length",
                    "max_mismatched_ratio",
                ),
                (feature.empty, self.max_empty, "were empty", "max_empty_ratio"),
            ] {
                ensure!(
                    count as f32 <= observed * limit,
                    "{count} of {} pieces of feature {index} {fault}, which exceeds `{name}`",
                    self.examples
                );
            }
        }
        Ok(())
    }
}

impl Operator for Gatherer {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let [x, pairs] = io.inputs()?;
        let ([examples, count], ranges) = ranges_within(pairs, x.dims::<1>()?[0])?;
        pairs.expect_shape(&[examples, self.features.len(), 2])?;
        let keys = io.optional_input(2)?;
        let keys = keys.map(|keys| keys.expect_shape(x.shape()).and(keys.indices())).transpose()?;
        for (output, feature) in io.all_outputs().zip(&self.features) {
            clear(output, x.dtype(), &[examples], &[feature.len])?;
        }
        for (piece, range) in ranges.enumerate() {
            let feature = &mut self.features[piece % count];
            let output = io.output(piece % count);
            let start = piece / count * feature.len;
            match keys {
                _ if range.is_empty() => feature.empty += 1,
                _ if range.len() != feature.len => feature.mismatched += 1,
                None => output.copy_range(start, &x, range.start, range.len())?,
                Some(keys) => {
                    self.order.clear();
                    self.order.extend(range);
                    self.order.sort_unstable_by_key(|&at| (keys.at(at), at));
                    let mut moves = (start..).zip(&self.order);
                    moves.try_for_each(|(to, &from)| output.copy_range(to, &x, from, 1))?;
                }
            }
        }
        self.examples += examples as u64;
        self.check_shares()
    }
}
