//! A producer thread, a feed queue, and a plan that trains on what comes out of it.

use std::sync::Arc;

use anyhow::Result;
use doppio::net::PlanOptions;
use doppio::net::gradient::Optimizer;
use doppio::predictor::retarget;
use doppio::prelude::*;
use doppio::queue::{FeedQueue, Producer, Wait};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::dataset::Images;
use super::lenet::{INPUT, LeNet, SCORES};
use crate::progress::StepBars;
use crate::ranks::{self, Job, WEIGHT};

const QUEUE: &str = "batches";
const LABELS: &str = "labels";
const LEARNING_RATE: f32 = 0.003;

pub(super) struct Training<'a> {
    pub(super) model: &'a LeNet,
    pub(super) images: &'a Images,
    pub(super) epochs: u16,
    pub(super) batch_size: usize,
    pub(super) device: Device,
    pub(super) job: &'a Job,
}

impl Training<'_> {
    /// Leaves the trained parameters, and the queue with its statistics, in `workspace`.
    pub(super) fn run(&self, workspace: &Workspace) -> Result<()> {
        let queue = FeedQueue::builder(4)
            .name(QUEUE)
            .field(&[-1, self.images.height as i64, self.images.width as i64, 1], DType::F32)
            .field(&[-1], DType::I32)
            .field(&[], DType::I64)
            .device(self.device)
            .build()?;
        workspace.create_blob(QUEUE).write().set(queue.reader());
        let plan = self.plan()?;
        let producer = queue.producer();

        let bars = Arc::new(StepBars::new());
        let shown = Arc::clone(&bars);
        let options =
            PlanOptions::new().stop_on_signals(true).on_progress(move |at| shown.update(at));
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || producer.finish(self.produce(&producer)));
            let outcome = RunContext::new(workspace).run_plan(&plan, &options);
            // If the plan ended early, this is what ends the producer.
            queue.close();
            outcome
        });
        bars.clear();
        outcome
    }

    fn produce(&self, producer: &Producer) -> Result<()> {
        let mut order = Vec::from_iter(0..self.images.len());
        let mut random = StdRng::seed_from_u64(0);
        for _ in 0..self.epochs {
            order.shuffle(&mut random);
            for batch in order.chunks(self.batch_size) {
                let [start, end] =
                    [0, 1].map(|next| batch.len() * (self.job.rank() + next) / self.job.size());
                // A rank whose part is empty still takes the step, with an image that counts for nothing.
                let [images, labels] = self.images.batch(&batch[start..end.max(start + 1)])?;
                let weight = Tensor::scalar((end - start) as i64);
                producer.push(&[&images, &labels, &weight], Wait::forever())?;
            }
        }
        Ok(())
    }

    fn plan(&self) -> Result<PlanDef> {
        let epochs = i64::from(self.epochs);
        let batches = self.images.len().div_ceil(self.batch_size) as i64;
        let mut init = self.model.init.clone();
        let mut train = NetDef::new("train").with_op(OperatorDef::new(
            "DequeueBlobs",
            [QUEUE],
            [INPUT, LABELS, WEIGHT],
        ));
        train.op.extend_from_slice(&self.model.layers);
        train.op.push(OperatorDef::new("SoftmaxWithLoss", [SCORES, LABELS], ["softmax", "loss"]));
        // The rate falls in a straight line, to zero at the last batch.
        let optimizer = Optimizer::adam(LEARNING_RATE)
            .with_schedule_arg("policy", "poly")
            .with_schedule_arg("power", 1.0)
            .with_schedule_arg("max_iter", epochs * batches);
        ranks::minimize(self.job, &optimizer, [&mut init, &mut train], "loss", &self.model.params)?;
        retarget(&mut init, self.device);
        retarget(&mut train, self.device);

        let epoch = ExecutionStep::new("batches").with_nets(["train"]).with_iterations(batches);
        Ok(PlanDef::new("demo")
            .with_step(ExecutionStep::new("init").with_nets([init.name()]))
            .with_step(ExecutionStep::new("epochs").with_substep(epoch).with_iterations(epochs))
            .with_net(init)
            .with_net(train))
    }
}
