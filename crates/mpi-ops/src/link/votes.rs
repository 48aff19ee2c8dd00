//! What the ranks say in an agreement: each gives a digest and a share.

use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::CommunicatorCollectives;

use super::pacer::Pacer;

/// Each rank's digest, then its share.
pub(super) struct Votes(Vec<u64>);

impl Votes {
    pub(super) fn new(ranks: usize) -> Self {
        Self(vec![0; 2 * ranks])
    }

    /// Casts this rank's vote and waits for all the others, calling `meanwhile` before each poll.
    pub(super) fn collect(
        &mut self,
        communicator: Option<&SimpleCommunicator>,
        pacer: &Pacer,
        digest: u64,
        share: usize,
        meanwhile: impl FnMut(),
    ) {
        let own = [digest, share as u64];
        let all = &mut self.0[..];
        match communicator {
            Some(comm) => scope(|s| {
                pacer.complete_while(comm.immediate_all_gather_into(s, &own[..], all), meanwhile);
            }),
            None => all.copy_from_slice(&own),
        }
    }

    /// The first rank whose digest is not rank 0's.
    pub(super) fn dissenter(&self) -> Option<usize> {
        self.0.iter().step_by(2).position(|&digest| digest != self.0[0])
    }

    pub(super) fn shares(&self) -> impl Iterator<Item = usize> {
        self.0.iter().skip(1).step_by(2).map(|&share| share as usize)
    }

    pub(super) fn total_shares(&self) -> usize {
        self.shares().fold(0, usize::saturating_add)
    }
}
