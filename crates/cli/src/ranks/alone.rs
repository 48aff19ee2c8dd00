//! A job in a build without MPI.

use anyhow::Result;
use doppio::net::gradient::Optimizer;
use doppio::prelude::*;

/// The blob for the size of this rank's part of a batch.
pub(crate) const WEIGHT: &str = "batch_size";
/// Where `mpirun`, `srun` and other launchers number their ranks.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];

pub(crate) struct Job;

impl Job {
    pub(crate) fn join() -> Result<Self> {
        if RANK_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|rank| rank == "1"))
        {
            eprintln!(
                "warning: doppio was built without `--features mpi`, so each rank runs alone"
            );
        }
        Ok(Self)
    }

    pub(crate) fn rank(&self) -> usize {
        0
    }

    pub(crate) fn size(&self) -> usize {
        1
    }

    pub(crate) fn finish(self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn adapt_plan(_: &Job, _: &mut PlanDef) -> Result<()> {
    Ok(())
}

pub(crate) fn minimize(
    _: &Job,
    optimizer: &Optimizer,
    [init, net]: [&mut NetDef; 2],
    loss: &str,
    params: &[String],
) -> Result<()> {
    optimizer.minimize(init, net, loss, params)
}
