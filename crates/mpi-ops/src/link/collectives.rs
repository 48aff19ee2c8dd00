//! The communicator, and the exchanges in which every rank takes part.
//!
//! MPI does not notice when ranks call different collectives, or pass different sizes. So each
//! exchange starts with an *agreement*: every rank gathers the others' digests of what they are
//! about to do, together with a number, their *share*, such as a row count or a weight.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use anyhow::{Result, ensure};
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::is_finalized;
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Equivalence, Root};
use mpi::{Count, Rank, ffi};

use super::buffers::{Layout, MeanBuffers};
use super::pacer::Pacer;
use super::votes::Votes;
use crate::claim::{Claim, disagreement};
use crate::place::Place;

/// MPI counts in 32 bits, so longer buffers go in pieces of this many elements.
pub(super) const PIECE: usize = 1 << 27;

/// One rank's end of a communicator.
pub(crate) struct Link {
    /// `None` if MPI is not running, and so this is the only rank.
    pub(super) communicator: Option<SimpleCommunicator>,
    pub(super) place: Place,
    pub(super) pacer: Pacer,
    /// From the last agreement.
    pub(super) votes: Votes,
    /// Of the last gathering.
    gathered: Layout,
    pub(super) mean_buffers: MeanBuffers,
    /// Which ranks have said that they send no more.
    pub(super) departed: Vec<bool>,
}

impl Link {
    /// Waits for every rank to make one. `waiters` counts the operators that wait for this link.
    pub(crate) fn new(place: Place, waiters: Arc<AtomicUsize>) -> Result<Self> {
        Ok(Self {
            communicator: place.launched.then(own_communicator).transpose()?,
            place,
            pacer: Pacer { waiters },
            votes: Votes::new(place.size),
            gathered: Layout::default(),
            mean_buffers: MeanBuffers::default(),
            departed: vec![false; place.size],
        })
    }

    /// Fails if another library has ended MPI, after which any call would abort the process.
    pub(crate) fn check_running(&self) -> Result<()> {
        ensure!(self.communicator.is_none() || !is_finalized(), ENDED);
        Ok(())
    }

    /// Frees the communicator, which every rank must do, unless it has ended with MPI.
    pub(crate) fn free(self) {
        if self.check_running().is_err() {
            std::mem::forget(self.communicator);
        }
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    /// Fails, on every rank, unless all make the same claim. Returns the sum of the ranks' `share`s.
    pub(crate) fn agree(&mut self, claim: &Claim, share: usize) -> Result<usize> {
        self.vote(claim.digest(), share);
        self.count_votes(claim)
    }

    pub(super) fn count_votes(&mut self, claim: &Claim) -> Result<usize> {
        let Some(other) = self.votes.dissenter() else {
            return Ok(self.votes.total_shares());
        };
        let text = claim.to_text();
        self.vote(0, text.len());
        let mut texts = vec![0; self.votes.total_shares()];
        self.gather(text.as_bytes(), &mut texts, 1)?;
        let Layout { counts, starts } = &self.gathered;
        let [first, theirs] = [0, other].map(|rank| {
            String::from_utf8_lossy(&texts[starts[rank] as usize..][..counts[rank] as usize])
        });
        Err(disagreement(&first, other, &theirs))
    }

    fn vote(&mut self, digest: u64, share: usize) {
        self.votes.collect(self.communicator.as_ref(), &self.pacer, digest, share, || ());
    }

    /// Joins the ranks' bytes. Each has `unit` times its share in the last agreement.
    pub(crate) fn gather(&mut self, own: &[u8], all: &mut [u8], unit: usize) -> Result<()> {
        ensure!(Count::try_from(all.len()).is_ok(), "cannot gather 2 GiB or more at once");
        self.gathered.set(self.votes.shares().scan(0, |end, share| {
            let start = *end;
            *end += share * unit;
            Some(start..*end)
        }));
        let Layout { counts, starts } = &self.gathered;
        match &self.communicator {
            Some(comm) if !all.is_empty() => {
                let mut all = PartitionMut::new(all, &counts[..], &starts[..]);
                scope(|s| {
                    self.pacer.complete(comm.immediate_all_gather_varcount_into(s, own, &mut all))
                });
            }
            _ => all.copy_from_slice(own),
        }
        Ok(())
    }

    pub(crate) fn broadcast(&self, root: usize, bytes: &mut [u8]) {
        let Some(comm) = &self.communicator else { return };
        let root = comm.process_at_rank(root as Rank);
        for piece in bytes.chunks_mut(PIECE) {
            scope(|s| self.pacer.complete(root.immediate_broadcast_into(s, piece)));
        }
    }

    /// Adds up the ranks' elements, on `root` or else everywhere.
    pub(crate) fn sum<T: Equivalence + Copy>(
        &self,
        root: Option<usize>,
        own: &[T],
        total: &mut [T],
    ) {
        let Some(comm) = &self.communicator else { return total.copy_from_slice(own) };
        let sum = SystemOperation::sum();
        for (own, total) in own.chunks(PIECE).zip(total.chunks_mut(PIECE)) {
            scope(|s| match root.map(|root| (root, comm.process_at_rank(root as Rank))) {
                None => self.pacer.complete(comm.immediate_all_reduce_into(s, own, total, sum)),
                Some((root, process)) if root == self.place.rank => {
                    self.pacer.complete(process.immediate_reduce_into_root(s, own, total, sum));
                }
                Some((_, process)) => {
                    self.pacer.complete(process.immediate_reduce_into(s, own, sum))
                }
            });
        }
    }
}

const ENDED: &str = "another library in this process has ended MPI";

/// A copy of `MPI_COMM_WORLD`, on which any error ends the job.
///
/// The bindings ignore error codes, and mpi4py sets the world to return them.
#[expect(unsafe_code, reason = "the bindings cannot set an error handler")]
fn own_communicator() -> Result<SimpleCommunicator> {
    ensure!(!is_finalized(), ENDED);
    let communicator = SimpleCommunicator::world().duplicate();
    // SAFETY: MPI is running, and both handles are valid.
    unsafe { ffi::MPI_Comm_set_errhandler(communicator.as_raw(), ffi::RSMPI_ERRORS_ARE_FATAL) };
    Ok(communicator)
}
