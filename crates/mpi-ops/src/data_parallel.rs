//! Making a training net data-parallel.

use anyhow::{Result, ensure};
use doppio_net::gradient::{BackwardPass, Gradient, Optimizer};
use doppio_proto::tensor_proto::DataType;
use doppio_proto::{DeviceOption, NetDef, OperatorDef};

use crate::job::Job;

pub(crate) const DEFAULT_BUCKET_BYTES: usize = 1 << 20;

/// Turns one process's training nets into one rank's.
///
/// Every rank starts from rank 0's parameters, reads its own share of each database, and updates
/// with the mean of all the ranks' gradients. For a loss that is a mean over the batch, that is a
/// step on the ranks' batches put together.
#[derive(Clone, Copy, Debug)]
pub struct DataParallel<'a> {
    job: &'a Job,
    bucket_bytes: usize,
}

impl<'a> DataParallel<'a> {
    /// The blob of the common world, which the init net creates.
    pub const WORLD: &'static str = "mpi/world";

    /// The blob that says how much this rank's gradients count: an `int64`, which starts as 1.
    ///
    /// Where the ranks' batches differ in size, set it to the size.
    pub const WEIGHT: &'static str = "mpi/weight";

    /// For this process's rank in `job`.
    pub fn new(job: &'a Job) -> Self {
        Self { job, bucket_bytes: DEFAULT_BUCKET_BYTES }
    }

    /// Sends gradients off once this many bytes of them are ready. The default is 1 MiB.
    #[must_use]
    pub fn with_bucket_bytes(self, bucket_bytes: usize) -> Self {
        Self { bucket_bytes: bucket_bytes.min(isize::MAX as usize), ..self }
    }

    /// Like [`Optimizer::minimize`], with [`apply`](Self::apply) before the updates.
    pub fn minimize(
        &self,
        optimizer: &Optimizer,
        init: &mut NetDef,
        net: &mut NetDef,
        loss: &str,
        params: &[impl AsRef<str>],
    ) -> Result<()> {
        let pass = BackwardPass::of_loss(&net.op, loss)?;
        let params = params
            .iter()
            .map(AsRef::as_ref)
            .map(|param| Ok((param.to_owned(), Some(pass.gradient(param)?.clone()))));
        let mut params = params.collect::<Result<Vec<_>>>()?;
        let mut extended = net.clone();
        extended.op.extend_from_slice(pass.ops());
        self.apply(init, &mut extended, &mut params)?;
        *net = extended;
        let means = params.iter().filter_map(|(param, mean)| Some((&**param, mean.as_ref()?)));
        optimizer.add_updates(init, net, means);
        Ok(())
    }

    /// Changes a net that has its backward pass, but no updates yet, and the net that creates its
    /// parameters. An error changes nothing.
    ///
    /// Each of `params` is broadcast, and its gradient, if it has one, is replaced by the mean that
    /// the updates must use. Both nets also get [`Job::shard_readers`] and
    /// [`Job::save_on_first_rank`].
    pub fn apply(
        &self,
        init: &mut NetDef,
        net: &mut NetDef,
        params: &mut [(String, Option<Gradient>)],
    ) -> Result<()> {
        let mut new_init = init.clone();
        let mut new_net = net.clone();
        for net in [&mut new_init, &mut new_net] {
            self.job.shard_readers(net)?;
            self.job.save_on_first_rank(net)?;
        }
        check_ready(&new_net, params)?;
        // This goes first, because a sparse gradient's values may be a dense gradient too.
        average_sparse(&mut new_net, params);
        self.average_dense(&mut new_net, params);
        *init = new_init;
        *net = new_net;

        if !init.op.iter().any(|op| writes(op, Self::WORLD)) {
            let one = OperatorDef::new("ConstantFill", OperatorDef::NO_BLOBS, [Self::WEIGHT])
                .with_arg("value", 1)
                .with_arg("dtype", DataType::Int64 as i32)
                .with_device(DeviceOption::default());
            let world = OperatorDef::new("CreateCommonWorld", OperatorDef::NO_BLOBS, [Self::WORLD]);
            init.op.extend([world, one]);
        }
        for (param, _) in params {
            init.op.push(OperatorDef::new("Broadcast", [Self::WORLD, param], [&*param]));
        }
        declare(net, &[Self::WORLD, Self::WEIGHT]);
        Ok(())
    }

