//! Messages from one rank to another, and the farewell that keeps anyone from waiting for one in vain.

use anyhow::{Context, Result, bail, ensure};
use mpi::point_to_point::{Message, Status};
use mpi::request::scope;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Source};
use mpi::{Count, Rank, Tag};

use super::collectives::Link;
use crate::claim::Claim;

/// The tag of a rank's last message to each of the others: the largest that every MPI supports.
const FAREWELL: Tag = 32767;
pub(crate) const MAX_TAG: Tag = FAREWELL - 1;

/// Where a message came from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    pub(crate) rank: Rank,
    pub(crate) tag: Tag,
}

impl Link {
    pub(crate) fn send(&self, to: Rank, tag: Tag, bytes: &[u8]) -> Result<()> {
        ensure!(Count::try_from(bytes.len()).is_ok(), "cannot send 2 GiB or more at once");
        let process = with_peers(&self.communicator)?.process_at_rank(to);
        scope(|s| self.pacer.complete(process.immediate_send_with_tag(s, bytes, tag)));
        Ok(())
    }

    /// Takes the next message from rank `from` with `tag`, where `None` is any.
    pub(crate) fn receive(
        &mut self,
        from: Option<Rank>,
        tag: Option<Tag>,
        bytes: &mut Vec<u8>,
    ) -> Result<Origin> {
        let comm = with_peers(&self.communicator)?;
        let mut inbox = Inbox { comm, departed: &mut self.departed };
        let arrival = self.pacer.poll(|| {
            // A farewell comes after its rank's other messages, so it must be looked for first.
            inbox.take(None, Some(FAREWELL));
            let hopeless = inbox.has_departed(from);
            inbox.take(from, tag).map(Some).or(hopeless.then_some(None))
        });
        let (message, status) = arrival.with_context(|| match from {
            Some(from) => format!("rank {from} has finished without sending it"),
            None => "the other ranks have finished without sending it".to_owned(),
        })?;
        bytes.resize(status.count(u8::equivalent_datatype()) as usize, 0);
        scope(|s| self.pacer.complete(message.immediate_matched_receive_into(s, &mut bytes[..])));
        Ok(Origin { rank: status.source_rank(), tag: status.tag() })
    }

    /// Waits for every rank to leave. One that has more to exchange with this gets an error instead
    /// of waiting for ever, and so does this one if it was sent something that it never took.
    pub(crate) fn leave(&mut self) -> Result<()> {
        let Ok(comm) = with_peers(&self.communicator) else { return Ok(()) };
        let own = self.place.rank;
        for rank in (0..self.place.size).filter(|&rank| rank != own) {
            self.send(rank as Rank, FAREWELL, &[])?;
        }
        let mut inbox = Inbox { comm, departed: &mut self.departed };
        let mut claim = Claim::default();
        let digest = claim.start("leave", None).digest();
        let mut stray = None;
        // The sender of a long message cannot come to the vote until it is taken.
        self.votes
            .collect(Some(comm), &self.pacer, digest, 0, || stray = stray.or(inbox.discard()));
        if self.votes.dissenter().is_none() {
            self.pacer.poll(|| {
                stray = stray.or(inbox.discard());
                inbox.has_departed(None).then_some(())
            });
        }
        self.count_votes(&claim)?;
        if let Some(Origin { rank, tag }) = stray {
            bail!("rank {own} has finished without receiving rank {rank}'s tensor with tag {tag}");
        }
        Ok(())
    }
}

fn with_peers(communicator: &Option<SimpleCommunicator>) -> Result<&SimpleCommunicator> {
    communicator.as_ref().filter(|comm| comm.size() > 1).context("there is no other rank")
}

/// The messages that have arrived.
struct Inbox<'a> {
    comm: &'a SimpleCommunicator,
    departed: &'a mut [bool],
}

impl Inbox<'_> {
    /// The next message from rank `from` with `tag`, where `None` is any. Farewells are only noted.
    fn take(&mut self, from: Option<Rank>, tag: Option<Tag>) -> Option<(Message, Status)> {
        loop {
            let (message, status) = match (from.map(|from| self.comm.process_at_rank(from)), tag) {
                (Some(process), Some(tag)) => process.immediate_matched_probe_with_tag(tag),
                (Some(process), None) => process.immediate_matched_probe(),
                (None, Some(tag)) => self.comm.any_process().immediate_matched_probe_with_tag(tag),
                (None, None) => self.comm.any_process().immediate_matched_probe(),
            }?;
            if status.tag() != FAREWELL {
                return Some((message, status));
            }
            message.matched_receive_into::<[u8]>(&mut []);
            self.departed[status.source_rank() as usize] = true;
        }
    }

    /// Drops the messages that have arrived, and says where the first came from.
    fn discard(&mut self) -> Option<Origin> {
        let mut first = None;
        while let Some((message, status)) = self.take(None, None) {
            let len = status.count(u8::equivalent_datatype()) as usize;
            message.matched_receive_into(&mut vec![0_u8; len][..]);
            first.get_or_insert(Origin { rank: status.source_rank(), tag: status.tag() });
        }
        first
    }

    /// Whether `rank`, or else every other one, has said farewell.
    fn has_departed(&self, rank: Option<Rank>) -> bool {
        match rank {
            Some(rank) => self.departed[rank as usize],
            None => self.departed.iter().filter(|&&departed| !departed).count() == 1,
        }
    }
}
