//! Which elements of a tensor share a scale and a zero point.

use std::ops::Range;

use doppio_threads::{min_task_rows, parallel_chunks};

use crate::prelude::*;
use crate::support::sizes::{around, replaced};

/// A node's attributes. The shape of the scale says whether they matter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Granularity {
    pub(super) axis: i64,
    pub(super) block_len: usize,
}

/// The sharing in one run, for a tensor of `[outer, len, inner]`.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    Whole,
    Slices { len: usize, inner: usize },
    Blocks { len: usize, inner: usize, block_len: usize },
}

impl Granularity {
    pub(super) fn new(node: &Node) -> Result<Self> {
        Ok(Self { axis: node.attr_or("axis", 1)?, block_len: node.attr_or("block_size", 0)? })
    }

    /// Checks the scale against `x`.
    pub(super) fn sharing(self, x: &Tensor, scale: &Tensor) -> Result<Sharing> {
        if scale.len() == 1 {
            return Ok(Sharing::Whole);
        }
        let block_len = self.block_len;
        let axis = x.axis(self.axis)?;
        let [_, len, inner] = around(x.shape(), axis);
        if block_len == 0 {
            scale.expect_shape(&[len]).context("the scale")?;
            return Ok(Sharing::Slices { len, inner });
        }
        scale
            .expect_shape(&replaced(x.shape(), axis, len.div_ceil(block_len)))
            .context("the scale")?;
        Ok(Sharing::Blocks { len, inner, block_len })
    }
}

impl Sharing {
    /// The index of an element's scale, and for how many elements from there on that stays.
    fn run_at(self, at: usize) -> (usize, usize) {
        match self {
            Self::Whole => (0, usize::MAX),
            Self::Slices { len, inner } => (at / inner % len, inner - at % inner),
            Self::Blocks { len, inner, block_len } => {
                let position = at / inner % len;
                let block = at / inner / len * len.div_ceil(block_len) + position / block_len;
                let rest = (block_len - position % block_len).min(len - position);
                (block * inner + at % inner, if inner == 1 { rest } else { 1 })
            }
        }
    }

    /// Calls `fill` with each run of `y` that shares a scale: that scale's index, and where the run lies.
    pub(super) fn for_runs<T: Send>(
        self,
        y: &mut [T],
        fill: impl Fn(usize, Range<usize>, &mut [T]) + Sync,
    ) {
        /// Tasks are whole cache lines.
        const LINE: usize = 64;
        parallel_chunks(y, LINE, min_task_rows(LINE), |line, mut y| {
            let mut at = line * LINE;
            while !y.is_empty() {
                let (index, len) = self.run_at(at);
                let (run, rest) = y.split_at_mut(len.min(y.len()));
                fill(index, at..at + run.len(), run);
                at += run.len();
                y = rest;
            }
        });
    }
}
