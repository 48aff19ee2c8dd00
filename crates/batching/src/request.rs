//! One caller's inputs, from their admission to their batch.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use doppio_tensor::Tensor;

use crate::Reply;
use crate::reply::ReplyTo;

pub(crate) struct Request {
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) rows: usize,
    pub(crate) arrived: Instant,
    pub(crate) reply_to: ReplyTo,
    /// Given up when its batch starts.
    pub(crate) place: Option<Place>,
}

impl Request {
    pub(crate) fn new(inputs: Vec<Tensor>, rows: usize, place: Place) -> (Self, Reply) {
        let (reply_to, reply) = ReplyTo::new();
        (Self { inputs, rows, arrived: Instant::now(), reply_to, place: Some(place) }, reply)
    }

    /// Whether their inputs can be joined along the first axis.
    pub(crate) fn can_join(&self, other: &Self) -> bool {
        let agree = |(a, b): (&Tensor, &Tensor)| {
            a.dtype() == b.dtype()
                && a.shape()[1..] == b.shape()[1..]
                && a.offsets().is_empty()
                && b.offsets().is_empty()
        };
        self.inputs.len() == other.inputs.len() && self.inputs.iter().zip(&other.inputs).all(agree)
    }
}

/// The size of the first axis, which all the named inputs must have.
pub(crate) fn rows_of<'a>(inputs: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Result<usize> {
    let mut first = None;
    for (name, input) in inputs {
        let rows = input.shape().first();
        let rows = *rows.with_context(|| format!("input `{name}` has no axis to batch along"))?;
        let (other, expected) = *first.get_or_insert((name, rows));
        ensure!(rows == expected, "input `{name}` has {rows} rows, but `{other}` has {expected}");
    }
    Ok(first.context("a request needs at least one input")?.1)
}

/// Counts the room that is left. The queue's own length would miss the requests that the dispatcher
/// has taken from it, to look for those that can share a batch.
#[derive(Debug)]
pub(crate) struct Places(AtomicUsize);

/// Room for one request, until it is dropped.
pub(crate) struct Place(Arc<Places>);

impl Places {
    pub(crate) fn new(count: usize) -> Arc<Self> {
        Arc::new(Self(count.into()))
    }

    pub(crate) fn take(self: &Arc<Self>) -> Option<Place> {
        let taken = self.0.try_update(SeqCst, SeqCst, |free| free.checked_sub(1));
        taken.is_ok().then(|| Place(Arc::clone(self)))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, SeqCst);
    }
}
