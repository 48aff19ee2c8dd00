//! The native half of `doppio.mpi`. Nets cross as bytes.

use anyhow::Context;
use doppio::mpi::{Checkpoint, DataParallel, Job};
use doppio::prelude::*;
use doppio_process::sync::Mutex;
use pyo3::prelude::*;

use crate::error::Result;
use crate::gradient::Names;
use crate::workspace::PyWorkspace;

type Params = Vec<(String, Option<Names>)>;

/// This process's membership of its job.
#[pyclass(name = "Job", module = "doppio._doppio", frozen)]
pub(crate) struct PyJob {
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
    unfinished: Mutex<Option<Job>>,
}

impl PyJob {
    fn edit(
        &self,
        net: &[u8],
        edit: impl FnOnce(&Job, &mut NetDef) -> anyhow::Result<()>,
    ) -> Result<Vec<u8>> {
        let mut net = NetDef::from_binary(net)?;
        edit(self.unfinished.lock().as_ref().context("the job is finished")?, &mut net)?;
        Ok(net.to_binary())
    }
}

#[pymethods]
impl PyJob {
    #[classattr]
    const WORLD: &str = DataParallel::WORLD;
    #[classattr]
    const WEIGHT: &str = DataParallel::WEIGHT;

    #[new]
    fn new(py: Python) -> Result<Self> {
        let job = py.detach(Job::join)?;
        Ok(Self { rank: job.rank(), size: job.size(), unfinished: Mutex::new(Some(job)) })
    }

    fn finish(&self, py: Python) -> Result<()> {
        let job = self.unfinished.lock().take();
        Ok(py.detach(|| job.map_or(Ok(()), Job::finish))?)
    }

    fn localize(&self, net: &[u8]) -> Result<Vec<u8>> {
        self.edit(net, |job, net| job.shard_readers(net).and_then(|()| job.save_on_first_rank(net)))
    }

    fn share_end_of_data(&self, net: &[u8], stop: &str) -> Result<Vec<u8>> {
        self.edit(net, |job, net| {
            DataParallel::new(job).share_end_of_data(net, stop);
            Ok(())
        })
    }

    fn parallelize(
        &self,
        init: &[u8],
        net: &[u8],
        params: Params,
        bucket_bytes: Option<usize>,
    ) -> Result<(Vec<u8>, Vec<u8>, Params)> {
        let mut init = NetDef::from_binary(init)?;
        let mut params = convert(params);
        let net = self.edit(net, |job, net| {
            let parallel = DataParallel::new(job);
            let parallel = bucket_bytes.map_or(parallel, |bytes| parallel.with_bucket_bytes(bytes));
            parallel.apply(&mut init, net, &mut params)
        })?;
        Ok((init.to_binary(), net, convert(params)))
    }
}

fn convert<A, B: From<A>>(params: Vec<(String, Option<A>)>) -> Vec<(String, Option<B>)> {
    params.into_iter().map(|(param, gradient)| (param, gradient.map(B::from))).collect()
}

/// The state that all ranks share, in a file.
#[pyclass(name = "Checkpoint", module = "doppio._doppio", frozen)]
pub(crate) struct PyCheckpoint(Checkpoint);

#[pymethods]
impl PyCheckpoint {
    #[new]
    fn new(path: String, net: &[u8], blobs: Vec<String>) -> Result<Self> {
        Ok(Self(Checkpoint::new(path, &NetDef::from_binary(net)?).with_blobs(blobs)))
    }

    fn save(&self, py: Python, workspace: &PyWorkspace) -> Result<()> {
        workspace.run(py, |cx| self.0.save(cx))
    }

    fn resume(&self, py: Python, workspace: &PyWorkspace) -> Result<bool> {
        workspace.run(py, |cx| self.0.resume(cx))
    }
}
