//! A job on MPI.

use anyhow::Result;
use doppio::mpi::DataParallel;
pub(crate) use doppio::mpi::Job;
use doppio::net::gradient::Optimizer;
use doppio::prelude::*;

/// The blob for the size of this rank's part of a batch.
pub(crate) const WEIGHT: &str = DataParallel::WEIGHT;

/// Leaves saving to rank 0 and, if the ranks work together, shares the data among them.
pub(crate) fn adapt_plan(job: &Job, plan: &mut PlanDef) -> Result<()> {
    let creates_world = |op: &OperatorDef| op.r#type().ends_with("CreateCommonWorld");
    let is_collective = plan.network.iter().flat_map(NetDef::all_ops).any(creates_world);
    if !is_collective && job.size() > 1 && job.rank() == 0 {
        eprintln!("warning: the plan creates no common world, so every rank does all of its work");
    }
    for net in &mut plan.network {
        job.save_on_first_rank(net)?;
        if is_collective {
            job.shard_readers(net)?;
        }
    }
    Ok(())
}

pub(crate) fn minimize(
    job: &Job,
    optimizer: &Optimizer,
    [init, net]: [&mut NetDef; 2],
    loss: &str,
    params: &[String],
) -> Result<()> {
    match job.size() {
        1 => optimizer.minimize(init, net, loss, params),
        _ => DataParallel::new(job).minimize(optimizer, init, net, loss, params),
    }
}
