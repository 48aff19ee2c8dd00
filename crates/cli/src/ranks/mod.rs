//! Running a command as one rank of an MPI job. Without the `mpi` feature, every job has one rank.

#[cfg_attr(feature = "mpi", path = "mpi.rs")]
#[cfg_attr(not(feature = "mpi"), path = "alone.rs")]
mod job;

use std::sync::OnceLock;

use anyhow::Result;

pub(crate) use self::job::{Job, WEIGHT, adapt_plan, minimize};

static RANK: OnceLock<usize> = OnceLock::new();

/// Whether this process is the one that shows progress and results.
pub(crate) fn is_first() -> bool {
    RANK.get().is_none_or(|&rank| rank == 0)
}

/// An error leaves the job unfinished, which has the launcher end the other ranks.
pub(crate) fn in_job(command: impl FnOnce(&Job) -> Result<()>) -> Result<()> {
    let job = Job::join()?;
    let rank = *RANK.get_or_init(|| job.rank());
    let size = job.size();
    command(&job).and_then(|()| job.finish()).map_err(|error| match size {
        1 => error,
        _ => error.context(format!("rank {rank} of {size} failed")),
    })
}
