//! A communicator. Every transfer is non-blocking, so that waiting need not take a core.

mod buffers;
mod collectives;
mod mean;
mod messages;
mod pacer;
mod votes;

pub(crate) use buffers::{bytes, bytes_mut};
pub(crate) use collectives::Link;
pub(crate) use mean::scale;
pub(crate) use messages::{MAX_TAG, Origin};
