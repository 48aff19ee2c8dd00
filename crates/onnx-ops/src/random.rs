//! Operators that draw random numbers.
//!
//! A node with a seed gives the same series of results in every predictor, and a new result in each
//! run. Each run makes a generator of its own from the seed and the run's number, so threads share
//! no lock. Without a seed the generator comes from the system, so forked processes differ.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use doppio_process::sync::Mutex;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::prelude::*;
use crate::support::buffers::{collect, resized};
use crate::support::numbers::{floats, store_floats};
use crate::support::sizes::size_at;

register_operator! {
    RandomNormal = |node| with_shape(node, normal(node)?), inputs: 0;
    RandomNormalLike = |node| like_input(node, normal(node)?);
    RandomUniform = |node| with_shape(node, uniform(node)?), inputs: 0;
    RandomUniformLike = |node| like_input(node, uniform(node)?);
    Bernoulli = bernoulli;
    Multinomial = multinomial;
}

/// The seed of the next node that has none.
static NEXT_SEED: Mutex<Option<u64>> = Mutex::new(None);

/// Seeds the random operators that have no seed of their own, in the models that are loaded next.
pub fn set_seed(seed: u64) {
    *NEXT_SEED.lock() = Some(seed);
}

/// Where one node's random numbers come from.
#[derive(Debug)]
struct Randomness {
    seed: Option<u64>,
    runs: AtomicU64,
}

impl Randomness {
    fn of(node: &Node) -> Result<Self> {
        let next = || {
            let mut next = NEXT_SEED.lock();
            let seed = (*next)?;
            next.replace(SmallRng::seed_from_u64(seed).random())
        };
        let own = node.find_attr::<f32>("seed")?.map(|seed| seed.to_bits().into());
        Ok(Self { seed: own.or_else(next), runs: AtomicU64::new(0) })
    }

    /// The generator for one run.
    fn generator(&self) -> Result<SmallRng> {
        let Some(seed) = self.seed else { return unseeded() };
        let run = self.runs.fetch_add(1, Relaxed);
        Ok(SmallRng::seed_from_u64(seed ^ run.rotate_left(32)))
    }
}

#[cfg(not(target_os = "unknown"))]
fn unseeded() -> Result<SmallRng> {
    Ok(SmallRng::try_from_rng(&mut rand::rngs::SysRng)?)
}

#[cfg(target_os = "unknown")]
fn unseeded() -> Result<SmallRng> {
    anyhow::bail!("this target has no source of entropy; call `set_seed` before loading the model")
}

/// A standard distribution, stretched by `scale` and then moved by `offset`.
#[derive(Clone, Copy, Debug)]
struct Law {
    is_normal: bool,
    offset: f64,
    scale: f64,
}

fn normal(node: &Node) -> Result<Law> {
    let offset = node.attr_or("mean", 0f32)?.into();
    Ok(Law { is_normal: true, offset, scale: node.attr_or("scale", 1f32)?.into() })
}

fn uniform(node: &Node) -> Result<Law> {
    let low = f64::from(node.attr_or("low", 0f32)?);
    let high = f64::from(node.attr_or("high", 1f32)?);
    Ok(Law { is_normal: false, offset: low, scale: high - low })
}

impl Distribution<f64> for Law {
    fn sample<R: rand::Rng + ?Sized>(&self, rng: &mut R) -> f64 {
        // With the 24 bits of a `float32`, rounding to that type never gives 1.
        let standard: f64 =
            if self.is_normal { rng.sample(StandardNormal) } else { rng.random::<f32>().into() };
        self.offset + self.scale * standard
    }
}

fn with_shape(node: &mut Node, law: Law) -> Result<Value> {
    let shape = node.attr::<Vec<usize>>("shape")?.into();
    fill(node, law, node.attr_or("dtype", DType::F32)?, Some(shape))
}

fn like_input(node: &mut Node, law: Law) -> Result<Value> {
    fill(node, law, type_or_input_type(node)?, None)
}

