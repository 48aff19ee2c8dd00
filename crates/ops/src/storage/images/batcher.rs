//! Filling a batch, a few pictures at a time, on the operator's own threads.

use std::{iter, mem};

use anyhow::{Context, Result, ensure};
use doppio_storage::{DbReader, Record};
use doppio_tensor::{DType, Tensor, f16};
use doppio_threads::{TASKS_PER_THREAD, ThreadPool, parallel_chunks};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::Options;
use super::picture::Picture;
use crate::storage::batcher::Batcher;

pub(super) struct ImageBatcher {
    reader: DbReader,
    options: Options,
    seeds: SmallRng,
    pool: ThreadPool,
    /// The pictures, the labels and the further outputs.
    batch: Vec<Tensor>,
    /// How many records the batch holds.
    rows: usize,
    /// How many of their pictures were damaged.
    damaged: usize,
    outcome: Result<()>,
}

/// One record on its way into the batch.
struct Task<'a> {
    record: Record,
    random: SmallRng,
    pixels: &'a mut [f32],
    outcome: Result<Decoded>,
}

/// What a record gives, apart from its pixels.
#[derive(Default)]
struct Decoded {
    is_damaged: bool,
    rows: Vec<Tensor>,
}

impl ImageBatcher {
    pub(super) fn new(reader: DbReader, options: Options, seeds: SmallRng) -> Self {
        let pool = ThreadPool::new(options.threads);
        let batch = vec![Tensor::default()];
        Self { reader, options, seeds, pool, batch, rows: 0, damaged: 0, outcome: Ok(()) }
    }

    fn add_records(&mut self, count: usize) -> Result<()> {
        let Self { options, .. } = &*self;
        let size = options.batch_size;
        let side = options.geometry.crop;
        let channels = options.colors.channels;
        let shape = if options.channels_first {
            [size, channels, side, side]
        } else {
            [size, side, side, channels]
        };
        if self.rows == 0 {
            self.batch[0].resize(DType::F32, &shape)?;
        }

        let targets = self.batch[0].data_mut()?.chunks_exact_mut(side * side * channels);
        let mut tasks = Vec::with_capacity(count);
        for pixels in targets.skip(self.rows).take(count) {
            let mut record = Record::default();
            self.reader.read(&mut record)?;
            let random = SmallRng::from_rng(&mut self.seeds);
            tasks.push(Task { record, random, pixels, outcome: Ok(Decoded::default()) });
        }
        self.pool.install(|| {
            parallel_chunks(&mut tasks, 1, 1, |_, tasks| {
                tasks.iter_mut().for_each(|task| task.outcome = task.run(&self.options));
            });
        });

        let outcomes =
            Vec::from_iter(tasks.into_iter().map(|task| (task.record.key, task.outcome)));
        for (key, outcome) in outcomes {
            outcome
                .and_then(|decoded| self.add_rows(&decoded))
                .with_context(|| format!("record `{}`", key.escape_ascii()))?;
        }
        if self.rows == size { self.finish() } else { Ok(()) }
    }

    fn add_rows(&mut self, decoded: &Decoded) -> Result<()> {
        self.batch.resize_with(1 + decoded.rows.len(), Tensor::default);
        for (row, tensor) in decoded.rows.iter().zip(&mut self.batch[1..]) {
            if self.rows == 0 {
                let shape = iter::once(self.options.batch_size).chain(row.shape().iter().copied());
                tensor.resize(row.dtype(), &Vec::from_iter(shape))?;
            }
            ensure!(
                row.dtype() == tensor.dtype(),
                "expected {} like the rest of the batch, found {}",
                tensor.dtype(),
                row.dtype()
            );
            let (bytes, all) = row.bytes().zip(tensor.bytes_mut()).context("expected numbers")?;
            all[self.rows * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
        }
        self.damaged += usize::from(decoded.is_damaged);
        self.rows += 1;
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let Self { damaged, rows, .. } = *self;
        ensure!(
            damaged as f32 / rows as f32 <= self.options.max_damaged_share,
            "{damaged} of the {rows} pictures cannot be decoded, which is more than \
             `max_decode_error_ratio` allows"
        );
        if self.options.dtype == DType::F16 {
            let floats = mem::take(&mut self.batch[0]);
            let halves = self.batch[0].resized::<f16>(floats.shape())?;
            halves.iter_mut().zip(floats.data()?).for_each(|(y, &x)| *y = f16::from_f32(x));
        }
        Ok(())
    }
}

impl Batcher for ImageBatcher {
    fn step(&mut self) -> bool {
        let missing = self.options.batch_size - self.rows;
        if self.outcome.is_err() || missing == 0 {
            return false;
        }
        self.outcome = self.add_records(missing.min(TASKS_PER_THREAD * self.pool.threads()));
        true
    }

    fn take(&mut self) -> Result<&mut [Tensor]> {
        self.rows = 0;
        self.damaged = 0;
        mem::replace(&mut self.outcome, Ok(()))?;
        Ok(&mut self.batch)
    }
}

impl Task<'_> {
    fn run(&mut self, options: &Options) -> Result<Decoded> {
        let channels = options.colors.channels;
        let sample = options.format.parse(&self.record.value)?;
        let picture = sample.picture.decode(channels)?;
        let is_damaged = picture.is_none();
        let picture = picture.unwrap_or_else(|| Picture::black(channels));

        let view = options.geometry.choose(&picture, sample.bounding_box, &mut self.random);
        view.render(&picture, self.pixels);
        options.colors.apply(self.pixels, &mut self.random);
        if options.channels_first {
            separate_planes(self.pixels, channels);
        }
        Ok(Decoded { is_damaged, rows: sample.rows })
    }
}

fn separate_planes(values: &mut [f32], channels: usize) {
    let interleaved = values.to_vec();
    for (channel, plane) in values.chunks_exact_mut(interleaved.len() / channels).enumerate() {
        let sources = interleaved[channel..].iter().step_by(channels);
        plane.iter_mut().zip(sources).for_each(|(value, &source)| *value = source);
    }
}
