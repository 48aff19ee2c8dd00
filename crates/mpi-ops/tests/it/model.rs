//! A small classifier with dense and sparse gradients, and its data.

use std::ops::Range;

use anyhow::Result;
use doppio_mpi_ops::{DataParallel, Job};
use doppio_net::WorkspaceExt;
use doppio_net::gradient::Optimizer;
use doppio_proto::{DeviceOption, NetDef, OperatorDef};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

pub(crate) const FIELDS: [&str; 3] = ["x", "ids", "labels"];
pub(crate) const PARAMS: [&str; 5] = ["w1", "b1", "table", "w2", "b2"];
pub(crate) const BATCH: usize = 12;

pub(crate) struct Model {
    pub(crate) init: NetDef,
    pub(crate) train: NetDef,
    pub(crate) workspace: Workspace,
}

impl Model {
    /// Each rank draws other parameters, so only a broadcast can make them agree.
    pub(crate) fn new(job: Option<&Job>, net_type: &str, classes: usize) -> Result<Self> {
        let mut init = NetDef::new("init");
        let shapes: [&[usize]; 5] = [&[8, 4], &[8], &[7, 8], &[classes, 8], &[classes]];
        for (seed, (param, shape)) in
            (10 * job.map_or(0, Job::rank) as u32..).zip(PARAMS.iter().zip(shapes))
        {
            let seeded = DeviceOption::default().with_random_seed(seed);
            let fill = OperatorDef::new("XavierFill", OperatorDef::NO_BLOBS, [param]);
            init.op.push(fill.with_arg("shape", shape).with_device(seeded));
        }
        let mut train = NetDef::new("train")
            .with_type(net_type)
            .with_op(OperatorDef::new("FC", ["x", "w1", "b1"], ["dense"]))
            .with_op(OperatorDef::new("Gather", ["table", "ids"], ["embedded"]))
            .with_op(OperatorDef::new("Add", ["dense", "embedded"], ["sum"]))
            .with_op(OperatorDef::new("Tanh", ["sum"], ["hidden"]))
            .with_op(OperatorDef::new("FC", ["hidden", "w2", "b2"], ["scores"]))
            .with_op(OperatorDef::new(
                "SoftmaxWithLoss",
                ["scores", "labels"],
                ["softmax", "loss"],
            ));
        // Unlike Adam, this shows a gradient that is off by a factor.
        let optimizer = Optimizer::sgd(0.1, 0.5)
            .with_schedule_arg("policy", "step")
            .with_schedule_arg("stepsize", 4)
            .with_schedule_arg("gamma", 0.8);
        match job.map(|job| DataParallel::new(job).with_bucket_bytes(64)) {
            Some(parallel) => {
                parallel.minimize(&optimizer, &mut init, &mut train, "loss", &PARAMS)?
            }
            None => optimizer.minimize(&mut init, &mut train, "loss", &PARAMS)?,
        }
        Ok(Self { init, train, workspace: Workspace::new() })
    }

    pub(crate) fn started(self) -> Result<Self> {
        self.workspace.run_net_once(&self.init)?;
        FIELDS.iter().for_each(|field| _ = self.workspace.create_blob(field));
        self.workspace.create_net(&self.train)?;
        Ok(self)
    }

    pub(crate) fn step(&self, rows: Range<usize>) -> Result<()> {
        for (field, tensor) in FIELDS.into_iter().zip(examples(rows)?) {
            self.workspace.feed(field, tensor);
        }
        self.workspace.run_net("train")
    }

    /// Trains on this rank's equal share of each batch, or without a job on all of it.
    pub(crate) fn steps(&self, job: Option<&Job>, steps: Range<usize>) -> Result<()> {
        let (rank, share) = job.map_or((0, BATCH), |job| (job.rank(), BATCH / job.size()));
        steps
            .map(|step| step * BATCH + rank * share)
            .try_for_each(|first| self.step(first..first + share))
    }

    /// Asserts that the parameters are those of one process that trained as `train` does.
    pub(crate) fn assert_matches(&self, train: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let alone = Self::new(None, "simple", 3)?.started()?;
        let values =
            |model: &Self, param| anyhow::Ok(model.workspace.fetch(param)?.data::<f32>()?.to_vec());
        let initial = PARAMS.map(|param| values(&alone, param));
        train(&alone)?;
        for (param, initial) in PARAMS.into_iter().zip(initial) {
            let expected = values(&alone, param)?;
            let near =
                |found: &[f32]| expected.iter().zip(found).all(|(a, b)| (a - b).abs() <= 1e-4);
            let found = values(self, param)?;
            assert!(near(&found), "`{param}`: expected {expected:?}, found {found:?}");
            assert!(!near(&initial?), "`{param}` did not train");
        }
        Ok(())
    }
}

/// Some rows of an endless data set, as the [`FIELDS`].
pub(crate) fn examples(rows: Range<usize>) -> Result<[Tensor; 3]> {
    let x = Vec::from_iter((4 * rows.start..4 * rows.end).map(|at| (at as f32 * 0.7).sin()));
    let cycle = |period| Vec::from_iter(rows.clone().map(|row| (row % period) as i32));
    Ok([
        Tensor::from_slice(&[rows.len(), 4], &x)?,
        Tensor::from_slice(&[rows.len()], &cycle(7))?,
        Tensor::from_slice(&[rows.len()], &cycle(3))?,
    ])
}
