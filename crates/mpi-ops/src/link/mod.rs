//! A communicator. Every transfer is non-blocking, so that waiting need not take a core.

mod mean;
mod messages;
mod pacer;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use anyhow::{Context, Result, ensure};
use doppio_tensor::Tensor;
use mean::Workings;
pub(crate) use mean::scale;
pub(crate) use messages::{MAX_TAG, Origin};
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::is_finalized;
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Equivalence, Root};
use mpi::{Count, Rank, ffi};
use pacer::Pacer;

use crate::claim::{Claim, disagreement};
use crate::place::Place;

/// MPI counts in 32 bits, so longer buffers go in pieces of this many elements.
const PIECE: usize = 1 << 27;

pub(crate) struct Link {
    /// `None` if MPI is not running, and so this is the only rank.
    communicator: Option<SimpleCommunicator>,
    place: Place,
    pacer: Pacer,
    /// From the last agreement: each rank's digest, then its share.
    votes: Vec<u64>,
    /// Of the last gathering.
    gathered: Layout,
    workings: Workings,
    /// Which ranks have said that they send no more.
    departed: Vec<bool>,
}

/// Where each rank's part of a buffer lies, as MPI takes it.
#[derive(Default)]
struct Layout {
    counts: Vec<Count>,
    starts: Vec<Count>,
}

impl Layout {
    fn set(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        self.counts.clear();
        self.starts.clear();
        for range in ranges {
            self.counts.push(range.len() as Count);
            self.starts.push(range.start as Count);
        }
    }
}

impl Link {
    /// Waits for every rank to make one. `waiters` counts the operators that wait for this link.
    pub(crate) fn new(place: Place, waiters: Arc<AtomicUsize>) -> Result<Self> {
        Ok(Self {
            communicator: place.launched.then(own_communicator).transpose()?,
            place,
            pacer: Pacer { waiters },
            votes: vec![0; 2 * place.size],
            gathered: Layout::default(),
            workings: Workings::default(),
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

    fn count_votes(&mut self, claim: &Claim) -> Result<usize> {
        let mut digests = self.votes.iter().step_by(2);
        let Some(other) = digests.position(|&digest| digest != self.votes[0]) else {
            return Ok(self.total_shares());
        };
        let text = claim.to_text();
        self.vote(0, text.len());
        let mut texts = vec![0; self.total_shares()];
        self.gather(text.as_bytes(), &mut texts, 1)?;
        let Layout { counts, starts } = &self.gathered;
        let [first, theirs] = [0, other].map(|rank| {
            String::from_utf8_lossy(&texts[starts[rank] as usize..][..counts[rank] as usize])
        });
        Err(disagreement(&first, other, &theirs))
    }

    fn vote(&mut self, digest: u64, share: usize) {
        let (own, all) = ([digest, share as u64], &mut self.votes[..]);
        match &self.communicator {
            Some(comm) => {
                scope(|s| self.pacer.complete(comm.immediate_all_gather_into(s, &own[..], all)))
            }
            None => all.copy_from_slice(&own),
        }
    }

    fn total_shares(&self) -> usize {
        shares(&self.votes).fold(0, usize::saturating_add)
    }

    /// Joins the ranks' bytes. Each has `unit` times its share in the last agreement.
    pub(crate) fn gather(&mut self, own: &[u8], all: &mut [u8], unit: usize) -> Result<()> {
        ensure!(Count::try_from(all.len()).is_ok(), "cannot gather 2 GiB or more at once");
        self.gathered.set(shares(&self.votes).scan(0, |end, share| {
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

fn shares(votes: &[u64]) -> impl Iterator<Item = usize> {
    votes.iter().skip(1).step_by(2).map(|&share| share as usize)
}

const STRINGS: &str = "strings cannot be sent to other ranks";

/// The memory of a tensor on the host.
pub(crate) fn bytes(tensor: &Tensor) -> Result<&[u8]> {
    tensor.bytes().context(STRINGS)
}

pub(crate) fn bytes_mut(tensor: &mut Tensor) -> Result<&mut [u8]> {
    tensor.bytes_mut().context(STRINGS)
}
