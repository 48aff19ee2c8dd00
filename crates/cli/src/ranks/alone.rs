//! A job in a build without MPI.

use anyhow::Result;
use doppio::net::gradient::Optimizer;
use doppio::prelude::*;

/// The blob for the size of this rank's part of a batch.
pub(crate) const WEIGHT: &str = "batch_size";

pub(crate) struct Job;

impl Job {
    pub(crate) fn join() -> Result<Self> {
        if std::env::var("OMPI_COMM_WORLD_RANK").is_ok_and(|rank| rank == "1") {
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
