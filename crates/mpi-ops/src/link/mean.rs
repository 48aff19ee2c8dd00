//! The weighted mean of the ranks' floats. Each rank works out one part, and sends it to the others.
//!
//! MPI's own non-blocking sum leaves all the arithmetic to one rank in a small job, and needs
//! further passes over memory to apply the weights.

use mpi::Count;
use mpi::datatype::{Partition, PartitionMut};
use mpi::request::scope;
use mpi::traits::CommunicatorCollectives;

use super::{Layout, Link, PIECE, shares};

/// Elements that stay in the first-level cache while every rank's terms are added to them.
const BLOCK: usize = 1 << 10;

/// Memory that is kept between means.
#[derive(Default)]
pub(crate) struct Workings {
    /// The other ranks' terms of this rank's part, in the order of the ranks.
    terms: Vec<f32>,
    /// Where each other rank's part lies in the values, and where its terms lie in `terms`.
    layouts: [Layout; 2],
    /// Every rank is sent the mean from the start of `terms`.
    zeros: Vec<Count>,
}

impl Link {
    /// Replaces `values` by their mean. Each rank's weight is its share in the last agreement.
    pub(crate) fn average(&self, values: &mut [f32], workings: &mut Workings) {
        values.chunks_mut(PIECE).for_each(|piece| self.average_piece(piece, workings));
    }

    fn average_piece(&self, values: &mut [f32], workings: &mut Workings) {
        let Workings { terms, layouts: [in_values, in_terms], zeros } = workings;
        let (own, ranks, len) = (self.place.rank, self.place.size, values.len());
        let part = |rank: usize| len * rank / ranks..len * (rank + 1) / ranks;
        let count = part(own).len();
        let terms_of = |rank: usize| {
            let start = (rank - usize::from(rank > own)) * count;
            start..start + count
        };
        // Nothing goes from a rank to itself.
        in_values.set((0..ranks).map(|rank| if rank == own { 0..0 } else { part(rank) }));
        in_terms.set((0..ranks).map(|rank| if rank == own { 0..0 } else { terms_of(rank) }));
        zeros.resize(ranks, 0);
        terms.resize(terms.len().max((ranks - 1) * count), 0.0);

        let comm = self.communicator.as_ref().filter(|_| ranks > 1);
        if let Some(comm) = comm {
            let from = Partition::new(&*values, &in_values.counts[..], &in_values.starts[..]);
            let mut to =
                PartitionMut::new(&mut terms[..], &in_terms.counts[..], &in_terms.starts[..]);
            scope(|s| {
                self.pacer.complete(comm.immediate_all_to_all_varcount_into(s, &from, &mut to))
            });
        }
        let total = self.total_shares().max(1) as f32;
        let factors = || shares(&self.votes).map(|weight| weight as f32 / total).enumerate();
        let own_factor = factors().nth(own).map_or(0.0, |(_, factor)| factor);
        for (start, mean) in (0..).step_by(BLOCK).zip(values[part(own)].chunks_mut(BLOCK)) {
            scale(mean, own_factor);
            for (rank, factor) in factors().filter(|&(rank, factor)| rank != own && factor != 0.0) {
                let terms = &terms[terms_of(rank)][start..];
                mean.iter_mut().zip(terms).for_each(|(mean, term)| *mean += factor * term);
            }
            if comm.is_some() {
                terms[start..][..mean.len()].copy_from_slice(mean);
            }
        }
        if let Some(comm) = comm {
            let from = Partition::new(&terms[..], &in_terms.counts[..], &zeros[..]);
            let mut to = PartitionMut::new(values, &in_values.counts[..], &in_values.starts[..]);
            scope(|s| {
                self.pacer.complete(comm.immediate_all_to_all_varcount_into(s, &from, &mut to))
            });
        }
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
