//! The weighted mean of the ranks' floats. Each rank works out one part, and sends it to the others.
//!
//! MPI's own non-blocking sum leaves all the arithmetic to one rank in a small job, and needs
//! further passes over memory to apply the weights.

use std::ops::Range;

use anyhow::Result;
use doppio_tensor::__private::TensorInternals;
use doppio_tensor::DType;
use mpi::Count;
use mpi::datatype::{Partition, PartitionMut};
use mpi::request::scope;
use mpi::traits::CommunicatorCollectives;

use super::buffers::{Layout, MeanBuffers};
use super::collectives::{Link, PIECE};

/// Elements that stay in the first-level cache while every rank's terms are added to them.
const BLOCK: usize = 1 << 10;
/// Parts are whole cache lines. The kernel copies between ranks up to three times slower otherwise.
const LINE: usize = 16;

impl Link {
    /// Replaces `values` by their mean. Each rank's weight is its share in the last agreement.
    pub(crate) fn average(&mut self, values: &mut [f32]) -> Result<()> {
        if self.votes.shares().nth(self.place.rank) == Some(0) {
            scale(values, 0.0);
        }
        values.chunks_mut(PIECE).try_for_each(|piece| self.average_piece(piece))
    }

    fn average_piece(&mut self, values: &mut [f32]) -> Result<()> {
        let own = self.place.rank;
        let ranks = self.place.size;
        let len = values.len();
        let total = self.votes.total_shares().max(1) as f32;
        let Some(comm) = self.communicator.as_ref().filter(|_| ranks > 1) else { return Ok(()) };
        let MeanBuffers { terms, layouts: [in_values, in_terms], zeros } = &mut self.mean_buffers;
        let own_part = part(len, own, ranks);
        let count = own_part.len();
        let stride = own_part.len().next_multiple_of(LINE);
        let terms_of = |rank: usize| {
            let start = (rank - usize::from(rank > own)) * stride;
            start..start + count
        };
        // Nothing goes from a rank to itself.
        in_values
            .set((0..ranks).map(|rank| if rank == own { 0..0 } else { part(len, rank, ranks) }));
        in_terms.set((0..ranks).map(|rank| if rank == own { 0..0 } else { terms_of(rank) }));
        zeros.resize(ranks, 0);
        if terms.len() < (ranks - 1) * stride {
            terms.resize(DType::F32, &[(ranks - 1) * stride])?;
            terms.move_to_huge_pages();
        }
        let terms = terms.data_mut::<f32>()?;
        let trade = |from: &[f32], sent: [&[Count]; 2], to: &mut [f32], received: &Layout| {
            let from = Partition::new(from, sent[0], sent[1]);
            let mut to = PartitionMut::new(to, &received.counts[..], &received.starts[..]);
            scope(|s| {
                self.pacer.complete(comm.immediate_all_to_all_varcount_into(s, &from, &mut to))
            });
        };

        trade(values, [&in_values.counts, &in_values.starts], terms, in_terms);
        let factor = |rank: usize| self.votes.shares().nth(rank).unwrap_or(0) as f32 / total;
        let others = (0..ranks).filter(|&rank| rank != own).map(factor);
        add_up(&mut values[own_part], factor(own), terms, stride, others);
        trade(terms, [&in_terms.counts, zeros], values, in_values);
        Ok(())
    }
}

/// The part of `len` elements that one of `ranks` works out.
fn part(len: usize, rank: usize, ranks: usize) -> Range<usize> {
    let start = |rank: usize| (len.div_ceil(LINE) * rank / ranks * LINE).min(len);
    start(rank)..start(rank + 1)
}

/// Replaces both `own` and the first row of `terms` by the weighted sum of `own` and all the rows.
fn add_up(
    own: &mut [f32],
    own_factor: f32,
    terms: &mut [f32],
    stride: usize,
    factors: impl Iterator<Item = f32> + Clone,
) {
    let (first, rest) = terms.split_at_mut(stride);
    let blocks = own.chunks_mut(BLOCK).zip(first.chunks_mut(BLOCK));
    for (start, (own, sums)) in (0..).step_by(BLOCK).zip(blocks) {
        let sums = &mut sums[..own.len()];
        let mut factors = factors.clone();
        let factor = factors.next().unwrap_or(0.0);
        sums.iter_mut().zip(&*own).for_each(|(sum, own)| *sum = own_factor * own + factor * *sum);
        for (row, factor) in rest.chunks(stride).zip(factors) {
            sums.iter_mut().zip(&row[start..]).for_each(|(sum, term)| *sum += factor * term);
        }
        own.copy_from_slice(sums);
    }
}

/// Multiplies by `factor`. Zero clears even a NaN, which a rank without data may well have.
pub(crate) fn scale(values: &mut [f32], factor: f32) {
    if factor == 0.0 {
        values.fill(0.0);
    } else if factor != 1.0 {
        values.iter_mut().for_each(|value| *value *= factor);
    }
}