    /// Lets ranks with unequal numbers of batches finish an epoch together.
    ///
    /// `reader` is the net that fetches a batch, and sets `stop` when there is none. Afterwards
    /// `stop` is set only when no rank has one. Until then, a rank that has run out repeats its last
    /// batch with a [weight](Self::WEIGHT) of zero.
    pub fn share_end_of_data(&self, reader: &mut NetDef, stop: &str) {
        reader.op.push(OperatorDef::new("MPIEndOfData", [Self::WORLD, stop], [stop, Self::WEIGHT]));
        declare(reader, &[Self::WORLD]);
    }

    /// Starts each dense gradient as soon as the net is done with it, and waits for all at the end.
    fn average_dense(&self, net: &mut NetDef, params: &[(String, Option<Gradient>)]) {
        let last_use = |gradient: &str| {
            net.op
                .iter()
                .rposition(|op| op.input.iter().chain(&op.output).any(|name| name == gradient))
        };
        let mut ready = Vec::from_iter(params.iter().filter_map(|(_, gradient)| match gradient {
            Some(Gradient::Dense(gradient)) => Some((last_use(gradient)?, gradient.as_str())),
            _ => None,
        }));
        ready.sort_unstable();
        ready.dedup();
        if ready.is_empty() {
            return;
        }

        let buckets = format!("mpi/{}/buckets", net.name());
        for (position, &(user, gradient)) in ready.iter().enumerate() {
            let start = OperatorDef::new(
                "MPIStartAverage",
                [Self::WORLD, Self::WEIGHT, gradient],
                [&buckets, gradient],
            );
            let start =
                start.with_arg("position", position).with_arg("bucket_bytes", self.bucket_bytes);
            net.op.insert(user + position + 1, start);
        }
        let updated = || [buckets.as_str()].into_iter().chain(ready.iter().map(|&(_, name)| name));
        net.op.push(OperatorDef::new(
            FINISH,
            [Self::WORLD].into_iter().chain(updated()),
            updated(),
        ));
    }
}

const FINISH: &str = "MPIFinishAverage";
const SPARSE: &str = "MPIAverageSparse";

/// Checks that `net` computes the gradients, and has not yet used or averaged them.
fn check_ready(net: &NetDef, params: &[(String, Option<Gradient>)]) -> Result<()> {
    let name = net.name();
    let averages = |op: &OperatorDef| matches!(op.r#type(), FINISH | SPARSE);
    ensure!(!net.op.iter().any(averages), "net `{name}` is already data-parallel");
    for (param, gradient) in params {
        ensure!(
            gradient.is_none() || !net.op.iter().any(|op| updates(op, param)),
            "net `{name}` already updates `{param}`; make it data-parallel before adding the optimizer"
        );
        if let Some(Gradient::Dense(gradient)) = gradient {
            let is_computed = net.op.iter().any(|op| writes(op, gradient));
            ensure!(is_computed, "net `{name}` does not compute the gradient `{gradient}`");
        }
    }
    Ok(())
}

fn average_sparse(net: &mut NetDef, params: &mut [(String, Option<Gradient>)]) {
    for (param, gradient) in params {
        if let Some(Gradient::Sparse { indices, values }) = gradient {
            // The forward pass may own the indices, so the mean gets blobs of its own.
            let means = ["indices", "values"].map(|part| format!("{param}_mean_grad_{part}"));
            let inputs = [DataParallel::WORLD, DataParallel::WEIGHT, indices, values];
            net.op.push(OperatorDef::new(SPARSE, inputs, &means));
            [*indices, *values] = means;
        }
    }
}

fn writes(op: &OperatorDef, blob: &str) -> bool {
    op.output.iter().any(|output| output == blob)
}

fn updates(op: &OperatorDef, param: &str) -> bool {
    writes(op, param) && op.r#type() != "StopGradient"
}

/// A net that declares any input must declare them all.
fn declare(net: &mut NetDef, inputs: &[&str]) {
    for &input in inputs {
        if !net.external_input.is_empty() && !net.external_input.iter().any(|name| name == input) {
            net.external_input.push(input.to_owned());
        }
    }
}
