//! Counters that threads share.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::BlobProto;
use doppio_tensor::{Element, Tensor};
use doppio_workspace::Workspace;

use crate::register_storable;
use crate::storage::Storable;

const INIT_COUNT: [(&str, &str); 1] = [("init_count", "The value, not negative. Default: 0.")];

register_operator! {
    /// A counter that threads share.
    CreateCounter = create, inputs: 0, outputs: 1, gradient: none, args: INIT_COUNT;
    /// Sets a counter, and optionally gives its old value.
    ResetCounter = reset, inputs: 1, outputs: 0..=1, gradient: none, args: INIT_COUNT;
    /// Subtracts one from a counter, and says whether it had already reached zero.
    CountDown = |_| Ok(reading(|count| count.fetch_sub(1, SeqCst) <= 0)), inputs: 1, outputs: 1,
        gradient: none;
    /// Adds one to a counter, and gives its old value.
    CountUp = |_| Ok(reading(|count| count.fetch_add(1, SeqCst))), inputs: 1, outputs: 1,
        gradient: none;
    /// Whether a counter has reached zero.
    CheckCounterDone = |_| Ok(reading(|count| count.load(SeqCst) <= 0)), inputs: 1, outputs: 1,
        gradient: none;
    /// A counter's value, as an `int64` scalar.
    RetrieveCount = |_| Ok(reading(|count| count.load(SeqCst))), inputs: 1, outputs: 1,
        gradient: none;
}

struct Counter(AtomicI64);

impl Storable for Counter {
    const TYPE_NAME: &'static str = "std::unique_ptr<Counter<int64_t>>";

    fn to_proto(&self) -> Result<BlobProto> {
        Tensor::from_slice(&[1], &[self.0.load(SeqCst)])?.to_proto()
    }

    fn from_proto(proto: &BlobProto, workspace: &Workspace) -> Result<Self> {
        Ok(Self(Tensor::from_proto(proto, workspace)?.item::<i64>()?.into()))
    }
}

register_storable!(Counter);

fn init_count(cx: &OpContext) -> Result<i64> {
    let count = cx.arg_or("init_count", 0)?;
    ensure!(count >= 0, "argument `init_count`: expected at least 0, found {count}");
    Ok(count)
}

fn create(cx: &OpContext) -> Result<impl Operator + use<>> {
    let count = init_count(cx)?;
    Ok(move |io: &mut Io| {
        io.output_blob(0).set(Counter(count.into()));
        Ok(())
    })
}

fn reset(cx: &OpContext) -> Result<impl Operator + use<>> {
    let value = init_count(cx)?;
    Ok(reading(move |count| count.swap(value, SeqCst)))
}

/// An operator whose output, if it has one, is what `step` makes of the counter.
fn reading<T: Element>(step: impl Fn(&AtomicI64) -> T + Send + 'static) -> impl Operator {
    move |io: &mut Io| {
        let value = step(&io.input_value::<Counter>(0)?.0);
        io.all_outputs().next().map_or(Ok(()), |output| output.assign(&[], &[value]))
    }
}
