//! Averaging dense gradients, in buckets that travel while the backward pass goes on.
//!
//! Buckets are filled as the net runs, since only then are the gradients' sizes known.

use anyhow::{Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, OpContext, RunContext, register_operator};
use doppio_tensor::__private::TensorInternals;
use doppio_tensor::{DType, Device, Tensor};

use super::operands::{Named, weight_of};
use crate::claim::Claim;
use crate::data_parallel::DEFAULT_BUCKET_BYTES;
use crate::link::Link;
use crate::world::{CommonWorld, Exchange, Loan};

const ACTION: &str = "average gradients";

#[derive(Default)]
struct Bucket {
    claim: Claim,
    weight: usize,
    /// Copies of the small gradients, end to end.
    small: Vec<f32>,
    /// A gradient that fills a bucket by itself. It leaves its blob, which saves two copies.
    large: Tensor,
    has_large: bool,
    /// The large gradient moves to huge pages only once, as some nets replace it at every step.
    has_moved: bool,
}

impl Exchange for Bucket {
    fn run(&mut self, link: &mut Link) -> Result<()> {
        link.agree(&self.claim, self.weight)?;
        if self.has_large {
            if !std::mem::replace(&mut self.has_moved, true) {
                self.large.move_to_huge_pages();
            }
            link.average(self.large.data_mut()?)?;
        }
        link.average(&mut self.small)
    }
}

/// Where a gradient is while it travels.
struct Place {
    bucket: usize,
    /// Its start among the small gradients, if it is one.
    start: Option<usize>,
    len: usize,
}

/// The gradients of one step, on their way.
#[derive(Default)]
struct Buckets {
    loans: Vec<Loan<Bucket>>,
    /// How many are under way. The next is being filled.
    started: usize,
    places: Vec<Place>,
}

impl Buckets {
    fn is_filling(&self) -> bool {
        self.places.last().is_some_and(|place| place.bucket == self.started)
    }

    fn start(&mut self, world: &CommonWorld) -> Result<()> {
        self.started += 1;
        world.start(&self.loans[self.started - 1])
    }
}

struct StartAverage {
    inputs: [Named; 3],
    buckets: BlobHandle,
    position: usize,
    bucket_bytes: usize,
}

impl StartAverage {
    fn new(cx: &OpContext) -> Result<Self> {
        ensure!(cx.inputs()[2] == cx.outputs()[1], "the second output must be the gradient");
        Ok(Self {
            inputs: [0, 1, 2].map(|index| Named::input(cx, index)),
            buckets: cx.outputs()[0].clone(),
            position: cx.required_arg("position")?,
            bucket_bytes: cx.arg_or("bucket_bytes", DEFAULT_BUCKET_BYTES)?,
        })
    }

    fn add(&self, buckets: &mut Buckets) -> Result<()> {
        let [world, weight, gradient] = &self.inputs;
        let world = world.world()?;
        let weight = weight.read(weight_of)?;
        ensure!(
            self.position == buckets.places.len(),
            "an earlier step failed with its gradients under way"
        );
        if buckets.loans.len() == buckets.started {
            buckets.loans.push(Loan::default());
        }
        let mut bucket = buckets.loans[buckets.started].get()?;
        if !buckets.is_filling() {
            bucket.claim.start(ACTION, None);
            bucket.small.clear();
            bucket.weight = weight;
        }
        gradient.read(|tensor| Ok(tensor.dtype().check_one_of(&[DType::F32])?))?;
        let mut blob = gradient.blob.write();
        let tensor = blob.tensor_mut();
        let len = tensor.len();
        let is_large = tensor.size_bytes() >= self.bucket_bytes;
        let start = (!is_large).then_some(bucket.small.len());
        bucket.claim.add(&gradient.name, DType::F32, tensor.shape());
        bucket.has_large = is_large;

        let Bucket { small, large, .. } = &mut *bucket;
        let is_on_host = tensor.device().is_host();
        if !is_on_host {
            large.copy_on(Device::Cpu, tensor)?;
        }
        if !is_large {
            small.extend_from_slice(if is_on_host { tensor.data()? } else { large.data()? });
        } else if is_on_host {
            std::mem::swap(large, tensor);
        }
        let is_full = is_large || size_of_val(&small[..]) >= self.bucket_bytes;
        drop((bucket, blob));
        buckets.places.push(Place { bucket: buckets.started, start, len });
        if is_full { buckets.start(&world) } else { Ok(()) }
    }
}

impl ControlOperator for StartAverage {
    fn run(&mut self, _: &RunContext) -> Result<()> {
        self.buckets.with_taken(|buckets| self.add(buckets))
    }
}

struct FinishAverage {
    world: Named,
    buckets: BlobHandle,
    gradients: Vec<BlobHandle>,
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
        })
    }

    fn finish(&self, buckets: &mut Buckets, cx: &RunContext) -> Result<()> {
        let world = self.world.world()?;
        let expected = self.gradients.len();
        let found = buckets.places.len();
        ensure!(expected == found, "expected {expected} gradients under way, found {found}");
        if buckets.is_filling() {
            buckets.start(&world)?;
        }
        for (gradient, place) in self.gradients.iter().zip(&buckets.places) {
            let mut bucket = world.finish(&buckets.loans[place.bucket], cx.wait(), ACTION)?;
            bucket.deliver(place, gradient.write().tensor_mut())?;
        }
        Ok(())
    }
}

impl Bucket {
    fn deliver(&mut self, &Place { start, len, .. }: &Place, gradient: &mut Tensor) -> Result<()> {
        let is_on_host = gradient.device().is_host();
        if start.is_none() && is_on_host {
            std::mem::swap(gradient, &mut self.large);
            return Ok(());
        }
        ensure!(gradient.len() == len, "a gradient changed its shape while it was being averaged");
        match start.map(|start| &self.small[start..][..len]) {
            Some(mean) if is_on_host => gradient.data_mut()?.copy_from_slice(mean),
            Some(mean) => gradient.copy_range(0, &Tensor::from_slice(&[len], mean)?, 0, len)?,
            None => gradient.copy_range(0, &self.large, 0, len)?,
        }
        Ok(())
    }
}

impl ControlOperator for FinishAverage {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        self.buckets.with_taken(|buckets: &mut Buckets| {
            let outcome = self.finish(buckets, cx);
            buckets.started = 0;
            buckets.places.clear();
            outcome
        })
    }
}

register_operator! {
    /// `world, weight, gradient → buckets, gradient`: adds a gradient to a bucket, which sets off
    /// when full. Nothing may use the gradient until `MPIFinishAverage`.
    MPIStartAverage = StartAverage::new, inputs: 3, outputs: 2, ordered: true, args: [
        ("position", "How many gradients come before this one in a step."),
        ("bucket_bytes", "The size from which a bucket is full. Default: 1 MiB."),
    ];
    /// `world, buckets, gradients... → buckets, gradients...`: waits for the buckets, and replaces
    /// each gradient by its weighted mean over the ranks.
    MPIFinishAverage = FinishAverage::new, inputs: 3.., outputs: 2.., ordered: true;
}
