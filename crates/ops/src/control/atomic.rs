//! Mutexes, flags and sums that threads share.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use doppio_net::gradient::none;
use doppio_net::{Io, register_operator};
use doppio_proto::BlobProto;
use doppio_tensor::Element;
use doppio_workspace::Workspace;

use crate::register_storable;
use crate::storage::Storable;

register_operator! {
    /// A mutex, for `AtomicIter` and `AtomicFetchAdd`.
    CreateMutex = |_| Ok(create::<Mutex>), inputs: 0, outputs: 1, gradient: none;
    /// `mutex, a, b → a + b, a`, of single `int32` values, as one step. It is usually in place on `a`.
    AtomicFetchAdd = |_| Ok(|io: &mut Io| fetch_add(io, i32::checked_add)), inputs: 3, outputs: 2,
        gradient: none;
    /// Like `AtomicFetchAdd`, for `int64`.
    AtomicFetchAdd64 = |_| Ok(|io: &mut Io| fetch_add(io, i64::checked_add)), inputs: 3, outputs: 2,
        gradient: none;
    /// A flag that threads share, at first false.
    CreateAtomicBool = |_| Ok(create::<AtomicBool>), inputs: 0, outputs: 1, gradient: none;
    /// `flag, condition →`: sets the flag if the condition is true.
    ConditionalSetAtomicBool = |_| Ok(set_if), inputs: 2, outputs: 0, gradient: none;
    /// The value of a flag, as `bool[1]`.
    CheckAtomicBool = |_| Ok(check), inputs: 1, outputs: 1, gradient: none;
}

/// Has no state, since an operator holds the locks of all its blobs anyway.
#[derive(Default)]
pub(crate) struct Mutex;

impl Storable for Mutex {
    const TYPE_NAME: &'static str = "std::unique_ptr<std::mutex>";

    fn to_proto(&self) -> Result<BlobProto> {
        Ok(BlobProto::from_content(Vec::new()))
    }

    fn from_proto(_: &BlobProto, _: &Workspace) -> Result<Self> {
        Ok(Self)
    }
}

register_storable!(Mutex);

fn create<T: Default + Send + Sync + 'static>(io: &mut Io) -> Result<()> {
    io.output_blob(0).set(T::default());
    Ok(())
}

fn fetch_add<T: Element + Copy>(io: &mut Io, add: fn(T, T) -> Option<T>) -> Result<()> {
    io.input_value::<Mutex>(0)?;
    let a = io.input(1)?.item()?;
    let b = io.input(2)?.item()?;
    let sum = add(a, b).with_context(|| format!("{a:?} + {b:?} overflows {}", T::DTYPE))?;
    io.output(0).assign(&[], &[sum])?;
    io.output(1).assign(&[], &[a])
}

fn set_if(io: &mut Io) -> Result<()> {
    io.input_value::<AtomicBool>(0)?.fetch_or(io.input(1)?.item()?, Ordering::SeqCst);
    Ok(())
}

fn check(io: &mut Io) -> Result<()> {
    let value = io.input_value::<AtomicBool>(0)?.load(Ordering::SeqCst);
    io.output(0).assign(&[1], &[value])
}
