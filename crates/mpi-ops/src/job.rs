//! This process's part in a job, from MPI's start to its end.

use std::env;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use doppio_process::Origin;
use doppio_proto::{NetDef, OperatorDef};
use mpi::Threading;
use mpi::environment::{Universe, is_finalized, is_initialized, threading_support};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use crate::launcher::Launchers;
use crate::place::Place;
use crate::world;

/// The argument that marks a `CreateDB` as sharded by rank.
const SHARDED: &str = "sharded_by_rank";

/// The process that has joined, which is not this one in the child of a fork.
static JOINED: OnceLock<Origin> = OnceLock::new();

/// This process's membership of the job that `mpirun` or `srun` started.
///
/// A process that exits without [`finish`](Self::finish) has failed, and the launcher then ends the
/// other ranks. So an error needs no more handling than to leave `main`.
#[must_use = "a job that is not finished has failed"]
pub struct Job {
    place: Place,
    /// `None` if MPI is not running, or if another library started it and so will end it.
    universe: Option<Universe>,
}

impl Job {
    /// Starts MPI, and waits for the other ranks to do so. A process may join once.
    ///
    /// Without a launcher it is a job of one rank, which opens no connection. If another library,
    /// such as mpi4py, has already started MPI, the job uses that and leaves it running at the end.
    ///
    /// # Errors
    /// If the launcher belongs to another MPI, or MPI lacks `MPI_THREAD_MULTIPLE`. Also if `srun`
    /// started several tasks without MPI: only the first may go on, so that no two save.
    pub fn join() -> Result<Self> {
        let launchers = Launchers::find(|name| env::var(name).ok())?;
        if JOINED.set(Origin::current()).is_err() {
            check_not_forked()?;
            bail!("this process has already joined its job");
        }
        let mut job = Self { place: Place::ALONE, universe: None };
        if !launchers.is_empty() || is_initialized() {
            job.start_mpi()?;
            launchers.check(job.place)?;
        }
        world::allow(job.place);
        Ok(job)
    }

    fn start_mpi(&mut self) -> Result<()> {
        ensure!(!is_finalized(), "another library in this process has already ended MPI");
        let started = mpi::initialize_with_threading(Threading::Multiple);
        self.universe = started.map(|(universe, _)| universe);
        if threading_support() != Threading::Multiple {
            ensure!(self.universe.is_none(), "this MPI lacks MPI_THREAD_MULTIPLE");
            bail!(
                "another library started MPI without MPI_THREAD_MULTIPLE; \
                 for mpi4py, leave `mpi4py.rc.thread_level` at \"multiple\""
            );
        }
        let world = SimpleCommunicator::world();
        self.place = Place {
            rank: world.rank().try_into()?,
            size: world.size().try_into()?,
            launched: true,
        };
        Ok(())
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// Makes each `CreateDB` of `net` read this rank's share of its records, unless it already does.
    pub fn shard_readers(&self, net: &mut NetDef) -> Result<()> {
        let Place { rank, size, .. } = self.place;
        if size == 1 {
            return Ok(());
        }
        for_each_net(net, &mut |net| {
            let readers = net.op.iter_mut().filter(|op| op.r#type() == "CreateDB");
            for op in readers.filter(|op| op.find_arg(SHARDED).is_none()) {
                let shards: usize = op.get_arg("num_shards")?.unwrap_or(1);
                let shard: usize = op.get_arg("shard_id")?.unwrap_or(0);
                ensure!(shard < shards, "`CreateDB` asks for shard {shard} among {shards}");
                let all = shards.checked_mul(size).and_then(|all| i64::try_from(all).ok());
                op.set_arg("num_shards", all.context("`CreateDB` asks for too many shards")?);
                op.set_arg("shard_id", shard + rank * shards);
                op.set_arg(SHARDED, true);
            }
            Ok(())
        })
    }

    /// Leaves the `Save` and `Checkpoint` operators of `net` to rank 0, by removing them elsewhere.
    pub fn save_on_first_rank(&self, net: &mut NetDef) -> Result<()> {
        for_each_net(net, &mut |net| {
            net.op.retain(|op| self.rank() == 0 || !matches!(op.r#type(), "Save" | "Checkpoint"));
            Ok(())
        })
    }

    /// Waits for every rank to finish too, and ends MPI. Call it on the thread that joined.
    ///
    /// # Errors
    /// If an exchange failed or was interrupted, or another rank is still waiting for this one.
    /// Also in the child of a fork, which is no rank.
    pub fn finish(mut self) -> Result<()> {
        check_not_forked()?;
        world::close_all()?;
        drop(self.universe.take_if(|_| !is_finalized()));
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // Ending MPI would wait for the other ranks, who may be waiting for this one.
        std::mem::forget(self.universe.take());
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

fn check_not_forked() -> Result<()> {
    Ok(JOINED.get().map_or(Ok(()), |origin| origin.check("the MPI job"))?)
}

/// Visits `net` and the nets nested in its operators.
fn for_each_net(net: &mut NetDef, visit: &mut impl FnMut(&mut NetDef) -> Result<()>) -> Result<()> {
    visit(net)?;
    net.op
        .iter_mut()
        .flat_map(OperatorDef::nested_nets_mut)
        .try_for_each(|nested| for_each_net(nested, visit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(rank: usize, size: usize) -> Job {
        Job { place: Place { rank, size, launched: false }, universe: None }
    }

    #[test]
    fn a_shard_is_divided_among_the_ranks_once() -> Result<()> {
        let reader = OperatorDef::new("CreateDB", OperatorDef::NO_BLOBS, ["reader"]);
        let mut net =
            NetDef::new("init").with_op(reader.with_arg("num_shards", 4).with_arg("shard_id", 1));
        for _ in 0..2 {
            job(2, 3).shard_readers(&mut net)?;
            assert_eq!(net.op[0].get_arg("num_shards")?, Some(12));
            assert_eq!(net.op[0].get_arg("shard_id")?, Some(9));
        }
        Ok(())
    }

    #[test]
    fn only_rank_0_keeps_even_a_nested_save() -> Result<()> {
        let saves =
            NetDef::new("then").with_op(OperatorDef::new("Save", ["w"], OperatorDef::NO_BLOBS));
        let branch =
            OperatorDef::new("If", ["flag"], OperatorDef::NO_BLOBS).with_arg("then_net", saves);
        for (rank, operators) in [(0, 2), (1, 1)] {
            let mut net = NetDef::new("net").with_op(branch.clone());
            job(rank, 2).save_on_first_rank(&mut net)?;
            assert_eq!(net.all_ops().count(), operators);
        }
        Ok(())
    }
}
