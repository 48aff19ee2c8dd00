//! The iteration count of a training loop.

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, register_operator};
use doppio_tensor::Device;

use super::atomic::Mutex;

register_operator! {
    /// Adds one to an `int64` tensor of one element, in place. Without an input it starts from 0.
    Iter = |_| Ok(iter), inputs: 0..=1, outputs: 1, must_be_in_place: |_, _| true,
        places_outputs: true, gradient: none;
    /// `mutex, count → count`: like `Iter`, for several threads.
    AtomicIter = |_| Ok(atomic_iter), inputs: 2, outputs: 1,
        must_be_in_place: |input, _| input == 1, places_outputs: true, gradient: none;
}

fn iter(io: &mut Io) -> Result<()> {
    if io.input_count() == 0 && io.output_blob(0).is_empty() {
        io.output(0).assign(&[1], &[0i64])?;
    }
    increment(io)
}

fn atomic_iter(io: &mut Io) -> Result<()> {
    io.input_value::<Mutex>(0)?;
    increment(io)
}

fn increment(io: &mut Io) -> Result<()> {
    let name = io.output_name(0);
    let blob = io.output_blob(0);
    let mut add_one = || {
        let count = blob.tensor()?.item::<i64>()?;
        ensure!((0..i64::MAX).contains(&count), "cannot count on from {count}");
        let tensor = blob.tensor_mut();
        // Learning rates read it on the host, whatever device filled it.
        if !tensor.device().is_host() {
            *tensor = tensor.to_device(Device::Cpu)?;
        }
        tensor.data_mut()?[0] = count + 1;
        Ok(())
    };
    add_one().with_context(|| format!("`{name}`"))
}
