//! Averaging dense gradients, in buckets that travel while the backward pass goes on.
//!
//! Buckets are filled as the net runs, since only then are the gradients' sizes known.

use anyhow::{Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, Io, OpContext, Operator, RunContext, register_operator};
use doppio_tensor::{DType, Tensor};

use super::{Named, scale, weight_of};
use crate::claim::Claim;
use crate::data_parallel::DEFAULT_BUCKET_BYTES;
use crate::link::Link;
use crate::world::{CommonWorld, Exchange, Loan};

const ACTION: &str = "average gradients";

#[derive(Default)]
struct Bucket {
    claim: Claim,
    weight: usize,
    /// The gradients, end to end.
    own: Vec<f32>,
    mean: Vec<f32>,
}

impl Exchange for Bucket {
    fn run(&mut self, link: &mut Link) -> Result<()> {
        let total = link.agree(&self.claim, self.weight)?;
        scale(&mut self.own, self.weight as f32 / total.max(1) as f32);
        self.mean.resize(self.own.len(), 0.0);
        link.sum(None, &self.own, &mut self.mean);
        Ok(())
    }
}

/// The gradients of one step, on their way.
#[derive(Default)]
struct Buckets {
    loans: Vec<Loan<Bucket>>,
    /// How many are under way. The next is being filled.
    started: usize,
    /// Each gradient's bucket, its start there and its length.
    places: Vec<[usize; 3]>,
}

impl Buckets {
    fn is_filling(&self) -> bool {
        self.places.last().is_some_and(|&[bucket, ..]| bucket == self.started)
    }

    fn start(&mut self, world: &CommonWorld) -> Result<()> {
        self.started += 1;
        world.start(&self.loans[self.started - 1])
    }
}

fn start_average(cx: &OpContext) -> Result<impl Operator + use<>> {
    let name = Named::input(cx, 2).name;
    let position: usize = cx.required_arg("position")?;
    let bucket_bytes = cx.arg_or("bucket_bytes", DEFAULT_BUCKET_BYTES)?;
    let mut on_host = Tensor::default();
    Ok(move |io: &mut Io| {
        let world = io.input_value::<CommonWorld>(0)?;
        let (weight, gradient) = (io.input(1)?, io.input(2)?);
        let weight = weight_of(weight.tensor()).map_err(|error| weight.error(error))?;
        gradient.expect_dtype(&[DType::F32])?;
        let values = if gradient.tensor().device().is_host() {
            gradient.data()?
        } else {
            on_host.copy_from(gradient.tensor())?;
            on_host.data::<f32>()?
        };

        let buckets = io.output_blob(0).get_or_default::<Buckets>();
        ensure!(
            position == buckets.places.len(),
            "an earlier step failed with its gradients under way"
        );
        if buckets.loans.len() == buckets.started {
            buckets.loans.push(Loan::default());
        }
        let mut bucket = buckets.loans[buckets.started].get()?;
        if !buckets.is_filling() {
            bucket.claim.start(ACTION, None);
            bucket.own.clear();
            bucket.weight = weight;
        }
        buckets.places.push([buckets.started, bucket.own.len(), values.len()]);
        bucket.claim.add(&name, DType::F32, gradient.shape());
        bucket.own.extend_from_slice(values);
        let is_full = size_of_val(&bucket.own[..]) >= bucket_bytes;
        drop(bucket);
        if is_full { buckets.start(world) } else { Ok(()) }
    })
}

struct FinishAverage {
    world: Named,
    buckets: BlobHandle,
    gradients: Vec<BlobHandle>,
    on_host: Tensor,
}

impl FinishAverage {
    fn new(cx: &OpContext) -> Result<Self> {
        ensure!(
            cx.inputs()[1..] == *cx.outputs(),
            "the outputs must be the inputs after the first"
        );
        Ok(Self {
            world: Named::input(cx, 0),
            buckets: cx.outputs()[0].clone(),
            gradients: cx.outputs()[1..].to_vec(),
            on_host: Tensor::default(),
        })
    }

    fn finish(&mut self, buckets: &mut Buckets, cx: &RunContext) -> Result<()> {
        let world = self.world.world()?;
        let (expected, found) = (self.gradients.len(), buckets.places.len());
        ensure!(expected == found, "expected {expected} gradients under way, found {found}");
        if buckets.is_filling() {
            buckets.start(&world)?;
        }
        for (gradient, &[bucket, start, len]) in self.gradients.iter().zip(&buckets.places) {
            let bucket = world.finish(&buckets.loans[bucket], cx.wait(), ACTION)?;
            let (mean, mut blob) = (&bucket.mean[start..][..len], gradient.write());
            let tensor = blob.tensor_mut();
            ensure!(
                tensor.len() == len,
                "a gradient changed its shape while it was being averaged"
            );
            if tensor.device().is_host() {
                tensor.data_mut()?.copy_from_slice(mean);
            } else {
                self.on_host.assign(&[len], mean)?;
                tensor.copy_range(0, &self.on_host, 0, len)?;
            }
        }
        buckets.started = 0;
        buckets.places.clear();
        Ok(())
    }
}

impl ControlOperator for FinishAverage {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        // They leave their blob, so that it is not locked during the wait.
        let mut buckets = std::mem::take(self.buckets.write().get_or_default::<Buckets>());
        self.finish(&mut buckets, cx)?;
        *self.buckets.write().get_or_default() = buckets;
        Ok(())
    }
}

register_operator! {
    /// `world, weight, gradient → buckets`: adds a gradient to a bucket, which sets off when full.
    MPIStartAverage = start_average, inputs: 3, outputs: 1, ordered: true, args: [
        ("position", "How many gradients come before this one in a step."),
        ("bucket_bytes", "The size from which a bucket is full. Default: 1 MiB."),
    ];
    /// `world, buckets, gradients... → buckets, gradients...`: waits for the buckets, and replaces
    /// each gradient by its weighted mean over the ranks.
    MPIFinishAverage = FinishAverage::new, inputs: 3.., outputs: 2.., ordered: true;
}