fn type_or_input_type(node: &Node) -> Result<DType> {
    node.find_attr("dtype")?.map_or_else(|| node.dtype(node.input(0)?), Ok)
}

fn fill(node: &mut Node, law: Law, dtype: DType, shape: Option<Shape>) -> Result<Value> {
    let floats = [DType::F32, DType::F64, DType::F16, DType::BF16];
    dtype.check_one_of(&floats).context("attribute `dtype`")?;
    node.apply(RandomFill { law, dtype, shape, randomness: Randomness::of(node)? })
}

/// Independent numbers, in a fixed shape or else in that of its input.
#[derive(Debug)]
struct RandomFill {
    law: Law,
    dtype: DType,
    shape: Option<Shape>,
    randomness: Randomness,
}

impl Routine for RandomFill {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![match &self.shape {
            Some(shape) => Fact::new(self.dtype, shape.iter().copied()),
            None => inputs[0].retyped(self.dtype),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let shape =
            self.shape.as_deref().map_or_else(|| inputs.tensor(0).map(Tensor::shape), Ok)?;
        let y = resized(&mut outputs[0], self.dtype, shape)?;
        let mut rng = self.randomness.generator()?;
        if self.dtype == DType::F32 {
            for value in y.data_mut()? {
                cancellation_point(ELEMENT_WORK);
                *value = rng.sample(self.law) as f32;
            }
            return Ok(());
        }
        store_floats(&collect((0..y.len()).map(|_| rng.sample(self.law)))?, y)
    }

    fn is_pure(&self) -> bool {
        false
    }
}

fn bernoulli(node: &mut Node) -> Result<Value> {
    let chances = node.cast(node.input(0)?, DType::F64)?;
    let flags = node.run(Bernoulli(Randomness::of(node)?), &[chances]);
    node.cast(flags, type_or_input_type(node)?)
}

/// `chances → flags`, each of which is set with its chance.
#[derive(Debug)]
struct Bernoulli(Randomness);

impl Routine for Bernoulli {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(DType::Bool)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let chances = inputs.tensor(0)?;
        let flags = outputs[0].tensor_mut().resized(chances.shape())?;
        let mut rng = self.0.generator()?;
        for (flag, &chance) in flags.iter_mut().zip(chances.data::<f64>()?) {
            cancellation_point(ELEMENT_WORK);
            *flag = rng.random::<f64>() < chance;
        }
        Ok(())
    }

    fn is_pure(&self) -> bool {
        false
    }
}

fn multinomial(node: &mut Node) -> Result<Value> {
    let samples = node.attr_or("sample_size", 1)?;
    let classes = node.apply(Multinomial { samples, randomness: Randomness::of(node)? })?;
    node.cast(classes, node.attr_or("dtype", DType::I32)?)
}

/// `logits[batch, classes] → classes[batch, samples]`, drawn with replacement.
#[derive(Debug)]
struct Multinomial {
    samples: usize,
    randomness: Randomness,
}

impl Routine for Multinomial {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let batch = size_at(inputs[0], 2, 0);
        vec![Fact::new(DType::I64, [batch, self.samples.into()])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let &[batch, classes @ 1..=usize::MAX] = x.shape() else {
            bail!("expected logits of shape [batch, classes], found {x}");
        };
        let y = outputs[0].tensor_mut().resized::<i64>(&[batch, self.samples])?;
        let mut rng = self.randomness.generator()?;
        for (logits, y) in floats(x)?.chunks(classes).zip(y.chunks_mut(self.samples.max(1))) {
            cancellation_point((classes + y.len()) * ELEMENT_WORK);
            let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let weights = WeightedIndex::new(logits.iter().map(|logit| (logit - largest).exp()));
            let weights =
                weights.ok().context("a row of logits has a NaN, or no finite maximum")?;
            y.fill_with(|| rng.sample(&weights) as i64);
        }
        Ok(())
    }

    fn is_pure(&self) -> bool {
        false
    }
}
